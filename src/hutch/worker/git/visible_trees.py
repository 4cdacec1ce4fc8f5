"""From a commit's tree to what an environment sees: submodules filled in, hidden files gone."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from hutch.core.patterns import Patterns
from hutch.worker.git.ignores import ATTRIBUTES_FILE, AttributeRules
from hutch.worker.git.lfs import digest_in
from hutch.worker.git.trees import (
    FILE,
    FOLDER,
    PROGRAM,
    SUBMODULE,
    Entry,
    TreeEditor,
    Trees,
    join,
)

Entries = tuple[tuple[bytes, Entry], ...]


class VisibleTrees:
    """Results are cached by subtree, so a new commit costs only the folders that it changed."""

    def __init__(self, trees: Trees, submodule_tree: Callable[[str], str | None]) -> None:
        self._trees = trees
        self._submodule_tree = submodule_tree
        self._special_entries = lru_cache(maxsize=50_000)(self._find_special_entries)
        self._hidden = lru_cache(maxsize=50_000)(self._find_hidden)
        self.large_files = lru_cache(maxsize=16)(self._find_large_files)

    def submodules(self, tree: str) -> Iterator[tuple[bytes, str, str | None]]:
        """Each submodule's path, commit and tree (None until uploaded), outer ones first."""
        for path, entry in self._special_entries(tree):
            if entry.mode == SUBMODULE:
                yield path, entry.oid, (uploaded := self._submodule_tree(entry.oid))
                for inner, commit, inner_tree in self.submodules(uploaded) if uploaded else ():
                    yield join(path, inner), commit, inner_tree

    def with_submodules(self, tree: str) -> str:
        editor = TreeEditor(self._trees, tree)
        for path, _, uploaded in self.submodules(tree):
            if uploaded:
                editor.set(path, Entry(FOLDER, uploaded))
        return editor.write()

    def hidden(self, tree: str, globs: tuple[str, ...]) -> Entries:
        return self._hidden(tree, b"", _patterns(globs)) if globs else ()

    def without_hidden(self, tree: str, globs: tuple[str, ...]) -> str:
        editor = TreeEditor(self._trees, tree)
        for path, _ in self.hidden(tree, globs):
            editor.set(path, None)
        return editor.write()

    def _find_special_entries(self, tree: str) -> Entries:
        """Submodules and attribute files."""
        found: list[tuple[bytes, Entry]] = []
        for name, entry in self._trees.entries(tree):
            if entry.mode == FOLDER:
                found += (
                    (join(name, path), each) for path, each in self._special_entries(entry.oid)
                )
            elif entry.mode == SUBMODULE or name == ATTRIBUTES_FILE:
                found.append((name, entry))
        return tuple(found)

    def _find_hidden(self, tree: str, folder: bytes, patterns: Patterns) -> Entries:
        found: list[tuple[bytes, Entry]] = []
        for name, entry in self._trees.entries(tree):
            if patterns.matches(path := join(folder, name)):
                found.append((path, entry))
            elif entry.mode == FOLDER and patterns.reaches_into(path):
                found += self._hidden(entry.oid, path, patterns)
        return tuple(found)

    def _find_large_files(self, tree: str) -> dict[bytes, str]:
        """The digest of each Git LFS file."""
        read = self._trees.objects.read
        texts = {
            path: read(entry.oid)
            for path, entry in self._special_entries(tree)
            if entry.mode != SUBMODULE
        }
        if not any(b"filter=lfs" in text for text in texts.values()):
            return {}
        attributes = AttributeRules(lambda path: texts.get(path, b""))
        return {
            path: digest
            for path, entry in self._trees.files(b"", Entry(FOLDER, tree))
            if entry.mode in (FILE, PROGRAM)
            and attributes.of(path).get(b"filter") == b"lfs"
            and (digest := digest_in(read(entry.oid)))
        }


_patterns = lru_cache(maxsize=64)(Patterns)
