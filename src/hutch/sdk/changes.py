"""An environment's changes as content, for review or for an editor to write itself."""

import os
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import merge
from hutch.client.git.merge import MergeResult as MergeResult
from hutch.client.git.trees import (
    EXECUTABLE_MODE,
    LINK_MODE,
    SUBMODULE_MODE,
    Difference,
    differences,
    with_entries,
    without_changes_to,
)
from hutch.core.diffs import Edit, coloured, edits_between
from hutch.core.left_out import left_out_notes_by_step
from hutch.core.patterns import Patterns
from hutch.core.records import ChangeKind
from hutch.core.text import path_text
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.fetching import fetch_branch
from hutch.wire.messages.git import ListLeftOut

Paths = Iterable[str | os.PathLike[str]]


class ChangedFile(Struct, frozen=True):
    path: str
    change: ChangeKind
    is_executable: bool
    is_link: bool
    """If so, the contents are the link's target."""
    changed_by_user: bool
    """The user's file is not the one that was changed, so writing over it would lose an edit."""


class Changes:
    """What the user has not merged or applied yet, as a snapshot: what is shown is merged.

    Paths are relative to the repository's root. Where a method takes several, each is a file,
    a folder or a glob.
    """

    def __init__(self, env: EnvironmentConnection, step: int | None = None) -> None:
        self.env_id = env.id
        self._env = env
        self._branch = fetch_branch(env, step=step)
        self._repository = env.project.repository
        self.root = self._repository.root

    def __repr__(self) -> str:
        return f"<Changes of {self.env_id}>"

    @cached_property
    def files(self) -> list[ChangedFile]:
        branch = self._branch
        user_edits = (
            differences(self._repository, branch.working_base, branch.working_tree)
            if self._changed
            else {}
        )
        return [
            ChangedFile(
                path_text(path),
                each.kind,
                is_executable=each.new is not None and each.new.mode == EXECUTABLE_MODE,
                is_link=each.new is not None and each.new.mode == LINK_MODE,
                changed_by_user=path in user_edits and user_edits[path].new != each.new,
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
        text = self._diff_tree(paths, "--find-renames", *options).decode(errors="replace")
        return coloured(text) if color else text

    def patch(self, paths: Paths | None = None, *, binary: bool = True) -> bytes:
        """The exact bytes for `git apply`."""
        return self._diff_tree(paths, "--find-renames", "--binary" if binary else "--patch")

    def read(self, path: str) -> bytes:
        """A changed file, whole, as a checkout would write it."""
        path, changed = self._changed_file(path)
        if changed.new is None:
            raise NotFound(f"{self.env_id} deletes {path_text(path)}, so it has no contents")
        return self._contents(path, *changed.new)

    def edits(self, path: str) -> list[Edit] | None:
        """Replacements that turn the old file into the new, in order. Each search has one match.

        None if only the whole file will do: it is new, deleted, empty, a link or not text.
        """
        path, (old, new) = self._changed_file(path)
        if not (old and new) or {old.mode, new.mode} & {LINK_MODE, SUBMODULE_MODE}:
            return None
        try:
            before, after = (self._contents(path, *entry).decode() for entry in (old, new))
        except UnicodeDecodeError:
            return None
        return edits_between(before, after) if before and "\0" not in before + after else None

    def apply(self, paths: Paths | None = None, *, hooks: bool = False) -> MergeResult:
        """Write the changes to the user's files and stage them, without a commit."""
        chosen = None if paths is None else self._select(paths)
        title = self._env.inspect().title
        return self._noting_left_out(merge.apply(self._branch, chosen, title=title, hooks=hooks))

    def merge(
        self,
        *,
        squash: bool = False,
        message: str | None = None,
        hooks: bool = False,
        allow_markers: bool = False,
    ) -> MergeResult:
        """Commit the changes on the user's branch: a merge commit, or with `squash` a plain one.

        Work that started from uncommitted changes is always squashed, which leaves those out.
        Markers that a sync's conflict left raise `Conflict`, unless `allow_markers` is set.
        """
        check_type("message", message, str | None)
        result = merge.merge(
            self._branch,
            title=self._env.inspect().title,
            steps=self._env.steps(),
            message=message,
            squash=squash,
            hooks=hooks,
            allow_markers=allow_markers,
        )
        return self._noting_left_out(result)

    @cached_property
    def _changed(self) -> dict[str, Difference]:
        return differences(self._repository, self._branch.working_base, self._visible_tree)

    @cached_property
    def _visible_tree(self) -> str:
        """The branch's tree. An agent must not see the user's synced changes to hidden files."""
        branch = self._branch
        if self._env.caller.is_person:
            return branch.tree
        hidden = Patterns(self._env.inspect().config.files.hidden)
        return without_changes_to(self._repository, branch.working_base, branch.tree, hidden)

    def _diff_tree(self, paths: Paths | None, *options: str) -> bytes:
        old, new = self._branch.working_base, self._visible_tree
        if paths is not None:
            chosen = {p: self._changed[p].new for p in self._select(paths) & self._changed.keys()}
            new = with_entries(self._repository, old, chosen)
        command = (
            "-c",
            "core.quotePath=false",
            "diff-tree",
            "-r",
            "--no-ext-diff",
            "--no-textconv",
        )
        return self._repository.run(*command, *options, old, new, "--").stdout

    def _select(self, paths: Paths) -> set[str]:
        touched, chosen = self._branch.touched_paths(), set()
        for given in (
            paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
        ):
            wanted = self._relative(given)
            found = {
                path
                for path in touched
                if wanted in (".", path, path_text(path)) or path.startswith(f"{wanted}/")
            } or {path for path in touched if fnmatchcase(path, wanted)}
            if not found:
                raise self._no_change_error(wanted)
            chosen |= found
        return chosen

    def _changed_file(self, given: str) -> tuple[str, Difference]:
        wanted = self._relative(given)
        if wanted in self._changed:
            return wanted, self._changed[wanted]
        for path, changed in self._changed.items():
            if path_text(path) == wanted:
                return path, changed
        raise self._no_change_error(wanted)

    def _relative(self, path: str | os.PathLike[str]) -> str:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(f"a path is text, not {type(path).__name__}")
        return posixpath.normpath(os.fspath(path).removeprefix(f"{self._repository.root}/"))

    def _no_change_error(self, path: str) -> NotFound:
        return NotFound(
            f"{self.env_id} has no change to {path_text(path)}",
            hint=f"`hutch diff {self.env_id} --stat` lists the changed files.",
        )

    def _contents(self, path: str, mode: str, oid: str) -> bytes:
        if mode == SUBMODULE_MODE:
            return f"Subproject commit {oid}\n".encode()
        how = ("blob",) if mode == LINK_MODE else ("--filters", f"--path={path}")
        return self._repository.run("cat-file", *how, oid).stdout

    def _noting_left_out(self, result: MergeResult) -> MergeResult:
        left_out = self._env.call(self._env.request(ListLeftOut))
        notes = [*result.notes, *left_out_notes_by_step(left_out)]
        return replace(result, notes=notes)
