"""Deciding how an environment's branch is merged or applied, and whether it may be.

The result is worked out in memory first, for the commit, the index and the files. So the user's
uncommitted edits stay where they are, staged or not, and if they are in the way nothing changes.
"""

from collections.abc import Collection, Iterable
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.git import conflict_markers
from hutch.client.git.command import git_error
from hutch.client.git.commit import (
    advance_head,
    run_commit_hooks,
    run_post_merge_hook,
    squash_message,
    write_commit,
)
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.refs import branch_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    MergedTree,
    differences,
    merge_trees,
    path_list,
    resolve_as_ours,
    tree_of,
    with_entries,
)
from hutch.client.git.working_tree import Checkout, check_untracked, read_checkout, update_checkout
from hutch.core.records import FileChange, Step
from hutch.core.text import one_line, path_text
from hutch.errors import Conflict


class MergeResult(Struct, frozen=True):
    """What a merge or an apply did. With no files and no commit, there was nothing new."""

    files: list[FileChange] = []
    commit: str | None = None
    notes: list[str] = []
    """What the user should know, such as changes in the environment that git does not hold."""


def merge(
    branch: FetchedBranch,
    *,
    title: str,
    steps: Iterable[Step],
    message: str | None,
    squash: bool,
    hooks: bool,
    allow_markers: bool,
) -> MergeResult:
    """Commit the branch's changes on the user's current branch."""
    repository = branch.repository
    with repository.locked("checkout"):
        branch = branch.against_head()
        base = branch.base_for(tree_of(repository, branch.head))
        marked = conflict_markers.newly_marked(repository, base, branch.tree)
        if not allow_markers:
            conflict_markers.require_resolved(branch.env, marked, steps)
        # A true merge would also commit the uncommitted work that the environment started from.
        if squash := squash or branch.includes_uncommitted:
            message = message or _squash_message(branch, title)
        message = message or f"Merge environment {branch.env}\n\n{one_line(title)}".strip()
        return _noting_markers(_merge(branch, message, squash=squash, hooks=hooks), marked)


def apply(
    branch: FetchedBranch, paths: Collection[str] | None, *, title: str, hooks: bool
) -> MergeResult:
    """Write and stage the branch's changes to `paths`, or all of them, without a commit."""
    repository = branch.repository
    with repository.locked("checkout"):
        result = _apply(branch.against_head(), paths, _squash_message(branch, title), hooks=hooks)
    return _noting_markers(
        result, conflict_markers.newly_marked(repository, branch.start, branch.tree)
    )


def _merge(branch: FetchedBranch, message: str, *, squash: bool, hooks: bool) -> MergeResult:
    repository = branch.repository
    with read_checkout(branch) as checkout:
        base = branch.base_for(checkout.head)
        result = merge_trees(repository, base, checkout.head, branch.tree)
        is_done = squash or branch.applied or branch.tip in (branch.merge_base, branch.base.start)
        if result == (checkout.head, []) and is_done:
            return MergeResult()
        if result.conflicts and squash:
            _stop_at_squash_conflict(branch, checkout, base, branch.tree, result, message)
        if result.conflicts:
            _stop_at_merge_conflict(branch, checkout, result, message, hooks)
        index, files = (
            merge_trees(repository, checkout.head, ours, result.tree)
            for ours in (checkout.staged, checkout.files)
        )
        if index.conflicts or files.conflicts:
            raise _overlap_error(branch, {*index.conflicts, *files.conflicts})
        check_untracked(branch, checkout.files, files.tree)
        parents = [each for each in (branch.head, None if squash else branch.tip) if each]
        # Commit before any file changes, in case signing fails, unless hooks must see the files.
        commit = None if hooks else write_commit(repository, result.tree, parents, message)
        update_checkout(repository, checkout, index.tree, files.tree)
        branch.record_applied(branch.tree, is_clean=True)
        if commit is None:
            tree, message = run_commit_hooks(
                repository, result.tree, parents, message, squash=squash
            )
            commit = write_commit(repository, tree, parents, message)
        advance_head(repository, branch.head, commit, f"hutch merge {branch.env}")
        if hooks:
            run_post_merge_hook(repository, squash=squash)
    return MergeResult(_file_changes(repository, checkout.head, result.tree), commit)


def _apply(
    branch: FetchedBranch, paths: Collection[str] | None, message: str, *, hooks: bool
) -> MergeResult:
    repository = branch.repository
    with read_checkout(branch) as checkout:
        base, wanted = branch.base_for(checkout.files), branch.tree
        if paths is not None:
            changed = differences(repository, base, wanted)
            wanted = with_entries(
                repository, base, {p: changed[p].new for p in paths if p in changed}
            )
        index, files = (
            merge_trees(repository, base, ours, wanted)
            for ours in (checkout.staged, checkout.files)
        )
        if files.conflicts and index.conflicts:
            _stop_at_squash_conflict(branch, checkout, base, wanted, index, message)
        if files.conflicts:
            raise _overlap_error(branch, files.conflicts)
        staged = resolve_as_ours(repository, index, checkout.staged)
        check_untracked(branch, checkout.files, files.tree)
        update_checkout(repository, checkout, staged, files.tree)
        branch.record_applied(wanted, is_clean=True)
        if (staged, files.tree) == (checkout.staged, checkout.files):
            return MergeResult()
        if hooks:
            run_post_merge_hook(repository, squash=True)
    note = (
        f"Not staged, since they build on uncommitted edits of yours: {path_list(index.conflicts)}"
    )
    return MergeResult(
        _file_changes(repository, base, wanted), notes=[note] if index.conflicts else []
    )


def _stop_at_merge_conflict(
    branch: FetchedBranch, checkout: Checkout, result: MergedTree, message: str, hooks: bool
) -> NoReturn:
    """Let `git merge` run into the conflict, so that the user resolves it as they would any."""
    repository = branch.repository
    check_untracked(branch, checkout.staged, result.tree)
    hint = "Resolve them and run `git commit`, or give up with `git merge --abort`."
    options = [
        "--no-ff",
        "--no-commit",
        "--no-squash",
        "--allow-unrelated-histories",
        "--no-autostash",
    ]
    if checkout.staged != checkout.head or _overlapping_edits(repository, checkout, result):
        options.append("--autostash")
        hint += " Either brings back your uncommitted edits, which git has stashed until then."
    # Merge by name, so that the conflict markers show the name and not a hash.
    is_current = repository.resolve(branch_ref(branch.env)) == branch.tip
    theirs = branch_ref(branch.env).removeprefix("refs/remotes/") if is_current else branch.tip
    done = repository.run("merge", *options, "-m", message, theirs, hooks=hooks, check=False)
    if not (repository.git_folder / "MERGE_HEAD").exists():
        raise git_error(done.stderr)
    raise Conflict(
        f"{branch.env} conflicts with your commits in {path_list(result.conflicts)}", hint=hint
    )


def _stop_at_squash_conflict(
    branch: FetchedBranch,
    checkout: Checkout,
    base: str,
    wanted: str,
    result: MergedTree,
    message: str,
) -> NoReturn:
    """The same for a squash or an apply, by way of `git cherry-pick`."""
    repository = branch.repository
    if edits := _overlapping_edits(repository, checkout, result):
        raise _overlap_error(branch, edits)
    if checkout.staged != checkout.head:
        # Giving up on the conflict would throw them away too.
        raise Conflict(
            f"{branch.env} conflicts with your commits in {path_list(result.conflicts)}",
            hint="Nothing was changed. Commit or unstage your staged edits, then try again.",
        )
    check_untracked(branch, checkout.staged, result.tree)
    change = repository.internal_commit(wanted, repository.internal_commit(base), message=message)
    done = repository.run("cherry-pick", "--no-commit", change, check=False)
    if done.returncode > 1:
        raise git_error(done.stderr)
    branch.record_applied(wanted, is_clean=False)
    raise Conflict(
        f"{branch.env} conflicts with your commits in {path_list(result.conflicts)}",
        hint="Resolve them, `git add` them and commit, or give up with `git reset --merge`.",
    )


def _overlapping_edits(repository: Repository, checkout: Checkout, result: MergedTree) -> set[str]:
    """The files with uncommitted edits that a merge would write to."""
    edits = {
        path
        for tree in (checkout.staged, checkout.files)
        for path in differences(repository, checkout.head, tree)
    }
    return edits & {*differences(repository, checkout.staged, result.tree), *result.conflicts}


def _overlap_error(branch: FetchedBranch, paths: Collection[str]) -> Conflict:
    hint = "Nothing was changed. Commit them or run `git stash -u`, then try again."
    if branch.includes_uncommitted:
        hint = f"Nothing was changed. Commit them first, or try `hutch apply {branch.env}`."
    return Conflict(
        f"your uncommitted edits overlap the work of {branch.env} in {path_list(paths)}", hint=hint
    )


def _file_changes(repository: Repository, old: str, new: str) -> list[FileChange]:
    changed = differences(repository, old, new)
    return [FileChange(path_text(path), each.kind) for path, each in changed.items()]


def _squash_message(branch: FetchedBranch, title: str) -> str:
    known = [f"^{commit}" for commit in (branch.base.start, branch.merge_base) if commit]
    listing = ("rev-list", "--reverse", "--first-parent", "--no-merges", "--no-commit-header")
    subjects = branch.repository.git(*listing, "--format=%s", branch.tip, *known, "--")
    return squash_message(branch.env, title, subjects.split("\n"))


def _noting_markers(result: MergeResult, marked: list[str]) -> MergeResult:
    written = {each.path for each in result.files}
    if not (marked := [path for path in marked if path_text(path) in written]):
        return result
    note = f"Conflict markers came along in {path_list(marked)}"
    return replace(result, notes=[*result.notes, note])
