"""A replay from start to end."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.connection.project import ProjectContext
from hutch.client.git import transfer
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config
from hutch.core.records import Step, StepKind
from hutch.errors import Error
from hutch.records.protocols import CreateEnvironment, EnvironmentLike
from hutch.records.replay.initial_state import (
    authorized_config,
    changed_tools,
    initial_config,
    install_options,
    with_recorded_shell,
)
from hutch.records.replay.replayer import Confirm, ReplayedStep, Replayer


class Replay(Struct, kw_only=True):
    first_difference: int | None = None
    """The first step whose status or files differ; None if the replay came out the same."""
    steps: list[ReplayedStep] = []
    notes: list[str] = []
    environment: str | None = None
    """The id of the new environment, if it was kept."""


def replay(
    source: EnvironmentLike,
    create: CreateEnvironment,
    *,
    last: int | None,
    on_ref: str | None,
    keep: bool,
    name: str | None,
    keep_going: bool,
    fresh: bool,
    confirm: Confirm,
    on_step: Callable[[ReplayedStep], object],
) -> Replay:
    """Replay the steps of `source`, which the caller has checked to be trusted, up to `last`."""
    env = source._connection
    project, log, details = env.project, list(env.steps(last=last)), env.inspect()
    transfer.fetch(project.repository, env.worker, env.id)
    result = Replay()
    first = with_recorded_shell(initial_config(log[0], details.config), log[0])
    config = with_confirmed_mounts(authorized_config(env, first), confirm, result.notes)
    base = details.base if on_ref is None else project.repository.base(on_ref)
    if on_ref is not None and details.base.dirty:
        result.notes.append("the uncommitted work that it started from is not carried over")
    pulls = (step.step for step in env.steps() if step.kind == StepKind.PULL)
    last_pulled = max(pulls, default=-1)
    # The image that the environment has is one that the user has trusted.
    is_pulled = last_pulled > 0 and log[0].details.get("image") != details.image
    image = pinned_image(project, config, log[0], result.notes, is_pulled=is_pulled)
    copy = create(
        f"Replay of {source.id}" + (f" on {on_ref}" if on_ref else ""),
        name=name,
        config=config,
        base=base,
        image_id=image,
        fresh=fresh,
        temporary=not keep,
        **install_options(log[0]),
    )
    try:
        if image.startswith("host:"):
            result.notes += changed_tools(env, log, copy._connection)
        replayer = Replayer(
            source,
            log,
            copy,
            on_other_commit=on_ref is not None,
            confirm=confirm,
            last_pulled=last_pulled,
        )
        for replayed in replayer.run():
            result.steps.append(replayed)
            on_step(replayed)
            if replayed.differences and result.first_difference is None:
                result.first_difference = replayed.step
                if not keep_going:
                    break
    finally:
        if not keep:
            discard(copy)
    result.environment = copy.id if keep else None
    return result


def pinned_image(
    project: ProjectContext, config: Config, creation: Step, notes: list[str], *, is_pulled: bool
) -> str:
    """The recorded image; or if it cannot be had, what its name resolves to now."""
    runner = project.workers.place(config.runner)
    recorded = str(creation.details.get("image"))
    try:
        image = provide_image(project, runner, config.image, pinned=recorded, is_pulled=is_pulled)
    except Error:
        image = provide_image(project, runner, config.image, is_pulled=is_pulled)
    if image != recorded and not (image.startswith("host:") and recorded.startswith("host:")):
        notes.append(f"the image is {image} now, and was {recorded}")
    return image


def discard(env: EnvironmentLike) -> None:
    # A temporary environment that cannot be deleted now is removed when the worker next starts.
    with suppress(Error):
        env.delete(force=True)


def with_confirmed_mounts(config: Config, confirm: Confirm, notes: list[str]) -> Config:
    """Writes to a mounted folder are in no record, so any step may have made some."""
    folders = ", ".join(mount.source for mount in config.mounts if mount.writable)
    if not folders or confirm(f"The steps could write to {folders}. Let them do so again?"):
        return config
    notes.append(f"mounted read-only this time: {folders}")
    return replace(config, mounts=tuple(replace(each, writable=False) for each in config.mounts))
