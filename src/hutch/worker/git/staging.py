"""What `git add -A` would do, worked out from a step's changes alone.

The branch holds each file that is in the environment's index or that no rule ignores. A step
changes that set by writing files, by changing rules, or by changing the index.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import islice

from hutch.core.config import Config
from hutch.core.ignored_files import IgnoredFiles
from hutch.core.left_out import PATHS_PER_NOTE, left_out_notes
from hutch.core.patterns import Patterns
from hutch.core.record_format import LARGEST_FILE
from hutch.core.records import MOST_LISTED, ChangeKind, FileChange, LeftOut, LeftOutReason
from hutch.core.scrubbing import adds_secret, distinct_finder
from hutch.core.text import path_text, size_text
from hutch.errors import Damaged
from hutch.worker.git import conversion, ignores
from hutch.worker.git.conversion import WrongEncoding, to_git
from hutch.worker.git.index import INDEX_FILE, Index, IndexEntry, read_index
from hutch.worker.git.lfs import LONGEST_POINTER, LargeFiles, digest_in
from hutch.worker.git.trees import (
    FILE,
    FOLDER,
    LINK,
    PROGRAM,
    SUBMODULE,
    Difference,
    Entry,
    TreeEditor,
    Trees,
    join,
)
from hutch.worker.layers.view import Change, Found, View

_LARGEST_LFS_FILE = 5 << 30
_LARGEST_IN_MEMORY = 4 << 20
_LARGEST_RULES = 1 << 20
_EDITS_PER_WRITE = 50_000

_patterns = lru_cache(maxsize=64)(Patterns)


@dataclass
class Committed:
    """The fields of a step's record that follow from its commit."""

    commit: str | None = None
    files: list[FileChange] = field(default_factory=list)
    other_files: list[FileChange] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    ignored: IgnoredFiles = field(default_factory=IgnoredFiles)
    cut_rules: set[bytes] = field(default_factory=set)
    """The files of rules, such as a `.gitignore`, that were too large to read whole."""

    @property
    def notes(self) -> list[str]:
        most = size_text(_LARGEST_RULES)
        cut = (
            f"Only the first {most} of {path_text(p)} was applied." for p in sorted(self.cut_rules)
        )
        return [*left_out_notes(self.left_out), *cut]

    def list_tracked(self, differences: Iterable[Difference]) -> None:
        for path, old, new in differences:
            self._list("files", path, "modified" if old and new else "added" if new else "deleted")
        self.files.sort(key=lambda file: file.path)

    def list_other(self, path: str, kind: ChangeKind) -> None:
        self._list("other_files", f"/{path}", kind)

    def _list(self, name: str, path: str | bytes, kind: ChangeKind) -> None:
        if len(files := getattr(self, name)) < MOST_LISTED:
            files.append(FileChange(path_text(path), kind))
        else:
            self.omitted[name] = self.omitted.get(name, 0) + 1


class _CannotCommit(Exception):
    """A file that `git add` would take has to stay out of the commit."""

    def __init__(self, reason: LeftOutReason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


class Staging:
    """Applies one step's changes to a tree. Paths in bytes are relative to the workspace."""

    def __init__(
        self,
        trees: Trees,
        tree: str,
        before: View,
        after: View,
        config: Config,
        secrets: Sequence[bytes],
        write_blob: Callable[[bytes], str],
        write_large_blob: Callable[[str, int, Iterable[bytes]], None],
        large_files: LargeFiles,
        with_submodules: Callable[[str], str],
    ) -> None:
        self.result = Committed()
        self._trees, self._tree, self._editor = trees, tree, TreeEditor(trees, tree)
        self._before, self._after = before, after
        self._top = config.workdir.strip("/") + "/"
        self._protected = _patterns(config.files.hidden + config.files.read_only)
        self._included = _patterns(config.files.include)
        self._secrets = secrets
        self._finder = distinct_finder(secrets)
        self._with_submodules = with_submodules
        self._write_blob, self._large_files = write_blob, large_files
        self._write_large_blob = write_large_blob
        self._read_before = partial(rules_in, before, self._top)
        self._ignores = ignores.Ignores(self._read)
        self._is_ignored_folder = partial(self._ignores.covers, is_folder=True)
        self._attributes = ignores.AttributeRules(self._read)
        self._unignored_folders: list[bytes] = []
        self._ignored_folders: list[bytes] = []
        self._converted_folders: list[bytes] = []
        self._has_new_index = False
        # The inner dictionaries serve as ordered sets of paths.
        self._left_out: dict[tuple[LeftOutReason, str], dict[bytes, None]] = defaultdict(dict)
        self._edits = 0

    def stage(self, changes: Iterable[Change]) -> str:
        """Returns the new tree."""
        for change in without_filled_folders(changes):
            if change.path.startswith(self._top):
                is_tracked = self._stage(os.fsencode(change.path[len(self._top) :]), change)
            else:
                if change.kind == "deleted" and self._top.startswith(change.path + "/"):
                    self._remove(b"", Entry(FOLDER, self._tree))
                is_tracked = False
            if not is_tracked:
                self.result.list_other(change.path, change.kind)
        if self._has_new_index:
            self._follow_index()
        for folder in self._ignored_folders:
            self._drop_ignored(folder)
        for folder in self._converted_folders:
            self._convert_again(folder)
        for folder in self._unignored_folders:
            self._add_untracked(folder)
        tree = self._editor.write()
        self._excuse_submodule_updates(tree)
        self._list_left_out()
        return tree

    def _read(self, path: bytes) -> bytes:
        if len(rules := rules_in(self._after, self._top, path)) < _LARGEST_RULES:
            return rules
        self.result.cut_rules.add(path)
        return rules.rpartition(b"\n")[0]  # Half of a line is another rule.

    def _stage(self, path: bytes, change: Change) -> bool:
        """Apply one change to the tree. Returns whether git tracks the path."""
        self._check_rules(path)
        if path == b".git" or path.startswith(b".git/"):
            self._has_new_index |= path == INDEX_FILE
            return False
        tracked = self._trees.find(self._tree, path)
        if change.kind == "deleted":
            if tracked:
                self._remove(path, tracked)
            elif (submodule := self._submodule_around(path)) and not self._ignores.covers(path):
                self._left_out[LeftOutReason.IN_SUBMODULE, path_text(submodule)][path] = None
            return tracked is not None
        if change.is_folder:
            return False
        return self._add(path, tracked, is_written=True)

    def _add(self, path: bytes, tracked: Entry | None, *, is_written: bool = False) -> bool:
        is_new = tracked is None or tracked.mode == FOLDER
        if is_new and (self._is_untracked_and_ignored(path) or self._included.matches(path)):
            if is_written:
                self.result.ignored.add(path, self._is_ignored_folder)
            return False
        found = self._after.find(self._top + os.fsdecode(path))
        if found is None or stat.S_ISDIR(found.status.st_mode):
            return False
        try:
            self._check_path(path, found, tracked)
            entry = self._entry(path, found, tracked)
        except _CannotCommit as error:
            self._left_out[error.reason, error.detail][path] = None
            return False
        if entry or tracked:
            self._set(path, entry)
        return entry is not None

    @cached_property
    def _index(self) -> Index | None:
        """Read only when it matters. Without one, what is on the branch counts as tracked."""
        return self._index_in(self._after)

    def _index_in(self, view: View) -> Index | None:
        return read_index(view, self._top + ".git", self._trees.objects.algorithm)

    def _staged(self, path: bytes) -> IndexEntry | None:
        return self._index.find(path) if self._index else None

    def _is_untracked_and_ignored(self, path: bytes) -> bool:
        return self._ignores.covers(path) and self._staged(path) is None

    def _check_path(self, path: bytes, found: Found, tracked: Entry | None) -> None:
        if ignores.is_reserved(path, is_link=stat.S_ISLNK(found.status.st_mode)):
            raise _CannotCommit(LeftOutReason.RESERVED_NAME)
        if tracked is None and (submodule := self._submodule_around(path)):
            raise _CannotCommit(LeftOutReason.IN_SUBMODULE, path_text(submodule))
        if self._protected and (
            self._protected.matches(path)
            or any(self._protected.matches(each) for each, _ in self._trees.files(path, tracked))
        ):
            raise _CannotCommit(LeftOutReason.PROTECTED)

    def _entry(self, path: bytes, found: Found, tracked: Entry | None) -> Entry | None:
        mode = found.status.st_mode
        if stat.S_ISLNK(mode):
            data, kind = os.fsencode(os.readlink(found.source)), LINK
        elif stat.S_ISREG(mode):
            kind = PROGRAM if mode & 0o100 else FILE
            if oid := self._name_if_large_and_plain(path, found):
                return self._large_entry(path, found, Entry(kind, oid), tracked)
            data = self._contents(path, found, tracked)
        else:
            return None
        if not tracked:
            self._check_for_secrets(path)
        if kind == LINK:
            self._check_for_secrets(data, tracked)
        if tracked and tracked.oid == self._trees.objects.name(b"blob", data):
            return Entry(kind, tracked.oid)
        return Entry(kind, self._write_blob(data))

    def _name_if_large_and_plain(self, path: bytes, found: Found) -> str | None:
        """The blob of a large file that git stores as it is. No such file is held in memory."""
        if not _LARGEST_IN_MEMORY < found.status.st_size <= LARGEST_FILE:
            return None
        attributes, survey = self._attributes.of(path), conversion.Survey()
        if attributes.get(b"filter") == b"lfs":
            return None
        try:
            chunks = survey.follow(self._checked_for_secrets(found.chunks()))
            oid = self._trees.objects.name_of_chunks(b"blob", found.status.st_size, chunks)
        except _CannotCommit:
            return None  # The branch's version may have that secret already.
        staged = self._staged(path) if survey.can_be_converted else None
        was_converted = staged and staged.is_fresh(found) and staged.oid != oid
        return None if was_converted or survey.may_change_under(attributes) else oid

    def _large_entry(self, path: bytes, found: Found, entry: Entry, tracked: Entry | None) -> Entry:
        if not tracked:
            self._check_for_secrets(path)
        if not (tracked and tracked.oid == entry.oid):
            self._write_large_blob(entry.oid, found.status.st_size, found.chunks())
        return entry

    def _contents(self, path: bytes, found: Found, tracked: Entry | None) -> bytes:
        attributes = self._attributes.of(path)
        is_lfs = attributes.get(b"filter") == b"lfs"
        if found.status.st_size > (largest := _LARGEST_LFS_FILE if is_lfs else LARGEST_FILE):
            raise _CannotCommit(LeftOutReason.TOO_LARGE, size_text(largest))
        with found.open() as file:
            data = file.read(LONGEST_POINTER if is_lfs else found.status.st_size)
        if is_lfs and data and not digest_in(data):
            return self._large_files.add(self._checked_for_secrets(found.chunks()))
        self._check_for_secrets(data, tracked)
        staged = self._staged(path) if conversion.can_be_converted(data) else None
        # Git does not convert a file again that it has in the index, even under new attributes.
        if staged and staged.is_fresh(found) and (form := self._form_of(data, staged)):
            if form != data:
                self._check_for_secrets(form, tracked)
            return form
        try:
            stored = to_git(data, attributes, lambda: self._stored(path, data, tracked))
        except WrongEncoding as error:
            raise _CannotCommit(LeftOutReason.WRONG_ENCODING, error.expected) from None
        if stored != data:
            self._check_for_secrets(stored, tracked)
        return stored

    def _form_of(self, data: bytes, staged: IndexEntry) -> bytes | None:
        """A staged blob, if it was made from these bytes. No other is taken on the index's word."""
        name, forms = self._trees.objects.name, conversion.possible_forms(data)
        return next((form for form in forms if name(b"blob", form) == staged.oid), None)

    def _stored(self, path: bytes, data: bytes, tracked: Entry | None) -> bytes:
        """The file's version in the index, or the branch's if that blob is only inside."""
        staged, empty = self._staged(path), self._trees.objects.name(b"blob", b"")
        if self._index and (staged is None or staged.oid == empty):
            return b""
        if staged and (form := self._form_of(data, staged)):
            return form
        for entry in (staged, tracked):
            if entry and entry.mode in (FILE, PROGRAM):
                with suppress(Damaged):
                    return self._trees.objects.read(entry.oid)
        return b""

    def _checked_for_secrets(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk, window in self._finder.windows(chunks):
            self._check_for_secrets(window)
            yield chunk

    def _check_for_secrets(self, data: bytes, tracked: Entry | None = None) -> None:
        """A value that the branch's version of the file has already is given away by no edit."""

        def read_old() -> bytes:
            is_blob = tracked and tracked.mode not in (FOLDER, SUBMODULE)
            return self._trees.objects.read(tracked.oid) if tracked and is_blob else b""

        if self._finder.is_in(data) and adds_secret(self._secrets, data, read_old):
            raise _CannotCommit(LeftOutReason.SECRET)

    def _remove(self, path: bytes, entry: Entry) -> None:
        is_sparse = self._after.find(self._top + ".git/info/sparse-checkout") is not None
        for each, _ in self._trees.files(path, entry):
            is_skipped = is_sparse and self._index and self._index.skips(each)
            if not (is_skipped or self._protected.matches(each)):
                self._set(each, None)

    def _set(self, path: bytes, entry: Entry | None) -> None:
        self._editor.set(path, entry)
        self._edits += 1
        if self._edits % _EDITS_PER_WRITE == 0:
            self._editor.write()

    def _submodule_around(self, path: bytes, tree: str | None = None) -> bytes | None:
        while path := path.rpartition(b"/")[0]:
            if entry := self._trees.find(tree or self._tree, path):
                return path if entry.mode == SUBMODULE else None
        return None

    def _excuse_submodule_updates(self, tree: str) -> None:
        """`git submodule update` writes what the branch stands for already, so nothing is lost."""
        for (reason, detail), paths in list(self._left_out.items()):
            if reason == LeftOutReason.IN_SUBMODULE:
                whole = self._with_submodules(tree)
                excused = [p for p in paths if self._is_as_in(whole, p)]
            elif reason == LeftOutReason.RESERVED_NAME:
                folders = {p: p.removesuffix(b"/.git") for p in paths if p.endswith(b"/.git")}
                entries = {p: self._trees.find(tree, folder) for p, folder in folders.items()}
                excused = [p for p, entry in entries.items() if entry and entry.mode == SUBMODULE]
            else:
                continue
            for path in excused:
                del paths[path]
            if not paths:
                del self._left_out[reason, detail]

    def _is_as_in(self, tree: str, path: bytes) -> bool:
        """Whether a path is as a tree has it, in which the known submodules are filled in."""
        entry, found = self._trees.find(tree, path), self._after.find(self._top + os.fsdecode(path))
        if found is None:
            return entry is None and self._submodule_around(path, tree) is None
        if entry is None or found.status.st_size > LARGEST_FILE:
            return False
        if stat.S_ISLNK(mode := found.status.st_mode):
            data, kind = os.fsencode(os.readlink(found.source)), LINK
        else:
            data = self._after.read(self._top + os.fsdecode(path)) or b""
            kind = PROGRAM if mode & 0o100 else FILE
        names = (self._trees.objects.name(b"blob", it) for it in conversion.possible_forms(data))
        return entry.mode == kind and entry.oid in names

    def _list_left_out(self) -> None:
        """Every reason keeps the paths that its note names, even when the list is full."""
        listed = self.result.left_out
        for (reason, detail), paths in self._left_out.items():
            room = max(MOST_LISTED - len(listed), PATHS_PER_NOTE)
            *first, last = map(path_text, islice(paths, room))
            listed += [LeftOut(path, reason, detail) for path in first]
            listed.append(LeftOut(last, reason, detail, unlisted=max(len(paths) - room, 0)))

    def _check_rules(self, path: bytes) -> None:
        """A change of rules reaches files that the step did not touch."""
        folder, _, name = path.rpartition(b"/")
        folder = b"" if folder == b".git/info" else folder
        if name == ignores.IGNORE_FILE or path == ignores.EXCLUDE_FILE:
            old, new = (ignores.ignore_file(read(path)) for read in (self._read_before, self._read))
            if not new.ignores_all_of(old):
                self._unignored_folders.append(folder)
            if not old.ignores_all_of(new):
                self._ignored_folders.append(folder)
        elif name == ignores.ATTRIBUTES_FILE or path == ignores.LOCAL_ATTRIBUTES_FILE:
            self._converted_folders.append(folder)

    def _follow_index(self) -> None:
        """Take what `git add -f`, `git rm --cached` and their like have changed."""
        if self._index is None:
            return
        old, self._tree = self._index_in(self._before), self._editor.write()
        for path in self._index.changed_paths(old):
            staged, tracked = self._index.find(path), self._trees.find(self._tree, path)
            if staged and staged.mode == SUBMODULE:
                if not (old and (earlier := old.find(path)) and earlier.oid == staged.oid):
                    self._move_submodule(path, staged.oid)
            elif staged and not (tracked and tracked.oid == staged.oid):
                self._add(path, tracked)
            elif not staged and tracked and tracked.mode not in (FOLDER, SUBMODULE):
                if self._ignores.covers(path):
                    self._remove(path, tracked)
                else:
                    self._add(path, tracked)

    def _move_submodule(self, path: bytes, commit: str) -> None:
        """Any other nested repository stays as files, since nobody could fetch its commit."""
        declared = rb'(?m)^\s*path\s*=\s*"?%b"?\s*$' % re.escape(path)
        found = self._after.find(self._top + os.fsdecode(path))
        is_folder = found is not None and stat.S_ISDIR(found.status.st_mode)
        if not (is_folder and int(commit, 16) and re.search(declared, self._read(b".gitmodules"))):
            return
        assert found
        try:
            self._check_path(path, found, self._trees.find(self._tree, path))
            self._check_for_secrets(path)
        except _CannotCommit as error:
            self._left_out[error.reason, error.detail][path] = None
        else:
            self._set(path, Entry(SUBMODULE, commit))

    def _drop_ignored(self, folder: bytes) -> None:
        old = ignores.Ignores(self._read_before)
        for path, entry in self._unstaged_files(folder):
            # A file that was ignored already, or that came with the rule, is tracked on purpose:
            # a pull brings the user's files without telling the index.
            is_newly_ignored = self._is_untracked_and_ignored(path) and not old.covers(path)
            if is_newly_ignored and self._before.find(self._top + os.fsdecode(path)):
                self._remove(path, entry)

    def _convert_again(self, folder: bytes) -> None:
        old = ignores.AttributeRules(self._read_before)
        for path, entry in self._unstaged_files(folder):
            before, after = (conversion.converting(it.of(path)) for it in (old, self._attributes))
            if before != after:
                self._add(path, entry)

    def _unstaged_files(self, top: bytes) -> Iterator[tuple[bytes, Entry]]:
        """The branch's files in a folder that the index lacks, or has with other contents."""
        tree = self._editor.write()
        entry = self._trees.find(tree, top) if top else Entry(FOLDER, tree)
        if entry is None or self._index is None:
            return
        pending = [(top, entry)]
        while pending:
            path, entry = pending.pop()
            if entry.mode == FOLDER:
                if self._index.trees.get(path) != entry.oid:
                    pending += ((join(path, n), each) for n, each in self._trees.entries(entry.oid))
            elif entry.mode != SUBMODULE and not self._protected.matches(path):
                staged = self._index.find(path)
                if staged is None or staged.oid != entry.oid:
                    yield path, entry

    def _add_untracked(self, top: bytes) -> None:
        tree = self._editor.write()
        pending = [top]
        while pending:
            folder = pending.pop()
            for name, found in self._after.list(
                (self._top + os.fsdecode(folder)).rstrip("/")
            ).items():
                entry = self._trees.find(tree, path := join(folder, os.fsencode(name)))
                if name == ".git" or (entry and entry.mode != FOLDER):
                    continue
                if not stat.S_ISDIR(found.status.st_mode):
                    self._add(path, entry)
                elif not self._ignores.covers(path, is_folder=True):
                    pending.append(path)


def rules_in(view: View, top: str, path: bytes) -> bytes:
    """A file of rules in the workspace `top`; empty if there is none."""
    found = view.find(top + os.fsdecode(path))
    if found is None or not stat.S_ISREG(found.status.st_mode):
        return b""
    with found.open() as file:
        return file.read(min(found.status.st_size, _LARGEST_RULES))


def without_filled_folders(changes: Iterable[Change]) -> Iterator[Change]:
    """A new folder is worth listing only if it stays empty."""
    empty: dict[str, Change] = {}
    for change in changes:
        empty.pop(change.path.rpartition("/")[0], None)
        if change.is_folder and change.kind == "added" and len(empty) < MOST_LISTED:
            empty[change.path] = change
        else:
            yield change
    yield from empty.values()
