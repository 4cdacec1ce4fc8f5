"""An environment's changes as content, for review or for an editor to write itself."""

from collections.abc import Collection, Iterable
from functools import cached_property

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import loose_diff, merge, plain_work
from hutch.client.git.hunks import stored_contents
from hutch.client.git.merge import MergeResult as MergeResult
from hutch.client.git.rebase import merged_with_head
from hutch.client.git.taken import with_taken_hunks
from hutch.client.git.trees import (
    LINK_MODE,
    SUBMODULE_MODE,
    Entry,
    differences,
    entries_at,
    merge_trees,
    tree_of,
    with_entries,
    without_changes_to,
)
from hutch.client.git.working_tree import branch_name, require_branch
from hutch.core.checks import Check, select_checks
from hutch.core.comments import Comment, Side
from hutch.core.diffs import Edit, edits_between
from hutch.core.file_views import is_binary
from hutch.core.hunks import Hunk
from hutch.core.left_out import left_out_notes_by_step
from hutch.core.patterns import Patterns
from hutch.core.records import Step
from hutch.core.scratch import require_repository
from hutch.core.text import path_from_text, path_text
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.diffs import ChangedFile as ChangedFile
from hutch.sdk.diffs import Diff
from hutch.sdk.diffs import Paths as Paths
from hutch.sdk.fetching import fetch_branch, own_commits, require_resolved
from hutch.sdk.hunk_selection import HunkSelector
from hutch.sharing import secrets
from hutch.wire.messages.git import ListLeftOut


class Changes(Diff):
    """What the user has not merged or applied yet, as a snapshot: what is shown is merged.

    Paths are relative to the repository's root. Where a method takes several, each is a file,
    a folder or a glob.
    """

    def __init__(self, env: EnvironmentConnection, step: int | None = None) -> None:
        self.env_id = self._subject = env.id
        self._env = env
        self._step = step
        self._branch = fetch_branch(env, step=step)
        super().__init__(env.project.repository, self._pending_trees)
        self.root = self._repository.root
        self.commit = self._branch.tip
        self._selector = HunkSelector(self._branch, lambda: self._changed, self.hunks)

    def __repr__(self) -> str:
        return f"<Changes of {self.env_id}>"

    def to(self, other: "Changes") -> Diff:
        """The difference from this environment's files to another's."""
        if not isinstance(other, Changes):
            raise InvalidInput(f"`other` is the result of `changes()`, not {type(other).__name__}")
        old = self._branch.tree
        new = other._visible(old, self._visible(old, other._branch.tree))
        return Diff(self._repository, lambda: (old, new))

    def edits(self, path: str) -> list[Edit] | None:
        """Replacements that turn the old file into the new, in order. Each search has one match.

        None if only the whole file will do: it is new, deleted, empty, a link or not text.
        """
        path, (old, new) = self._changed_file(path)
        if not (old and new) or {old.mode, new.mode} & {LINK_MODE, SUBMODULE_MODE}:
            return None
        try:
            before, after = (self._contents(path, entry).decode() for entry in (old, new))
        except UnicodeDecodeError:
            return None
        return edits_between(before, after) if before and "\0" not in before + after else None

    def apply(
        self,
        paths: Paths | None = None,
        *,
        hunks: Iterable[Hunk | str] | None = None,
        hooks: bool = False,
        allow_secrets: bool = False,
        into: str | None = None,
    ) -> MergeResult:
        """Write the changes to the user's files and stage them, without a commit.

        With `hunks`, or their ids, only those are taken, and all of each file in `paths`.
        `into` is as for `merge`.
        """
        require_repository(self._env.project.id, "applying")
        check_type("into", into, str | None)
        chosen = None if paths is None else self._select(paths)
        parts = {}
        if hunks is not None:
            parts = self._selector.parts(hunks, except_in=chosen or ())
            chosen = {*(chosen or ()), *parts}
        require_resolved(self._env, self._branch, allow_markers=False, applying=True)
        if not allow_secrets:
            self._require_no_secrets(chosen)
        title, notes = self._env.inspect().title, self._left_out_notes()
        result = merge.apply(self._branch, chosen, parts, title=title, hooks=hooks, into=into)
        return replace(result, notes=[*result.notes, *notes])

    def comment(self, comments: Iterable[Comment], message: str = "") -> Step:
        """Send comments on this snapshot's lines as one message. It is delivered like `say`."""
        from hutch.sdk.comments import send

        return send(self._env, comments, message, self.commit, self._shown)

    def blame(self, path: str) -> list[int | None]:
        """For each line of a file, the step that wrote it. None means one of the user's commits."""
        from hutch.records.why import steps_by_line

        return steps_by_line(self._env, self._branch, self._entry(path, "new")[0])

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
        into: str | None = None,
    ) -> MergeResult:
        """Commit the changes on the user's branch: a merge commit, or with `squash` a plain one.

        With `rebase`, the agent's own commits follow the user's, and then what it left uncommitted.
        Work is also squashed if its history holds what must not enter the user's.
        Markers that a sync's conflict left raise `Conflict`, unless `allow_markers` is set.
        A file that holds a secret raises `Refused`, unless `allow_secrets` is set.
        With `check`, the merged files must pass the project's checks first: otherwise
        `ChecksFailed` or `ChecksNotRun` is raised, and nothing is merged.
        With `into`, `Conflict` is raised unless the user is on that branch, or for `HEAD` on none.
        """
        require_repository(self._env.project.id, "merging")
        check_type("message", message, str | None)
        if squash and rebase:
            raise InvalidInput("a merge cannot both squash and rebase", hint="Choose one of them.")
        check_type("into", into, str | None)
        require_branch(self._repository, into)
        into = into or branch_name(self._repository)  # The user may switch while the checks run.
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
            into=into,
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

    def _is_indivisible(self, path: str) -> bool:
        """A filtered file's old lines are as git stores them, and its new ones are not."""
        return bool(self._branch.filters.filtered([path]))

    def _shown(self, given: str, side: Side) -> tuple[str, bytes]:
        """Any file of the snapshot, changed or not, with the lines that its hunks show."""
        path, entry = self._entry(given, side)
        contents = stored_contents(self._repository, entry)
        if is_binary(contents):
            raise InvalidInput(
                f"{path_text(path)} is binary, so it has no lines",
                hint=f"`hutch say {self.env_id} TEXT` sends a message about the whole file.",
            )
        return path_text(path), contents

    def _entry(self, given: str, side: Side) -> tuple[str, Entry]:
        wanted, tree = self._relative(given), self._trees()[side == "new"]
        if not wanted.startswith(("/", "../")) and "\0" not in wanted:
            names = [wanted, path_from_text(wanted)]
            for path, entry in entries_at(self._repository, tree, names).items():
                if entry:
                    return path, entry
        if wanted in self._changed:
            raise self._no_side_error(wanted, side)
        raise NotFound(
            f"there is no file {path_text(wanted)} on the branch of {self.env_id}",
            hint=f"`hutch diff {self.env_id} --stat` lists the changed files.",
        )

    def _no_change_error(self, path: str) -> NotFound:
        return NotFound(
            f"{self.env_id} has no change to {path_text(path)}",
            hint=f"`hutch diff {self.env_id} --stat` lists the changed files.",
        )

    def _contents(self, path: str, entry: Entry) -> bytes:
        if entry.mode in (LINK_MODE, SUBMODULE_MODE) or self._branch.filters.clean({path: entry}):
            return super()._contents(path, entry)
        return self._repository.run("cat-file", "--filters", f"--path={path}", entry.oid).stdout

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


def interdiff(earlier: Changes, later: Changes) -> Diff:
    """What was done between two snapshots of an environment, without what syncs brought in.

    Where a sync had a conflict, the old side has git's markers, so that the resolution shows.
    """
    repository, old, new = later._repository, earlier._branch, later._branch
    base, synced = (each.against(None).start for each in (old, new))
    start = merge_trees(repository, base, old.tree, synced).tree
    return Diff(repository, lambda: (start, later._visible(start, new.tree)))
