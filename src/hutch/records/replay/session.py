"""A replay from start to end."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.git import transfer
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config
from hutch.core.records import Step
from hutch.errors import Error
from hutch.records.replay.replayer import Confirm, Repeated, Replayer
from hutch.records.replay.start import changed_tools, first_config, granted
from hutch.sharing.manifest import require_trusted

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment
    from hutch.sdk.project import Project


class Replay(Struct, kw_only=True):
    first_difference: int | None = None
    """The first step whose status or files differ; None if the replay came out the same."""
    steps: list[Repeated] = []
    notes: list[str] = []
    environment: str | None = None
    """The id of the new environment, if it was kept."""


def replay(
    source: "Environment",
    *,
    last: int | None,
    on_ref: str | None,
    keep: bool,
    name: str | None,
    keep_going: bool,
    fresh: bool,
    confirm: Confirm,
    on_step: Callable[[Repeated], object],
) -> Replay:
    project = source.project
    require_trusted(source)
    if last is not None:
        source.step(last)
    log, details = list(source.steps(last=last)), source.inspect()
    transfer.fetch(project.repository, source.connection, source.id)
    result = Replay()
    first = first_config(log[0], details.config)
    config = _with_agreed_mounts(granted(source, first), confirm, result.notes)
    base = details.base if on_ref is None else project.repository.base(on_ref)
    if on_ref is not None and details.base.dirty:
        result.notes.append("the uncommitted work that it started from is not carried over")
    image = pinned_image(project, config, log[0], result.notes)
    copy = project.create(
        f"Replay of {source.id}" + (f" on {on_ref}" if on_ref else ""),
        name=name,
        config=config,
        base=base,
        image_id=image,
        fresh=fresh,
        temporary=not keep,
    )
    try:
        if image.startswith("host:"):
            result.notes += changed_tools(source, log, copy)
        replayer = Replayer(source, log, copy, on_other_commit=on_ref is not None, confirm=confirm)
        for repeated in replayer.repeat():
            result.steps.append(repeated)
            on_step(repeated)
            if repeated.differences and result.first_difference is None:
                result.first_difference = repeated.step
                if not keep_going:
                    break
    finally:
        if not keep:
            discard(copy)
    result.environment = copy.id if keep else None
    return result


def pinned_image(project: "Project", config: Config, creation: Step, notes: list[str]) -> str:
    """The recorded image; or if it cannot be had, what its name stands for now."""
    runner = project.workers.place(config.runner)
    recorded = str(creation.details.get("image"))
    try:
        image = provide_image(project, runner, config.image, pinned=recorded)
    except Error:
        image = provide_image(project, runner, config.image)
    if image != recorded and not (image.startswith("host:") and recorded.startswith("host:")):
        notes.append(f"the image is {image} now, and was {recorded}")
    return image


def discard(env: "Environment") -> None:
    # A temporary environment that cannot be deleted now goes when the worker next starts.
    with suppress(Error):
        env.delete(force=True)


def _with_agreed_mounts(config: Config, confirm: Confirm, notes: list[str]) -> Config:
    """Writes to a mounted folder are in no record, so any step may have made some."""
    folders = ", ".join(mount.source for mount in config.mounts if mount.writable)
    if not folders or confirm(f"The steps could write to {folders}. Let them do so again?"):
        return config
    notes.append(f"mounted read-only this time: {folders}")
    return replace(config, mounts=tuple(replace(each, writable=False) for each in config.mounts))
