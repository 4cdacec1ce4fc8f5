"""Tools that make, choose and rebuild environments."""

from contextlib import suppress
from typing import Annotated, Any, TypedDict

from hutch.core.scratch import is_scratch
from hutch.core.text import counted
from hutch.errors import AlreadyExists, NotFound
from hutch.integrations.agents.own_files import uncommitted_work
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.project import context_of
from hutch.tools.definition import about, tool
from hutch.tools.descriptions import (
    as_json,
    describe,
    introduce,
    read_variables,
    with_notes,
)
from hutch.tools.pages import PAGE_BYTES
from hutch.tools.session import ToolContext

_MAX_LISTED_FILES = 50
_WORK_FIELDS = ("status", "work", "behind", "insertions", "deletions", "check", "overlaps")


class Settings(TypedDict, total=False):
    base_image: Annotated[str | None, about("An image reference, such as python:3.13.")]
    setup_commands: Annotated[
        list[str] | None, about("Run on the image before the source arrives.")
    ]
    envs: Annotated[list[str] | None, about("Variables, each NAME=VALUE.")]


@tool("open", read_only=True)
def open_(context: ToolContext) -> str:
    """Go on in an environment that exists. Returns its config and the project's instructions."""
    description = introduce(context.env)
    context.session.switch_to(context.opened)
    return description


@tool("create", subject="project")
def create(
    context: ToolContext,
    title: Annotated[str, about("A short description of the work.")],
    from_git_ref: Annotated[str, about("The commit to start from. Default: HEAD.")] = "HEAD",
    dirty: Annotated[bool, about("Bring the user's uncommitted work along.")] = False,
    allow_replace: Annotated[
        bool, about("Leave the current environment for a new one. Only if the user asked.")
    ] = False,
) -> str:
    """Create an environment: a container and a git branch of your own. Do this first, once for
    each task. Returns its id, its config and the project's instructions, which you must follow.
    """
    project, session = context.project, context.session
    session.refuse_if_paused()
    if session.current and not allow_replace and not session.current.is_deleted():
        raise AlreadyExists(
            f"you are working in {session.current.env.id} already",
            hint="Go on there. If the user wants a new environment, pass allow_replace=true.",
        )
    env = project.create(
        title,
        from_ref=from_git_ref or "HEAD",
        dirty=dirty,
        runner=session.runner,
        keep_failed=True,
        folder=session.folder(context.environment_source),
        explanation=context.explanation,
    )
    session.switch_to(session.open(env))
    description = introduce(env, with_services=True, notes=_creation_notes(env))
    uncommitted = [] if dirty else uncommitted_work(context_of(project).repository)
    if not uncommitted:
        return description
    if len(uncommitted) > _MAX_LISTED_FILES:
        uncommitted[_MAX_LISTED_FILES:] = [
            f"... and {counted(len(uncommitted) - _MAX_LISTED_FILES, 'other')}"
        ]
    warning = (
        "CRITICAL: The repository has uncommitted changes that are NOT in this environment. "
        "Tell the user. To include them, create an environment with dirty=true."
    )
    return "\n".join([description, "", warning, *uncommitted])


def _creation_notes(env: Environment) -> list[str]:
    """What the command line would have printed for the user."""
    from hutch.sdk.config import ProjectConfig  # Slow to import.

    (creation,) = connection_of(env).steps(0, 0)
    warning = None if is_scratch(env.project.id) else ProjectConfig.of(env).warning()
    return [*filter(None, [warning]), *creation.notes]


@tool("update_metadata")
def update_metadata(
    context: ToolContext,
    title: Annotated[str, about("The new title. Empty keeps the old one.")] = "",
) -> str:
    """Change the environment's title."""
    details = context.env.retitle(title) if title else context.env.inspect()
    described = as_json(describe(details, context.env.project.id))
    return f"Environment metadata updated successfully.\n{described}"


@tool("config")
def config(
    context: ToolContext,
    config: Annotated[Settings, about("Each key given replaces its whole value.")],
) -> str:
    """Change the environment's image, set-up or variables. A new image or set-up rebuilds it: the
    workspace is kept; what commands installed outside it is not. New variables keep everything.
    """
    variables, failure = config.get("envs"), context.env.inspect().install_failure
    if failure and not config:
        return _install_again(context)
    step = context.env.configure(
        image=config.get("base_image") or None,
        setup=config.get("setup_commands"),
        env=None if variables is None else read_variables(variables),
        explanation=context.explanation,
    )
    if context.env.inspect().install_failure:
        if not step.details.get("rebuilt", True):
            return f"The variables are set. {_install_again(context)}"
        return f"It is rebuilt, but install still fails.\n\n{introduce(context.env)}"
    outcome = (
        "The environment is rebuilt. The workspace is kept; changes outside it are gone."
        if step.details.get("rebuilt", True)
        else "Later commands get the new variables. Every file and process is kept."
    )
    report = f"SUCCESS: {outcome}\nIMPORTANT: This config belongs to this environment alone."
    if not is_scratch(context.env.project.id):
        command = f"hutch config import {context.env.id}"
        report += f"\nTell the user that `{command}` keeps it for the project."
    return f"{with_notes(report, step)}\n\n{introduce(context.env, with_services=True)}"


def _install_again(context: ToolContext) -> str:
    context.env.install()
    return "SUCCESS: The install commands ran, and the environment is ready."


@tool("list", subject="project", read_only=True)
def list_(
    context: ToolContext, offset: Annotated[int, about("How many to skip. Default: 0.", ge=0)] = 0
) -> str:
    """List the repository's environments, most recently updated first."""
    shown: list[dict[str, Any]] = []
    note = "Stay in your own environment unless the user asks you to switch."
    project = context.project
    listed = project.list_work()
    for number, each in enumerate(listed[offset:], offset):
        with suppress(NotFound):  # Deleted meanwhile.
            entry = describe(Environment(project, each.id, each.runner).inspect(), project.id)
            entry |= {name: value for name in _WORK_FIELDS if (value := getattr(each, name))}
            if shown and len(as_json([*shown, entry]).encode()) > PAGE_BYTES:
                note += f" There are more: call again with offset={number}."
                break
            shown.append(entry)
    return f"{as_json(shown)}\n\n{note}"


@tool("checkpoint")
def checkpoint(
    context: ToolContext,
    destination: Annotated[str, about("An image reference: REGISTRY/NAME:TAG.")],
) -> str:
    """Push the environment's whole file system to a registry, as a container image."""
    return (
        f'Checkpoint pushed to "{context.env.checkpoint(destination)}". Use it by that full name.'
    )


@tool("fork")
def fork(
    context: ToolContext,
    step: Annotated[int | None, about("Copy the state after this step. Default: now.")] = None,
    title: Annotated[str, about("The copy's title.")] = "",
) -> str:
    """Copy the environment at once, with its packages and its services' data, to try something
    else. Returns the copy; you stay where you are.
    """
    context.session.refuse_if_paused()
    copy = context.env.fork(step, title=title or None, explanation=context.explanation)
    context.session.open(copy)
    return introduce(copy, with_services=True)


@tool("rewind")
def rewind(
    context: ToolContext, step: Annotated[int, about("A step's number. 0 is the creation.")]
) -> str:
    """Put the whole file system, and the services' data, back as it was after a step. Background
    commands stop.
    """
    done = context.env.rewind(step, explanation=context.explanation)
    return with_notes(f"Rewound to step {step}. To undo this, rewind to {done.step - 1}.", done)
