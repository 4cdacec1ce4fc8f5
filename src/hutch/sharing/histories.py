"""Comparing two copies of an environment's records, and adding the steps of one to the other.

A step is known by its kind and the microsecond at which it started. Its git objects will not do,
since a push masks secrets in them. Nor will its number: each side only ever appends to its own
records, so the same step can come at different places.
"""

import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import msgspec

from hutch.client.connection.project import ProjectContext
from hutch.core.paths import is_within
from hutch.core.record_format import STEP_FILE, folder_of
from hutch.core.records import Step, StepKind
from hutch.core.summaries import headline, short_list
from hutch.core.text import counted, one_line
from hutch.records.effects import is_rebuild, significant_changes
from hutch.records.stored import StoredRecords

_Identity = tuple[str, datetime, int]
_STEP_NUMBERS = {"step", "follows"}
"""The details that name another step."""


class StepHistory:
    """The records that end at the commit `record`, which the user's repository has."""

    def __init__(self, project: ProjectContext, id: str, record: str) -> None:
        self.record = record
        self._repository = project.repository
        self._records = StoredRecords(project, id, record)
        self.log = self._records.log()
        seen = Counter[tuple[str, datetime]]()
        self._numbers: dict[_Identity, int] = {}
        for number, step in enumerate(self.log):
            seen[step.kind, step.started] += 1
            self._numbers[step.kind, step.started, seen[step.kind, step.started]] = number

    def is_related_to(self, other: "StepHistory") -> bool:
        """Whether both began with the same creation."""
        return self.log[0].started == other.log[0].started

    def steps_not_in(self, other: "StepHistory") -> list[Step]:
        return [self.log[n] for known, n in self._numbers.items() if known not in other._numbers]

    def extended(self, source: "StepHistory", steps: Sequence[Step]) -> str:
        """A commit of these records followed by `steps` of `source`. No ref points to it.

        Only those steps' folders are copied, so `source` cannot rewrite an earlier step.
        """
        if not steps:
            return self.record
        numbers = {n: self._numbers[it] for it, n in source._numbers.items() if it in self._numbers}
        numbers |= {step.step: n for n, step in enumerate(steps, len(self.log))}
        wanted = "".join(f"{source.record}:{folder_of(step.step)}\n" for step in steps)
        folders = self._repository.git("cat-file", "--batch-check", input=wanted.encode())
        ref = f"refs/hutch/incoming/{uuid.uuid4().hex}"
        script = [f"reset {ref}\nfrom {self.record}\n".encode()]
        for step, found in zip(steps, folders.split("\n"), strict=True):
            number, (tree, kind, *_) = numbers[step.step], found.split()
            script += [
                f"commit {ref}\nmark :1\n".encode(),
                b"committer Hutch <hutch@localhost> %d +0000\n" % max(step.started.timestamp(), 0),
                _data(f"Step {number}: {one_line(step.kind)}\n".encode()),
            ]
            if kind == "tree":
                script.append(f"M 040000 {tree} {folder_of(number)}\n".encode())
            if step.kind != StepKind.UNREADABLE:
                header = f"M 100644 inline {folder_of(number)}/{STEP_FILE}\n".encode()
                script += [header, _data(source._renumbered(step, numbers))]
            script.append(b"\n")
        script.append(f"get-mark :1\nreset {ref}\n\n".encode())
        return self._repository.git("fast-import", "--quiet", input=b"".join(script))

    def _renumbered(self, step: Step, numbers: dict[int, int]) -> bytes:
        """Edited as plain JSON, to keep the fields that a newer release has added."""
        fields = msgspec.json.decode(self._records.stored_step(step.step))
        fields["step"] = numbers[step.step]
        for key in step.details.keys() & _STEP_NUMBERS:
            # A pull is not copied, and has the files of the step before it.
            named = fields["details"][key]
            target = (
                named if named in numbers else max((n for n in numbers if n < named), default=0)
            )
            fields["details"][key] = numbers[target]
        if step.kind == StepKind.REWIND and "step" in step.details:
            fields["command"] = f"rewind to step {fields['details']['step']}"
        return msgspec.json.encode(fields) + b"\n"


def work_in(steps: Sequence[Step]) -> list[Step]:
    """Without the pulls, which only say that steps have arrived."""
    return [step for step in steps if step.kind != StepKind.PULL]


def moves_branch(steps: Sequence[Step]) -> bool:
    return any(step.commit or step.kind == StepKind.UNREADABLE for step in steps)


def have_diverged(ours: Sequence[Step], theirs: Sequence[Step], workdir: str) -> bool:
    """Whether putting their new steps after ours could undo something that either side did.

    Steps that only looked, ran the tests or changed different ignored files can go in any order.
    """
    if not (ours and theirs):
        return False
    if moves_branch(ours) and moves_branch(theirs):
        return True
    for one, other in ((ours, theirs), (theirs, ours)):
        replaces_files = any(step.kind == StepKind.REWIND or is_rebuild(step) for step in one)
        if replaces_files and any(significant_changes(step, workdir) for step in other):
            return True
    written = {
        change.path
        for step in ours
        for change in significant_changes(step, workdir)
        if change.change != "deleted"
    }
    return any(
        change.path in written
        or (change.change == "deleted" and any(is_within(path, change.path) for path in written))
        for step in theirs
        for change in significant_changes(step, workdir)
    )


def divergence_text(name: str, remote: str, ours: Sequence[Step], theirs: Sequence[Step]) -> str:
    return (
        f"{name} has diverged from {remote}: it has {steps_text(ours)} that the remote lacks, "
        f"and the remote has {steps_text(theirs)} that it lacks"
    )


def divergence_hint(id: str, name: str) -> str:
    force = f" `hutch push {id} --force` replaces theirs with yours." if id == name else ""
    return (
        f"Nothing was changed. `hutch pull {id} --name {name}-theirs` puts theirs beside yours, "
        f"to compare and merge both.{force}"
    )


def steps_text(steps: Sequence[Step]) -> str:
    """Such as `2 steps (write a.txt, $ make)`."""
    shown = short_list([one_line(headline(step), 40) for step in steps], 3)
    return f"{counted(len(steps), 'step')} ({shown})"


def _data(contents: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(contents), contents)
