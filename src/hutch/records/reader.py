"""What can be read from records, whether a worker or the user's repository has them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from hutch.client.connection.project import ProjectContext
from hutch.core.output import HeadAndTail
from hutch.core.records import Step
from hutch.errors import Damaged, InvalidInput, NotFound

_LONGEST_PATCH = 8 << 20


class Output(NamedTuple):
    """Of very long output, the head and the tail are kept."""

    stdout: str
    stderr: str


class Records(ABC):
    id: str
    _context: ProjectContext

    @abstractmethod
    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        """Oldest first. A record that is damaged, or too new, has the kind `unreadable`."""

    @abstractmethod
    def attachment(self, step: int, name: str) -> bytes:
        """A step's `stdout`, `stderr` or `stdin`; empty if it has none."""

    @abstractmethod
    def _visible_tree(self, commit: str) -> str:
        """A step's commit or tree in the user's repository, with only what the caller may see."""

    @abstractmethod
    def _with_all_files(self, step: Step) -> Step:
        """The step with its cut lists of files completed, as far as that is possible."""

    def log(self) -> list[Step]:
        """Every step, oldest first. Step 0 is the creation."""
        return list(self.steps())

    def step(self, number: int) -> Step:
        """One step's record."""
        for found in self.steps(number, number):
            return found
        raise NotFound(f"{self.id} has no step {number}", hint=f"`hutch log {self.id}` lists them.")

    def output(self, step: int) -> Output:
        """What a step printed."""
        self.step(step)
        streams = (self.attachment(step, name) for name in Output._fields)
        return Output(*(stream.decode(errors="replace") for stream in streams))

    def patch(self, step: int | Step) -> str:
        """What a step changed in the files that git tracks."""
        record = step if isinstance(step, Step) else self.step(step)
        if not record.commit:
            return ""
        commit, kept = commit_of(record), HeadAndTail(_LONGEST_PATCH)
        compared = f"{commit}^", self._visible_tree(commit)
        show = ("-c", "core.quotePath=false", "diff-tree", "-p", "-M", *compared)
        with self._context.repository.start(*show) as git:
            assert git.stdout
            while chunk := git.stdout.read(1 << 16):
                kept.write(chunk)
        return kept.text() if not git.returncode else f"[commit {commit[:8]} is not held here]"

    def log_text(self, *, patch: bool = False, first: int = 0) -> str:
        """The log as `hutch log` prints it."""
        from hutch.records.text import render_step  # Keeps it out of every command's start.

        return "\n".join(
            render_step(step, patch=self.patch(step) if patch else "") for step in self.steps(first)
        )


def commit_of(step: Step) -> str:
    """The step's commit, safe as an argument of git. A pulled record can hold anything."""
    if not (step.commit and step.commit.isalnum()):
        raise Damaged(f"the record names no commit, but {step.commit!r}")
    return step.commit


def check_range(first: int, last: int | None) -> None:
    if not all(isinstance(each, int) and each >= 0 for each in (first, last or 0)):
        raise InvalidInput("a step's number is a whole number, 0 or more")
