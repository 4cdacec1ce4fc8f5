"""Reading records, from a worker or from the user's repository."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from hutch.client.git.repository import Repository
from hutch.core.names import pick_name
from hutch.core.output import HeadAndTail
from hutch.core.record_format import STEP_FILE, decode_step, folder_of, unreadable_step
from hutch.core.records import Step
from hutch.errors import Damaged, InvalidInput, NotFound

if TYPE_CHECKING:
    from hutch.sdk.project import Project

_LONGEST_PATCH = 8 << 20


class Output(NamedTuple):
    """Of very long output, the head and the tail are kept."""

    stdout: str
    stderr: str


class Records(ABC):
    id: str
    project: "Project"

    @abstractmethod
    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        """Oldest first. A record that is damaged, or too new, has the kind `unreadable`."""

    @abstractmethod
    def attachment(self, step: int, name: str) -> bytes:
        """A step's `stdout`, `stderr` or `stdin`; empty if it has none."""

    @abstractmethod
    def _as_shown(self, commit: str) -> str:
        """A step's commit or tree in the user's repository, with only what the caller may see."""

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
        commit = (step if isinstance(step, Step) else self.step(step)).commit
        if not commit:
            return ""
        if not commit.isalnum():
            raise Damaged(f"the record names no commit, but {commit!r}")
        kept = HeadAndTail(_LONGEST_PATCH)
        compared = f"{commit}^", self._as_shown(commit)
        show = ("-c", "core.quotePath=false", "diff-tree", "-p", "-M", *compared)
        with self.project.repository.start(*show) as git:
            assert git.stdout
            while chunk := git.stdout.read(1 << 16):
                kept.write(chunk)
        return kept.text() if not git.returncode else f"[commit {commit[:8]} is not held here]"

    def log_text(self, *, patch: bool = False, first: int = 0) -> str:
        """The log as `hutch log` prints it."""
        from hutch.records.text import render_step

        return "\n".join(
            render_step(step, patch=self.patch(step) if patch else "") for step in self.steps(first)
        )


class StoredRecords(Records):
    """Records in the user's repository: those of a deleted environment, or pulled ones."""

    def __init__(self, project: "Project", id: str, commit: str) -> None:
        self.project = project
        self.id = id
        self._commit = commit

    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        check_range(first, last)
        repository = self.project.repository
        newest = newest_step(repository, self._commit)
        with repository.start("cat-file", "--batch") as git:
            assert git.stdin and git.stdout
            for number in range(first, 1 + (newest if last is None else min(last, newest))):
                git.stdin.write(f"{self._commit}:{folder_of(number)}/{STEP_FILE}\n".encode())
                git.stdin.flush()
                header = git.stdout.readline().split()
                data = git.stdout.read(int(header[2]) + 1) if len(header) == 3 else None
                try:
                    yield decode_step(data, number)
                except Damaged as error:
                    yield unreadable_step(number, error)

    def attachment(self, step: int, name: str) -> bytes:
        blob = f"{self._commit}:{folder_of(step)}/{name}"
        return self.project.repository.run("cat-file", "blob", blob, check=False).stdout

    def _as_shown(self, commit: str) -> str:
        return commit


def find_records(project: "Project", name: str) -> Records:
    """Those of an environment, or the ones that were kept when it was deleted."""
    try:
        return project.get(name)
    except NotFound:
        from hutch.client.git.archive import kept

        newest = {each.env: each.record for each in reversed(kept(project.repository))}
        if not any(each.startswith(name) for each in newest):
            raise
        found = pick_name(name, newest)
        return StoredRecords(project, found, newest[found])


def newest_step(repository: Repository, record: str) -> int:
    digits = path = ""
    for _ in folder_of(0).split("/"):
        names = repository.names("ls-tree", "-z", "--name-only", f"{record}:{path}", check=False)
        newest = max((name for name in names if name.isdecimal()), key=int, default="0")
        digits, path = digits + newest, f"{path}{newest}/"
    return int(digits)


def check_range(first: int, last: int | None) -> None:
    if not all(isinstance(each, int) and each >= 0 for each in (first, last or 0)):
        raise InvalidInput("a step's number is a whole number, 0 or more")
