"""Records in the user's repository: those of a deleted environment, or pulled ones."""

from collections.abc import Iterator

from msgspec.structs import replace

from hutch.client.connection.project import ProjectContext
from hutch.client.git.repository import Repository
from hutch.core.record_format import STEP_FILE, decode_step, folder_of, unreadable_step
from hutch.core.records import Step
from hutch.errors import Damaged
from hutch.records.file_lists import with_all_tracked_files
from hutch.records.reader import Records, check_range


class StoredRecords(Records):
    def __init__(self, project: ProjectContext, id: str, commit: str) -> None:
        self._context = project
        self.id = id
        self._commit = commit

    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        check_range(first, last)
        repository = self._context.repository
        newest = newest_step(repository, self._commit)
        with repository.start("cat-file", "--batch") as git:
            assert git.stdin and git.stdout
            for number in range(first, 1 + (newest if last is None else min(last, newest))):
                git.stdin.write(f"{self._commit}:{folder_of(number)}/{STEP_FILE}\n".encode())
                git.stdin.flush()
                header = git.stdout.readline().split()
                data = git.stdout.read(int(header[2]) + 1) if len(header) == 3 else None
                try:
                    # A pulled record can claim any number.
                    yield replace(decode_step(data, number), step=number)
                except Damaged as error:
                    yield unreadable_step(number, error)

    def attachment(self, step: int, name: str) -> bytes:
        blob = f"{self._commit}:{folder_of(step)}/{name}"
        return self._context.repository.run("cat-file", "blob", blob, check=False).stdout

    def stored_step(self, step: int) -> bytes:
        """A step's record as it was written."""
        return self.attachment(step, STEP_FILE)

    def _visible_tree(self, commit: str) -> str:
        return commit

    def _with_all_files(self, step: Step) -> Step:
        return with_all_tracked_files(step, self._context.repository)


def newest_step(repository: Repository, record: str) -> int:
    digits = path = ""
    for _ in folder_of(0).split("/"):
        names = repository.fields("ls-tree", "-z", "--name-only", f"{record}:{path}", check=False)
        newest = max((name for name in names if name.isdecimal()), key=int, default="0")
        digits, path = digits + newest, f"{path}{newest}/"
    return int(digits)
