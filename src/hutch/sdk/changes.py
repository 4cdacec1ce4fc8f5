"""An environment's changes as content, for review or for an editor to write itself."""

from collections.abc import Collection
from functools import cached_property

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import loose_diff, merge, plain_work
from hutch.client.git.merge import MergeResult as MergeResult
from hutch.client.git.rebase import merged_with_head
from hutch.client.git.taken import with_taken_hunks
from hutch.client.git.trees import (
    LINK_MODE,
    SUBMODULE_MODE,
    Difference,
    Entry,
    differences,
    tree_of,
    with_entries,
    without_changes_to,
)
from hutch.core.checks import Check, select_checks
from hutch.core.diffs import Edit, edits_between
from hutch.core.left_out import left_out_notes_by_step
from hutch.core.patterns import Patterns
from hutch.core.scratch import require_repository
from hutch.core.text import path_text
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.diffs import ChangedFile as ChangedFile
from hutch.sdk.diffs import Diff
from hutch.sdk.diffs import Paths as Paths
from hutch.sdk.fetching import fetch_branch, own_commits, require_resolved
from hutch.sharing import secrets
from hutch.wire.messages.git import ListLeftOut


class Changes(Diff):
    """What the user has not merged or applied yet, as a snapshot: what is shown is merged.

    Paths are relative to the repository's root. Where a method takes several, each is a file,
    a folder or a glob.
    """

    def __init__(self, env: EnvironmentConnection, step: int | None = None) -> None:
        self.env_id = env.id
        self._env = env
        self._step = step
        self._branch = fetch_branch(env, step=step)
        super().__init__(env.project.repository, self._pending_trees)
        self.root = self._repository.root

    def __repr__(self) -> str:
        return f"<Changes of {self.env_id}>"

    def to(self, other: "Changes") -> Diff:
        """The difference from this environment's files to another's."""
        if not isinstance(other, Changes):
            raise InvalidInput(f"`other` is the result of `changes()`, not {type(other).__name__}")
        old = self._branch.tree
        new = other._visible(old, self._visible(old, other._branch.tree))
        return Diff(self._repository, lambda: (old, new))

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

    def apply(
        self, paths: Paths | None = None, *, hooks: bool = False, allow_secrets: bool = False
    ) -> MergeResult:
        """Write the changes to the user's files and stage them, without a commit."""
        require_repository(self._env.project.id, "applying")
        chosen = None if paths is None else self._select(paths)
        require_resolved(self._env, self._branch, allow_markers=False, applying=True)
        if not allow_secrets:
            self._require_no_secrets(chosen)
        title, notes = self._env.inspect().title, self._left_out_notes()
        result = merge.apply(self._branch, chosen, title=title, hooks=hooks)
        return replace(result, notes=[*result.notes, *notes])

    def merge(
        self,
        *,
        squash: bool = False,
        rebase: bool = False,
        check: bool = False,
        message: str | None = None,
        hooks: bool = False,
        allow_markers: bool = False,
        allow_secrets: bool = False,
    ) -> MergeResult:
        """Commit the changes on the user's branch: a merge commit, or with `squash` a plain one.

        With `rebase`, the agent's own commits follow the user's, and then what it left uncommitted.
        Work is also squashed if its history holds what must not enter the user's.
        Markers that a sync's conflict left raise `Conflict`, unless `allow_markers` is set.
        A file that holds a secret raises `Refused`, unless `allow_secrets` is set.
        With `check`, the merged files must pass the project's checks first: otherwise
        `ChecksFailed` or `ChecksNotRun` is raised, and nothing is merged.
        """
        require_repository(self._env.project.id, "merging")
        check_type("message", message, str | None)
        if squash and rebase:
            raise InvalidInput("a merge cannot both squash and rebase", hint="Choose one of them.")
        try:
            require_resolved(self._env, self._branch, allow_markers=allow_markers)
            in_steps = "" if allow_secrets else self._require_no_secrets(None)
            commits = own_commits(self._env, self._branch, allow_secrets) if rebase else None
            tree, checks = self._checked_tree(allow_markers) if check else (None, [])
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{self.env_id} was not merged, and your checkout is as it was.")
            raise
        notes = self._left_out_notes()
        details = self._env.inspect()
        if checks and self._step is None and details.commit != self._branch.tip:
            notes.append(f"{self.env_id} has newer work, which was neither checked nor merged.")
        result = merge.merge(
            self._branch,
            title=details.title,
            steps=self._env.steps(),
            message=message,
            squash=squash,
            commits=commits,
            hooks=hooks,
            allow_markers=allow_markers,
            secrets_in_steps=in_steps,
            checked=tree,
        )
        return replace(result, notes=[*result.notes, *notes], checks=checks)

    def _checked_tree(self, allow_markers: bool) -> tuple[str, list[Check]]:
        """The tree that a merge would land now. Raises unless it passes, or holds nothing new."""
        from hutch.sdk.checks import check, configured_checks, require_passed

        checks = select_checks(configured_checks(self._env))
        branch = self._branch.against(self._repository.resolve("HEAD"))
        tree, conflicts = merged_with_head(branch)
        if not conflicts and tree == tree_of(self._repository, branch.head):
            return tree, []
        results = check(self._env, checks, branch=branch, allow_markers=allow_markers)
        require_passed(self.env_id, results)
        self._branch = branch
        return tree, results

    def _whole_work(self) -> Diff:
        """All that the environment did, including what the user has taken."""
        branch = self._branch.against(None)
        old = branch.start
        return Diff(self._repository, lambda: (old, self._visible(old, branch.tree)))

    @cached_property
    def _line(self) -> plain_work.Line | None:
        tip, base, head = self._branch.tip, self._branch.base, self._branch.head
        return plain_work.read_lines(self._repository, {tip: base}, head).get(tip) if head else None

    @cached_property
    def _plain(self) -> tuple[str, str] | None:
        return self._line and plain_work.pending_between(self._repository, self._line)

    def _diff_tree(self, paths: Paths | None, *options: str) -> bytes:
        # Once the trees are known they stay, so that every view shows the same changes.
        is_open = paths is None and "_plain" not in vars(self) and self._env.caller.is_person
        if is_open and "--summary" not in options:  # A summary would name folders too.
            text = loose_diff.untaken_patch(self._branch, *options)
            if text is not None:
                self._plain = self._branch.base.commit, self._branch.tip
                return text
        if is_open and (line := self._line):
            text = plain_work.untaken_diff(self._repository, line, *options)
            if text is not None:
                self._plain = line.origin, line.tip
                return text
        return super()._diff_tree(paths, *options)

    def _pending_trees(self) -> tuple[str, str]:
        """Files that are pending are shown as they were written, before any clean filter."""
        if self._plain:
            return self._plain[0], self._visible(*self._plain)
        branch, old = self._branch, self._branch.working_base
        old = with_taken_hunks(self._repository, old, branch.working_tree, branch.stored_tree)
        cleaned = differences(self._repository, branch.tree, branch.stored_tree)
        pending = differences(self._repository, old, branch.stored_tree) if cleaned else {}
        written = {path: each.old for path, each in cleaned.items() if path in pending}
        return old, self._visible(old, with_entries(self._repository, branch.stored_tree, written))

    def _visible(self, old: str, new: str) -> str:
        """An agent must not see the user's changes to hidden files."""
        if self._env.caller.is_person:
            return new
        hidden = Patterns(self._env.inspect().config.files.hidden)
        return without_changes_to(self._repository, old, new, hidden)

    def _user_edits(self) -> Collection[str]:
        if self._plain:
            return ()
        edits = differences(self._repository, self._trees()[0], self._branch.working_tree)
        return {p for p, each in self._changed.items() if p in edits and edits[p].new != each.new}

    def _selectable(self) -> Collection[str]:
        return self._branch.touched_paths()

    def _changed_file(self, given: str) -> tuple[str, Difference]:
        wanted = self._relative(given)
        if wanted in self._changed:
            return wanted, self._changed[wanted]
        for path, changed in self._changed.items():
            if path_text(path) == wanted:
                return path, changed
        raise self._no_change_error(wanted)

    def _no_change_error(self, path: str) -> NotFound:
        return NotFound(
            f"{self.env_id} has no change to {path_text(path)}",
            hint=f"`hutch diff {self.env_id} --stat` lists the changed files.",
        )

    def _contents(self, path: str, mode: str, oid: str) -> bytes:
        if mode == SUBMODULE_MODE:
            return f"Subproject commit {oid}\n".encode()
        is_as_written = mode == LINK_MODE or self._branch.filters.clean({path: Entry(mode, oid)})
        how = ("blob",) if is_as_written else ("--filters", f"--path={path}")
        return self._repository.run("cat-file", *how, oid).stdout

    def _require_no_secrets(self, paths: Collection[str] | None) -> str:
        """Returns a description of those that the branch holds elsewhere than in these paths."""
        if held := secrets.held_secrets(self._env, self._branch.tip, leaving=False):
            pending = differences(self._repository, self._branch.head_base, self._branch.tree)
            secrets.require_none_in(self.env_id, held, pending if paths is None else paths)
        return secrets.described(held) if held else ""

    def _left_out_notes(self) -> list[str]:
        """Asked before the hand-over, so that nothing can fail once it is done."""
        left_out = self._env.call(self._env.request(ListLeftOut))
        return list(left_out_notes_by_step(left_out))
