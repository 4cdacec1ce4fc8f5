"""How a repeated step differs from its record."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from hutch.client.git import transfer
from hutch.core.records import Step
from hutch.errors import NotFound
from hutch.records import summaries
from hutch.records.effects import lasting_files
from hutch.records.replay.files import require_own
from hutch.wire.messages.records import Fingerprint

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment


def of_status(then: Step, now: Step) -> list[str]:
    if (then.exit_code, then.ended_by) == (now.exit_code, now.ended_by):
        return []
    return [f"{summaries.outcome(now)}, but then {summaries.outcome(then)}"]


def of_names(then: Step, now: Step) -> list[str]:
    """On another commit contents are expected to differ, so this looks only at what changed."""
    before, after = ({each.path for each in step.files} for step in (then, now))
    return [
        *(f"{path} did not change this time" for path in sorted(before - after)),
        *(f"{path} changed only this time" for path in sorted(after - before)),
    ]


def of_files(
    source: "Environment",
    then: Step,
    copy: "Environment",
    now: Step,
    workdir: str,
    unsteady: Collection[str],
) -> tuple[list[str], str | None]:
    """The differences in contents and modes, and a remark if not all could be compared."""
    before, after = (
        {each.path for each in lasting_files(step, workdir) if each.path not in unsteady}
        for step in (then, now)
    )
    is_cut = any(step.omitted.get(n) for step in (then, now) for n in ("files", "other_files"))
    paths = sorted(before | after)
    if not paths:
        return [], None
    try:
        require_own(source, then.step)
        recorded = source.call(source.request(Fingerprint, paths=paths, step=then.step))
    except NotFound:
        names = [] if is_cut else sorted(before ^ after)
        found = [f"{path} changed only {'then' if path in before else 'now'}" for path in names]
        found += _of_commits(copy, then, now)
        untracked = len(before) > len(then.files)
        return found, "files outside git were compared by name only" if untracked else None
    remark = "only the files that the record lists were compared" if is_cut else None
    return _unequal(copy, now.step, paths, recorded, workdir), remark


def of_paths(
    source: "Environment", step: int, copy: "Environment", paths: list[str], workdir: str
) -> list[str]:
    """Between the source after a step and the copy as it is; none if that step is not held."""
    try:
        require_own(source, step)
        recorded = source.call(source.request(Fingerprint, paths=paths, step=step))
    except NotFound:
        return []
    return _unequal(copy, None, paths, recorded, workdir)


def _unequal(
    copy: "Environment",
    step: int | None,
    paths: list[str],
    recorded: Sequence[str | None],
    workdir: str,
) -> list[str]:
    repeated = copy.call(copy.request(Fingerprint, paths=paths, step=step))
    return [
        path.removeprefix(f"{workdir}/")
        + (" is missing" if new is None else " is new" if old is None else " differs")
        for path, old, new in zip(paths, recorded, repeated, strict=True)
        if old != new
    ]


def _of_commits(copy: "Environment", then: Step, now: Step) -> list[str]:
    if not (then.commit and now.commit):
        return []
    repository = copy.project.repository
    transfer.fetch(repository, copy.connection, copy.id)
    names = repository.git("diff-tree", "-r", "-z", "--name-only", then.commit, now.commit)
    touched = {each.path for each in then.files}
    return [f"{name} differs" for name in names.split("\0") if name in touched]
