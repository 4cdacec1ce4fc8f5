"""An environment's changes as content, for review or for an editor to write itself."""

import os
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import commit as committing
from hutch.client.git import conflict_markers
from hutch.client.git import merge as taking
from hutch.client.git.merge import Taken
from hutch.client.git.trees import Difference, differences, edited, tree_of, without_changes_to
from hutch.client.git.work import Work
from hutch.core.diffs import Edit, coloured, edits_between
from hutch.core.patterns import Patterns
from hutch.core.records import ChangeKind
from hutch.core.text import one_line, path_text
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.work import fetch_work
from hutch.wire.messages.git import ListLeftOut

Paths = Iterable[str | os.PathLike[str]]

_LINK, _PROGRAM, _SUBMODULE = "120000", "100755", "160000"


class ChangedFile(Struct, frozen=True):
    path: str
    change: ChangeKind
    is_executable: bool
    is_link: bool
    """If so, the contents are the link's target."""
    changed_by_user: bool
    """The user's file is not the one that was changed, so writing over it would lose an edit."""


class Changes:
    """What the user has not taken yet, fixed when it was asked for: what is shown is what is taken.

    Paths are relative to the repository's root. Where several are taken, each is a file, a folder
    or a glob.
    """

    def __init__(self, env: EnvironmentConnection, step: int | None = None) -> None:
        self.env = env
        self.env_id = env.id
        self._env = env
        self._work = fetch_work(env, step=step)
        self._repository = env.project.repository
        self.root = self._repository.root

    def __repr__(self) -> str:
        return f"<Changes of {self.env_id}>"

    @cached_property
    def files(self) -> list[ChangedFile]:
        work = self._work
        users = differences(self._repository, work.taken, work.users_files) if self._changed else {}
        return [
            ChangedFile(
                path_text(path),
                each.kind,
                is_executable=each.new is not None and each.new.mode == _PROGRAM,
                is_link=each.new is not None and each.new.mode == _LINK,
                changed_by_user=path in users and users[path].new != each.new,
            )
            for path, each in self._changed.items()
        ]

    def files_in(self, paths: Paths | None) -> list[ChangedFile]:
        """The entries of `files` that some paths choose."""
        if paths is None:
            return self.files
        chosen = set(map(path_text, self._chosen(paths)))
        return [file for file in self.files if file.path in chosen]

    def diff(self, paths: Paths | None = None, *, stat: bool = False, color: bool = False) -> str:
        """A unified diff. With `color` it is safe for a terminal; without, it is git's own."""
        options = ("--stat=100", "--summary") if stat else ("--patch",)
        text = self._compare(paths, "--find-renames", *options).decode(errors="replace")
        return coloured(text) if color else text

    def patch(self, paths: Paths | None = None, *, binary: bool = True) -> bytes:
        """The exact bytes for `git apply`."""
        return self._compare(paths, "--find-renames", "--binary" if binary else "--patch")

    def read(self, path: str) -> bytes:
        """A changed file, whole, as a checkout would write it."""
        path, changed = self._one(path)
        if changed.new is None:
            raise NotFound(f"{self.env_id} deletes {path_text(path)}, so it has no contents")
        return self._contents(path, *changed.new)

    def edits(self, path: str) -> list[Edit] | None:
        """Replacements that turn the old file into the new, in order. Each search has one match.

        None if only the whole file will do: it is new, deleted, empty, a link or not text.
        """
        path, (old, new) = self._one(path)
        if not (old and new) or {old.mode, new.mode} & {_LINK, _SUBMODULE}:
            return None
        try:
            before, after = (self._contents(path, *entry).decode() for entry in (old, new))
        except UnicodeDecodeError:
            return None
        return edits_between(before, after) if before and "\0" not in before + after else None

    def apply(self, paths: Paths | None = None, *, hooks: bool = False) -> Taken:
        """Write the changes to the user's files and stage them, without a commit."""
        chosen = None if paths is None else self._chosen(paths)
        with self._repository.locked("checkout"):
            taken = taking.apply(self._now(), chosen, self._squash_message(), hooks=hooks)
        marked = conflict_markers.newly_marked(self._repository, self._work.start, self._work.tree)
        return self._annotated(taken, marked)

    def merge(
        self,
        *,
        squash: bool = False,
        message: str | None = None,
        hooks: bool = False,
        allow_markers: bool = False,
    ) -> Taken:
        """Commit the changes on the user's branch: a merge commit, or with `squash` a plain one.

        Work that started from uncommitted changes is always squashed, which leaves those out.
        Markers that a sync's conflict left raise `Conflict`, unless `allow_markers` is set.
        """
        check_type("message", message, str | None)
        with self._repository.locked("checkout"):
            work = self._now()
            since = work.taken_in(tree_of(self._repository, work.head))
            marked = conflict_markers.newly_marked(self._repository, since, work.tree)
            if not allow_markers:
                conflict_markers.require_resolved(self.env_id, marked, self._env.steps())
            if squash := squash or work.holds_uncommitted:
                message = message or self._squash_message()
            title = one_line(self._env.inspect().title)
            message = message or f"Merge environment {self.env_id}\n\n{title}".strip()
            return self._annotated(taking.merge(work, message, squash=squash, hooks=hooks), marked)

    @cached_property
    def _changed(self) -> dict[str, Difference]:
        return differences(self._repository, self._work.taken, self._shown)

    @cached_property
    def _shown(self) -> str:
        """The branch also holds the user's own commits, and those may change hidden files."""
        work = self._work
        if self._env.caller.is_person:
            return work.tree
        hidden = Patterns(self._env.inspect().config.files.hidden)
        return without_changes_to(self._repository, work.taken, work.tree, hidden)

    def _now(self) -> Work:
        """The same work, against the checkout as it is by now."""
        work = self._work
        return Work(work.repository, work.env, work.base, work.tip, work.repository.resolve("HEAD"))

    def _compare(self, paths: Paths | None, *options: str) -> bytes:
        old, new = self._work.taken, self._shown
        if paths is not None:
            chosen = {p: self._changed[p].new for p in self._chosen(paths) & self._changed.keys()}
            new = edited(self._repository, old, chosen)
        command = (
            "-c",
            "core.quotePath=false",
            "diff-tree",
            "-r",
            "--no-ext-diff",
            "--no-textconv",
        )
        return self._repository.run(*command, *options, old, new, "--").stdout

    def _chosen(self, paths: Paths) -> set[str]:
        touched, chosen = self._work.touched(), set()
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
                raise self._unchanged(wanted)
            chosen |= found
        return chosen

    def _one(self, given: str) -> tuple[str, Difference]:
        wanted = self._relative(given)
        if wanted in self._changed:
            return wanted, self._changed[wanted]
        for path, changed in self._changed.items():
            if path_text(path) == wanted:
                return path, changed
        raise self._unchanged(wanted)

    def _relative(self, path: str | os.PathLike[str]) -> str:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(f"a path is text, not {type(path).__name__}")
        return posixpath.normpath(os.fspath(path).removeprefix(f"{self._repository.root}/"))

    def _unchanged(self, path: str) -> NotFound:
        return NotFound(
            f"{self.env_id} has no change to {path_text(path)}",
            hint=f"`hutch diff {self.env_id} --stat` lists the changed files.",
        )

    def _contents(self, path: str, mode: str, oid: str) -> bytes:
        if mode == _SUBMODULE:
            return f"Subproject commit {oid}\n".encode()
        how = ("blob",) if mode == _LINK else ("--filters", f"--path={path}")
        return self._repository.run("cat-file", *how, oid).stdout

    def _squash_message(self) -> str:
        work = self._work
        known = [f"^{commit}" for commit in (work.base.start, work.shared) if commit]
        listing = ("rev-list", "--reverse", "--first-parent", "--no-merges", "--no-commit-header")
        subjects = self._repository.git(*listing, "--format=%s", work.tip, *known, "--")
        return committing.squash_message(work.env, self._env.inspect().title, subjects.split("\n"))

    def _annotated(self, taken: Taken, marked: list[str]) -> Taken:
        notes = [*taken.notes, *self._env.call(self._env.request(ListLeftOut))]
        written = {each.path for each in taken.files}
        if marked := [path for path in marked if path_text(path) in written]:
            notes.append(f"Conflict markers came along in {taking.named(marked)}")
        return replace(taken, notes=notes)
