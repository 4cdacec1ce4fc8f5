"""Running the user's clean filters, such as git-crypt's, on files that come from an environment.

No filter but Git LFS runs inside, so a file that was written there is not yet as git stores it.
"""

import posixpath
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from hutch.client.git.command import git_error
from hutch.client.git.file_merges import Version
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import nul_terminated, temporary_index
from hutch.client.git.trees import Entry, differences, entries_at, path_list, tree_of
from hutch.client.git.working_files import add_to_index
from hutch.errors import Error

_ENCRYPTING = re.compile("crypt|sops|strongbox|secret|vault", re.IGNORECASE)
"""Git passes over a filter that is not set up. For one with such a name, that would be a leak."""
_NO_FILTER = ("unspecified", "unset", "set", "lfs")
_HEADER_SIZE = 16


class CleanFilters:
    """The filters for the changes that lead from the tree `start` to the tree `tree`."""

    def __init__(self, repository: Repository, start: str, tree: str) -> None:
        self._repository, self._start, self._tree = repository, start, tree
        self._names: dict[str, str | None] = {}
        self._cleaned: dict[tuple[str, Entry], Entry] = {}
        self._failures: dict[tuple[str, Version], str] = {}

    def filtered(self, paths: Collection[str]) -> list[str]:
        """Those that have a filter, by the user's attributes or by the environment's."""
        if unknown := [path for path in paths if path not in self._names]:
            self._names |= (
                dict.fromkeys(unknown) | self._new_filters(unknown) | self._check(unknown)
            )
        return [path for path in paths if self._names[path]]

    def encrypted(self, paths: Collection[str]) -> list[str]:
        """Those whose filter encrypts, to judge by its name."""
        return [p for p in self.filtered(paths) if _ENCRYPTING.search(self._names[p] or "")]

    def clean(self, files: Mapping[str, Version]) -> dict[str, Version]:
        """The files that a filter changes, as git stores them. Failures are left out."""
        changed: dict[str, Version] = {}
        for path in self.filtered(files):
            if (entry := files[path]) and entry.mode.startswith("100"):
                if (path, entry) not in self._cleaned:
                    self._cleaned[path, entry] = self._clean(path, entry)
                if self._cleaned[path, entry] != entry:
                    changed[path] = self._cleaned[path, entry]
        return changed

    def require_clean(self, files: Mapping[str, Version]) -> None:
        self.clean(files)
        if failed := {
            p: self._failures[p, e] for p, e in files.items() if (p, e) in self._failures
        }:
            raise Error(
                f"{path_list(failed)} cannot be taken: {failed[min(failed)]}",
                hint="Nothing was changed. Set up the filter (for git-crypt, `git-crypt unlock`)"
                " or undo the change in the environment. `hutch apply` can take the other paths.",
            )

    def _clean(self, path: str, entry: Entry) -> Entry:
        name = self._names[path]
        if (name, entry.oid) in self._stored:
            return entry
        contents = self._repository.run("cat-file", "blob", entry.oid).stdout
        try:
            if not self._is_set_up(name):
                raise Error(f"the filter {name} is not set up in this repository")
            if self._is_edit_of_stored_form(path, contents):
                raise Error(f"it was edited in the form in which the filter {name} stores it")
            return Entry(entry.mode, self._run(path, contents))
        except Error as error:
            self._failures[path, entry] = error.message
            return entry

    def _run(self, path: str, contents: bytes) -> str:
        name = self._names[path]
        with temporary_index(self._repository) as index:
            # The last resort among attributes, for a rule that only the environment has so far.
            attributes = Path(index["GIT_INDEX_FILE"]).with_name("attributes")
            attributes.write_text(f"* filter={name}\n")
            settings = (f"core.attributesFile={attributes}", f"filter.{name}.required=true")
            options = (part for each in (*settings, "core.safecrlf=false") for part in ("-c", each))
            command = ("hash-object", "-w", "--stdin", f"--path={path}")
            done = self._repository.run(*options, *command, input=contents, check=False)
        if done.returncode:
            raise git_error(done.stderr)
        return done.stdout.decode().strip()

    def _is_edit_of_stored_form(self, path: str, contents: bytes) -> bool:
        """Such as a line that was appended to encrypted data. Cleaning it would encrypt twice."""
        if not (old := entries_at(self._repository, self._start, [path])[path]):
            return False
        stored = self._repository.run("cat-file", "blob", old.oid, check=False).stdout
        is_alike = stored and contents.startswith(stored[:_HEADER_SIZE])
        return bool(is_alike and self._run(path, stored) != old.oid)

    @cached_property
    def _stored(self) -> set[tuple[str | None, str]]:
        """The filters' output so far. A copy of such a file must not be cleaned again."""
        files = differences(self._repository, tree_of(self._repository, None), self._start)
        names = self._check(files)
        return {(name, new.oid) for path, name in names.items() if (new := files[path].new)}

    def _new_filters(self, paths: Collection[str]) -> dict[str, str]:
        changed = differences(self._repository, self._start, self._tree)
        rules = {p: e.new for p, e in changed.items() if posixpath.basename(p) == ".gitattributes"}
        if not rules:
            return {}
        with temporary_index(self._repository) as index:
            add_to_index(self._repository, index, rules)
            return self._check(paths, "--cached", variables=index)

    def _check(
        self, paths: Collection[str], *options: str, variables: Mapping[str, str] = {}
    ) -> dict[str, str]:
        command = ("check-attr", *options, "-z", "--stdin", "filter")
        fields = self._repository.fields(*command, input=nul_terminated(paths), variables=variables)
        return {
            path: name
            for path, name in zip(fields[::3], fields[2::3], strict=True)
            if name not in _NO_FILTER and (self._is_set_up(name) or _ENCRYPTING.search(name))
        }

    def _is_set_up(self, name: str | None) -> bool:
        return any(self._commands.get(f"filter.{name}.{key}") for key in ("clean", "process"))

    @cached_property
    def _commands(self) -> dict[str, str]:
        """Read afresh: a filter that was set up a moment ago must not be missed."""
        listed = self._repository.fields("config", "-z", "--get-regexp", "^filter[.]", check=False)
        return {key: value for key, _, value in (each.partition("\n") for each in listed)}
