"""How a replayed step differs from its record."""

from collections.abc import Collection, Sequence

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.core import summaries
from hutch.core.records import MOST_LISTED, Step
from hutch.core.text import path_from_text, path_text
from hutch.errors import NotFound
from hutch.records.effects import significant_changes
from hutch.records.reader import commit_of
from hutch.records.replay.files import require_original_files
from hutch.wire.messages.records import Fingerprint


def of_status(then: Step, now: Step) -> list[str]:
    if (then.exit_code, then.ended_by) == (now.exit_code, now.ended_by):
        return []
    return [f"recorded: {summaries.outcome(then)}; now: {summaries.outcome(now)}"]


def of_names(then: Step, now: Step) -> list[str]:
    """On another commit contents are expected to differ, so this looks only at what changed."""
    before, after = ({each.path for each in step.files} for step in (then, now))
    return [
        *(f"{path} did not change this time" for path in sorted(before - after)),
        *(f"{path} changed only this time" for path in sorted(after - before)),
    ]


def of_files(
    source: EnvironmentConnection,
    then: Step,
    copy: EnvironmentConnection,
    now: Step,
    workdir: str,
    ignored: Collection[str],
) -> tuple[list[str], str | None]:
    """The differences in contents and modes, and a note if not all could be compared."""
    before, after = (
        {each.path for each in significant_changes(step, workdir) if each.path not in ignored}
        for step in (then, now)
    )
    is_cut = any(summaries.is_cut(step, "files", "other_files") for step in (then, now))
    paths = sorted(before | after)
    if not paths:
        return [], None
    try:
        require_original_files(source, then.step)
        recorded = fingerprints(source, paths, then.step)
    except NotFound:
        names = [] if is_cut else sorted(before ^ after)
        found = [f"{path} changed only {'then' if path in before else 'now'}" for path in names]
        found += _of_commits(copy, then, now)
        untracked = len(before) > len(then.files)
        return found, "files outside git were compared by name only" if untracked else None
    note = "only the files that the record lists were compared" if is_cut else None
    return _unequal(copy, now.step, paths, recorded, workdir), note


def of_paths(
    source: EnvironmentConnection,
    step: int,
    copy: EnvironmentConnection,
    paths: list[str],
    workdir: str,
) -> list[str]:
    """Compare the source after a step with the copy now. Empty if that step's files are gone."""
    try:
        require_original_files(source, step)
        recorded = fingerprints(source, paths, step)
    except NotFound:
        return []
    return _unequal(copy, None, paths, recorded, workdir)


def fingerprints(
    env: EnvironmentConnection, paths: list[str], step: int | None = None
) -> list[str | None]:
    """Asks in batches, since a step can change more files than one request holds.

    `paths` are as records show them, where `\\xNN` is a byte or those four characters.
    """
    names = list({name: None for path in paths for name in (path, path_from_text(path))})
    batches = (names[at : at + MOST_LISTED] for at in range(0, len(names), MOST_LISTED))
    requests = (env.request(Fingerprint, paths=batch, step=step) for batch in batches)
    digests = (digest for request in requests for digest in env.call(request))
    found = dict(zip(names, digests, strict=True))
    pairs = ((found[path], found[path_from_text(path)]) for path in paths)
    return [f"{spelled} {exact}" if spelled or exact else None for spelled, exact in pairs]


def _unequal(
    copy: EnvironmentConnection,
    step: int | None,
    paths: list[str],
    recorded: Sequence[str | None],
    workdir: str,
) -> list[str]:
    repeated = fingerprints(copy, paths, step)
    return [
        path.removeprefix(f"{workdir}/")
        + (" is missing" if new is None else " is new" if old is None else " differs")
        for path, old, new in zip(paths, recorded, repeated, strict=True)
        if old != new
    ]


def _of_commits(copy: EnvironmentConnection, then: Step, now: Step) -> list[str]:
    if not (then.commit and now.commit):
        return []
    repository = copy.project.repository
    transfer.fetch(repository, copy.worker, copy.id)
    names = repository.git("diff-tree", "-r", "-z", "--name-only", commit_of(then), commit_of(now))
    touched = {each.path for each in then.files}
    return [f"{name} differs" for name in map(path_text, names.split("\0")) if name in touched]
