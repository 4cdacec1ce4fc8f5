"""All the files that a step changed, where its record lists only the first `MOST_LISTED`.

The commit has the tracked files, and the step's layer has the others. A list that cannot be
completed, as when the layer was collected, keeps its count in `Step.omitted`.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.client.git.repository import Repository
from hutch.core.patterns import Patterns
from hutch.core.records import ChangeKind, FileChange, Step, StepKind
from hutch.core.summaries import is_cut, total
from hutch.core.text import path_text
from hutch.errors import Damaged, NotFound
from hutch.records.reader import commit_of
from hutch.wire.messages.records import ListOtherFiles

_CHANGES: dict[str, ChangeKind] = {"A": "added", "D": "deleted"}


def with_all_files(step: Step, env: EnvironmentConnection) -> Step:
    """Costs nothing unless a list is cut."""
    if is_cut(step, "files") and env.project.has_checkout:
        repository = env.project.repository
        if step.commit:
            transfer.fetch_step_commit(repository, env.worker, env.id, step.commit)
        # A sync commits the user's changes to hidden files, which its record does not name.
        hidden = env.inspect().config.files.hidden if step.kind == StepKind.SYNC else ()
        step = with_all_tracked_files(step, repository, hidden)
    if is_cut(step, "other_files"):
        request = env.request(ListOtherFiles, step=step.step)
        with suppress(NotFound, Damaged), env.worker.open(request) as call:
            files = [each for batch in call.items(list[FileChange]) for each in batch]
            step = _completed(step, "other_files", files)
    return step


def with_all_tracked_files(step: Step, repository: Repository, hidden: Sequence[str] = ()) -> Step:
    if not is_cut(step, "files"):
        return step
    with suppress(Damaged):
        commit, patterns = commit_of(step), Patterns(hidden)
        diff = ("diff-tree", "-r", "-z", "--name-status", f"{commit}^", commit)
        fields = repository.fields(*diff, check=False)
        files = [
            FileChange(path_text(path), _CHANGES.get(status, "modified"))
            for status, path in zip(fields[::2], fields[1::2], strict=True)
            if not patterns.matches(path)
        ]
        return _completed(step, "files", sorted(files, key=lambda file: file.path))
    return step


def _completed(step: Step, field: str, files: list[FileChange]) -> Step:
    if len(files) < total(step, field):
        return step
    omitted = {name: count for name, count in step.omitted.items() if name != field}
    return replace(step, omitted=omitted, **{field: files})
