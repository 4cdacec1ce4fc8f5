"""Keeping an environment in step with the project: its config, and what `install` makes."""

from collections.abc import Sequence

from msgspec.structs import replace

from hutch.client.config import check_mounts
from hutch.client.config.bounds import relaxed_bounds
from hutch.client.config.validation import check_counts
from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.devcontainer.provide import provide_container
from hutch.client.host.access import resolve_access
from hutch.client.host.secret_sources import sources_in
from hutch.client.images.resolve import provide_service_images
from hutch.core.devcontainer import shown
from hutch.core.records import Step
from hutch.core.services import start_order
from hutch.core.text import one_line
from hutch.errors import Error, Refused, SetupFailed
from hutch.sdk.commands import CommandRun, make_command
from hutch.sdk.fetching import fetch_tips
from hutch.wire.messages.commands import AddService
from hutch.wire.messages.environments import ApplyConfig, DueInstall, MarkInstalled, Reconfigure

_SHOWN_OUTPUT = 4000


def install_if_due(env: EnvironmentConnection, *, kept: str, retry: str) -> list[Step]:
    """Run `install` as ordinary commands. An error says what was `kept`, and how to `retry`."""
    if (lines := env.call(env.request(DueInstall))) is None:
        return []
    return _install(
        env,
        lines,
        "Run `install` again, since its inputs changed",
        preface=f"{kept}, but ",
        hint=f"Fix the cause. {retry} again runs `install` once more.",
    )


def install(env: EnvironmentConnection) -> list[Step]:
    """`Environment.install` describes it."""
    lines = env.call(env.request(DueInstall, always=True)) or ()
    return _install(env, lines, "Run `install`", preface="", hint="Fix the cause, and try again.")


def _install(
    env: EnvironmentConnection, lines: Sequence[str], explanation: str, *, preface: str, hint: str
) -> list[Step]:
    steps = []
    for line in lines:
        env.project.progress(f"install: {one_line(shown(line), 200)}")
        result = CommandRun(
            env,
            replace(make_command(line), is_install=True),
            input=None,
            explanation=explanation,
            patience=None,
            shared=False,
            max_output=_SHOWN_OUTPUT,
            on_output=None,
            on_start=None,
        ).result()
        steps.append(result.step)
        if result.exit_code:
            failed = "then failed" if preface else "failed"
            cause = (
                f"the install command `{shown(line)}` {failed} with exit code {result.exit_code}"
            )
            told = (
                preface + cause,
                result.step.output[-_SHOWN_OUTPUT:].rstrip(),
                *result.step.notes,
            )
            raise SetupFailed("\n".join(filter(None, told)), hint=hint)
    for note in env.call(env.request(MarkInstalled, steps=[each.step for each in steps])):
        env.project.progress(note)
    if env.project.has_checkout:
        fetch_tips(env)
    return steps


def apply_config(env: EnvironmentConnection, explanation: str) -> list[Step]:
    """`Environment.apply_config` describes it."""
    if not env.caller.is_person:
        raise Refused("only the user can apply a config to an environment", hint="Ask them.")
    project, old = env.project_in_folder(), env.inspect().config
    config = replace(project.config(), runner=old.runner)
    check_counts(config)
    check_mounts(config, env.runner)
    sources = sources_in(config, env.runner)
    access = resolve_access(sources, project.home, project.root, project.progress)
    config, image, notes = provide_container(project, env.runner, config, env.inspect().commit)
    container = config.container
    for note in notes:
        project.progress(note)
    images = provide_service_images(project, env.runner, config)
    request = env.request(
        ApplyConfig, config=config, service_images=images, access=access, explanation=explanation
    )
    steps = [*filter(None, [env.call(request)])]
    env.save_secret_sources(sources)
    for line in relaxed_bounds(replace(old, checks={}), config):
        project.progress(f"Widened {one_line(line, 300)}")

    def make_step(kind: type[AddService | Reconfigure], **fields: object) -> None:
        try:
            steps.append(env.call(env.request(kind, explanation=explanation, **fields)))
        except Error as error:
            again = "The bounds, secrets and checks were applied. Apply again for the rest."
            error.hint = f"{error.hint or ''} {again}".strip()
            raise

    now = env.inspect()
    for name in start_order(config.services):
        if name not in now.config.services:
            project.progress(f"starting {name}")
            make_step(AddService, name=name, service=config.services[name], image=images[name])
    built = now.image, now.config.container.features, now.config.setup, now.config.env
    if built != (image, container.features, config.setup, config.env):
        make_step(
            Reconfigure,
            image_name=config.image,
            image=image,
            features=container.features,
            setup=config.setup,
            variables=config.env,
        )
    return steps + install_if_due(env, kept="the config was applied", retry="Applying it")
