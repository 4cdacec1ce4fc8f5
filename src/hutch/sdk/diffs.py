"""The difference between two trees of the user's repository, whole or for some paths."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import accumulate

from msgspec import Struct

from hutch.client.git.hunks import read_hunks, stored_contents
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    EXECUTABLE_MODE,
    LINK_MODE,
    Difference,
    Entry,
    differences,
    run_diff,
    with_entries,
)
from hutch.core.comments import Side
from hutch.core.diffs import coloured
from hutch.core.hunks import Hunk
from hutch.core.records import ChangeKind
from hutch.core.text import path_from_text, path_text
from hutch.errors import InvalidInput, NotFound

Paths = Iterable[str | os.PathLike[str]]


class ChangedFile(Struct, frozen=True):
    path: str
    change: ChangeKind
    is_executable: bool
    is_link: bool
    """If so, the contents are the link's target."""
    changed_by_user: bool
    """The user's file is not the one that was changed, so writing over it would lose an edit."""


class Diff:
    """Changed files. Paths are relative to the repository's root.

    Where a method takes several paths, each is a file, a folder or a glob.
    """

    _subject = "the change"

    def __init__(self, repository: Repository, trees: Callable[[], tuple[str, str]]) -> None:
        self._repository, self._trees = repository, cache(trees)

    @cached_property
    def files(self) -> list[ChangedFile]:
        user_edits = self._user_edits() if self._changed else ()
        return [
            ChangedFile(
                path_text(path),
                each.kind,
                is_executable=each.new is not None and each.new.mode == EXECUTABLE_MODE,
                is_link=each.new is not None and each.new.mode == LINK_MODE,
                changed_by_user=path in user_edits,
            )
            for path, each in self._changed.items()
        ]

    def files_in(self, paths: Paths | None) -> list[ChangedFile]:
        """The entries of `files` that some paths choose."""
        if paths is None:
            return self.files
        chosen = set(map(path_text, self._select(paths)))
        return [file for file in self.files if file.path in chosen]

    def diff(self, paths: Paths | None = None, *, stat: bool = False, color: bool = False) -> str:
        """A unified diff. With `color` it is safe for a terminal; without, it is git's own."""
        options = ("--stat=100", "--summary") if stat else ("--patch",)
        text = self._diff_tree(paths, *options).decode(errors="replace")
        return coloured(text) if color else text

    def patch(self, paths: Paths | None = None, *, binary: bool = True) -> bytes:
        """The exact bytes for `git apply`."""
        return self._diff_tree(paths, "--binary" if binary else "--patch")

    def hunks(self, path: str) -> list[Hunk]:
        """One file's hunks. A new or deleted file has one, and a change of mode is one."""
        path, changed = self._changed_file(path)
        whole = self._is_indivisible(path)
        return read_hunks(self._repository, self._trees(), path, changed, whole=whole)

    def read(self, path: str, side: Side = "new") -> bytes:
        """A changed file, whole, as a checkout would write it. The `old` side is from before."""
        if side not in ("old", "new"):
            raise InvalidInput(f"`side` is 'old' or 'new', not {side!r}")
        path, changed = self._changed_file(path)
        if not (entry := changed.new if side == "new" else changed.old):
            raise self._no_side_error(path, side)
        return self._contents(path, entry)

    def _contents(self, path: str, entry: Entry) -> bytes:
        return stored_contents(self._repository, entry)

    def _is_indivisible(self, path: str) -> bool:
        return False

    def _changed_file(self, given: str) -> tuple[str, Difference]:
        wanted = self._relative(given)
        for path in (wanted, path_from_text(wanted)):
            if path in self._changed:
                return path, self._changed[path]
        for path, changed in self._changed.items():
            if path_text(path) == wanted:
                return path, changed
        raise self._no_change_error(wanted)

    def _no_side_error(self, path: str, side: Side) -> NotFound:
        verb = "deletes" if side == "new" else "adds"
        return NotFound(f"{self._subject} {verb} {path_text(path)}, so it has no {side} contents")

    @cached_property
    def _changed(self) -> dict[str, Difference]:
        return differences(self._repository, *self._trees())

    def _user_edits(self) -> Collection[str]:
        return ()

    def _selectable(self) -> Collection[str]:
        return self._changed

    def _diff_tree(self, paths: Paths | None, *options: str) -> bytes:
        old, new = self._trees()
        if paths is not None:
            chosen = {p: self._changed[p].new for p in self._select(paths) & self._changed.keys()}
            new = with_entries(self._repository, old, chosen)
        return run_diff(self._repository, *options, old, new, "--").stdout

    def _select(self, paths: Paths) -> set[str]:
        selectable, chosen = self._selectable(), set[str]()
        by_name = defaultdict(list)
        for path in selectable:
            for name in {".", path_text(path), *accumulate(path.split("/"), posixpath.join)}:
                by_name[name].append(path)
        for given in (
            paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
        ):
            found = by_name.get(wanted := self._relative(given))
            if not found and re.search(r"[*?[]", wanted):
                found = [path for path in selectable if fnmatchcase(path, wanted)]
            if not found:
                raise self._no_change_error(wanted)
            chosen.update(found)
        return chosen

    def _relative(self, path: str | os.PathLike[str]) -> str:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(f"a path is text, not {type(path).__name__}")
        return posixpath.normpath(os.fspath(path).removeprefix(f"{self._repository.root}/"))

    def _no_change_error(self, path: str) -> NotFound:
        return NotFound(
            f"there is no difference in {path_text(path)}",
            hint="--stat lists the files that differ.",
        )
