"""Getting lost lines of a journal back from the records in git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hutch.core.records import Step
from hutch.errors import Damaged, Error
from hutch.worker.environments.journal import Journal, Metadata, State
from hutch.worker.git.history import History
from hutch.worker.worker import Worker

_UNKNOWN_LAYERS = ("lost",)
_TAIL = 1 << 14


def repair_journals(worker: Worker) -> None:
    """The refs follow the journal, so one that is ahead of it shows that lines were lost."""
    for folder in worker.environments.folder.glob("*/*"):
        # What cannot be repaired is found unreadable when it is loaded.
        with suppress(Error, OSError, ValueError):
            history, journal = worker.histories.of(folder.parent.name), Journal(folder)
            record = history.store.work.ref(f"refs/records/{folder.name}")
            if record and record.encode() not in _tail(journal.steps_file):
                metadata = journal.read_metadata()
                if not journal.exists():
                    journal.rewrite([])
                if (whole := completed(history, metadata, held := journal.read(), record)) != held:
                    journal.rewrite(whole)


def completed(
    history: History, metadata: Metadata, states: list[State], record: str
) -> list[State]:
    """`states`, and one without a file system for each other step up to `record`."""
    known = {state.step: state for state in states}
    if any(state.record == record for state in states) and not has_gaps(states):
        return states
    commit, recipe = metadata.base.start, 0 if states else len(metadata.recipes) - 1
    for oid, step in reversed(list(_records(history, record))):
        if step.step not in known:
            known[step.step] = State(
                step=step.step,
                time=step.started,
                commit=step.commit or commit,
                record=oid,
                layers=_UNKNOWN_LAYERS if oid == record else (),
                recipe=recipe,
            )
        commit, recipe = known[step.step].commit, known[step.step].recipe
    return [known[number] for number in sorted(known)]


def has_gaps(states: list[State]) -> bool:
    return not states or states[-1].step - states[0].step >= len(states)


def _records(history: History, record: str) -> Iterator[tuple[str, Step]]:
    """From the newest back. Each commit's subject is `Step NUMBER: KIND`."""
    objects, pending = history.store.objects, [record]
    while pending:
        subject = objects.read(oid := pending[0]).partition(b"\n\n")[2]
        if not (number := subject.removeprefix(b"Step ").partition(b":")[0]).isdigit():
            raise Damaged(f"{oid} is not a step's record")
        yield oid, history.read_step(oid, int(number))
        pending = objects.parents_of(oid)


def _tail(path: Path) -> bytes:
    """The last whole lines."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL))
        return file.read().rpartition(b"\n")[0]
    return b""
