"""Deciding how an environment's branch is merged or applied, and whether it may be.

The result is worked out in memory first, for the commit, the index and the files. So the user's
uncommitted edits stay where they are, staged or not, and if they are in the way nothing changes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from msgspec import Struct

from hutch.client.git import conflict_markers, gitlinks, intermediate_files, rebase, receipts
from hutch.client.git.autorun import autorun_between
from hutch.client.git.command import git_error
from hutch.client.git.commit import (
    advance_head,
    prepare_message,
    run_commit_hooks,
    run_post_merge_hook,
    squash_message,
    write_commit,
)
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.file_merges import Version
from hutch.client.git.refs import branch_ref, update_refs
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    MergedTree,
    differences,
    merge_trees,
    path_list,
    resolve_as_ours,
    with_entries,
)
from hutch.client.git.working_files import add_to_index
from hutch.client.git.working_tree import (
    Checkout,
    changing_checkout,
    check_untracked,
    require_branch,
)
from hutch.core.checks import Check
from hutch.core.records import FileChange, Step
from hutch.core.text import one_line, path_text
from hutch.errors import Conflict


class MergeResult(Struct, frozen=True):
    """What a merge or an apply did. With no files and no commit, there was nothing new."""

    files: list[FileChange] = []
    commit: str | None = None
    notes: list[str] = []
    """What the user should know, such as changes in the environment that git does not hold."""
    autorun: list[str] = []
    """Those of the files that run by themselves, such as hooks and agents' settings."""
    checks: list[Check] = []
    """The checks that the merged files passed, if the merge was to run them."""


class Part(NamedTuple):
    """Some hunks of a file: the change from `old` to `new`, where all would lead to `whole`."""

    old: Version
    new: Version
    whole: Version


def merge(
    branch: FetchedBranch,
    *,
    title: str,
    steps: Iterable[Step],
    message: str | None,
    squash: bool,
    commits: Sequence[str] | None,
    hooks: bool,
    allow_markers: bool,
    secrets_in_steps: str = "",
    checked: str | None = None,
    into: str | None = None,
) -> MergeResult:
    """Commit the branch's changes on the user's current branch, as `commits` if they are given.

    `secrets_in_steps` describes any that only the branch's history holds. With `checked`, only
    that tree may be committed, and with `into`, only on that branch.
    """
    repository = branch.repository
    with changing_checkout(repository) as checkout:
        require_branch(repository, into)
        # A clean filter that encrypts may not give the checked files a second time.
        if not (checked and branch.head == checkout.commit):
            branch = branch.against(checkout.commit)
        result = rebase.merged_with_head(branch)
        if checked and result != (checked, []):
            raise Conflict(
                f"your branch changed while {branch.env} was checked",
                hint="Nothing was merged. Run the merge again, to check the new result.",
            )
        marked = conflict_markers.newly_marked(repository, branch.head_base, branch.stored_tree)
        if not allow_markers:
            conflict_markers.require_resolved(branch.env, marked, steps)
        # A true merge would also commit all that the branch's history holds.
        reason = (
            None if squash or commits is not None else _reason_to_squash(branch, secrets_in_steps)
        )
        if squash := bool(squash or reason or commits is not None or branch.includes_uncommitted):
            message = message or _squash_message(branch, title)
        message = message or f"Merge environment {branch.env}\n\n{one_line(title)}".strip()
        if result == (checkout.head, []):
            return MergeResult()
        if result.conflicts and commits is None:
            _stop_at_conflict(branch, checkout, result, message, squash=squash, hooks=hooks)
        line = None if commits is None else rebase.replay(branch, commits, message)
        options = {"squash": squash, "hooks": hooks, "is_checked": bool(checked)}
        commit = _commit(branch, checkout, result.tree, message, line, **options)
    if hooks:
        run_post_merge_hook(repository, squash=squash)
    files = _file_changes(repository, checkout.head, result.tree)
    autorun = autorun_between(repository, checkout.head, result.tree)
    notes = [*filter(None, [reason]), *_marker_notes(files, marked), *autorun.notes]
    if line:
        notes += intermediate_files.notes_on_commits(repository, branch.head, line)
    return MergeResult(files, commit, notes, autorun.paths)


def apply(
    branch: FetchedBranch,
    paths: Collection[str] | None,
    parts: Mapping[str, Part] = {},
    *,
    title: str,
    hooks: bool,
    into: str | None = None,
) -> MergeResult:
    """Write and stage the branch's changes to `paths`, or all of them, without a commit.

    Of those paths that are in `parts`, only the part is taken.
    """
    repository = branch.repository
    with changing_checkout(repository) as checkout:
        require_branch(repository, into)
        branch = branch.against(checkout.commit)
        base, wanted = branch.working_base, branch.stored_tree
        base = with_entries(repository, base, {path: part.old for path, part in parts.items()})
        wanted = with_entries(repository, wanted, {path: part.new for path, part in parts.items()})
        partial = [
            (new, whole) for _, new, whole in parts.values() if new and whole and new != whole
        ]
        changed = differences(repository, base, wanted)
        if paths is not None:
            changed = {path: changed[path] for path in paths if path in changed}
            wanted = with_entries(repository, base, {p: each.new for p, each in changed.items()})
        branch.filters.require_clean({p: e for p, e in branch.own_files.items() if p in changed})
        gitlinks.require_known(branch, changed)
        index = merge_trees(repository, base, checkout.staged, wanted)
        old_files = checkout.files(
            {*changed, *differences(repository, checkout.staged, index.tree)}
        )
        files = merge_trees(repository, base, old_files, wanted)
        if files.conflicts and index.conflicts:
            message = _squash_message(branch, title)
            _pick_into_conflict(branch, checkout, base, wanted, index, message, partial=partial)
        if files.conflicts:
            raise _overlap_error(branch, files.conflicts)
        staged = resolve_as_ours(repository, index, checkout.staged)
        check_untracked(repository, branch.env, old_files, files.tree)
        checkout.update(staged, old_files, files.tree)
        with checkout.finishing():
            _write_receipt(branch, base, wanted, partial)
    if (staged, files.tree) == (checkout.staged, old_files):
        return MergeResult()
    if branch.head:
        receipts.note_staged(repository, branch.head, base, wanted)
    if hooks:
        run_post_merge_hook(repository, squash=True)
    applied = _file_changes(repository, base, wanted)
    notes = _marker_notes(applied, conflict_markers.newly_marked(repository, base, wanted))
    if index.conflicts:
        unstaged = path_list(index.conflicts)
        notes.insert(0, f"Not staged, since they build on uncommitted edits of yours: {unstaged}")
    autorun = autorun_between(repository, base, wanted)
    return MergeResult(applied, None, [*notes, *autorun.notes], autorun.paths)


def _reason_to_squash(branch: FetchedBranch, secrets: str) -> str | None:
    if branch.dropped:
        return (
            f"The work was squashed, since {branch.env} builds on {branch.dropped[0][:10]},"
            " which is no longer on your branch."
        )
    if commits := branch.unreviewed:
        return (
            f"The work was squashed, together with {commits[0][:10]}, which it builds on"
            " and which is on none of your branches."
        )
    if paths := branch.filtered_paths:
        return f"The work was squashed, since its steps hold unfiltered {path_list(paths)}"
    if paths := intermediate_files.in_steps(branch):
        return f"The work was squashed, since its steps hold {intermediate_files.described(paths)}"
    return f"The work was squashed, since its steps hold {secrets}" if secrets else None


def _write_receipt(
    branch: FetchedBranch, base: str, wanted: str, partial: Sequence[receipts.Partial]
) -> None:
    receipt = receipts.receipt(branch.repository, branch.env, branch.tip, wanted, base, partial)
    update_refs(branch.repository, receipt)


def _commit(
    branch: FetchedBranch,
    checkout: Checkout,
    tree: str,
    message: str,
    line: str | None,
    *,
    squash: bool,
    hooks: bool,
    is_checked: bool,
) -> str:
    """Bring the checkout to `tree`, and its branch to a new commit or to the end of `line`."""
    repository = branch.repository
    old_files = checkout.files(differences(repository, checkout.head, tree))
    index, files = (
        merge_trees(repository, branch.with_applied_hunks(checkout.head, ours), ours, tree)
        for ours in (checkout.staged, old_files)
    )
    if conflicts := {*index.conflicts, *files.conflicts}:
        checkout.require_not_skipped(conflicts)
        raise _overlap_error(branch, conflicts)
    check_untracked(repository, branch.env, old_files, files.tree)
    parents = [each for each in (branch.head, None if squash else branch.tip) if each]
    # Commit before any file changes, in case signing fails, unless hooks must see the files.
    commit = line or (None if hooks else write_commit(repository, tree, parents, message))
    checkout.update(index.tree, old_files, files.tree)
    if commit is None:
        committed, message = run_commit_hooks(repository, tree, message, squash=squash)
        restaged = differences(repository, tree, committed)
        if restaged and is_checked:
            raise Conflict(
                f"a hook changed {path_list(restaged)} after the checks had passed",
                hint="Nothing was merged. Make that change in the environment, or drop --hooks.",
            )
        add_to_index(repository, checkout.index, {p: each.new for p, each in restaged.items()})
        commit = write_commit(repository, committed, parents, message)
    receipt = receipts.receipt(repository, branch.env, branch.tip, branch.stored_tree)
    with checkout.finishing():
        advance_head(repository, branch.head, commit, f"hutch merge {branch.env}", receipt)
    return commit


def _stop_at_conflict(
    branch: FetchedBranch,
    checkout: Checkout,
    result: MergedTree,
    message: str,
    *,
    squash: bool,
    hooks: bool,
) -> NoReturn:
    """Let `git merge` run into the conflict, so that the user resolves it as they would any."""
    repository = branch.repository
    if squash or branch.head_base != branch.start:  # Git would find another base.
        base, wanted = branch.head_base, branch.stored_tree
        _pick_into_conflict(branch, checkout, base, wanted, result, message, merging=not squash)
    check_untracked(repository, branch.env, checkout.staged, result.tree)
    hint = "Resolve them and run `git commit`, or give up with `git merge --abort`."
    options = [
        "--no-ff",
        "--no-commit",
        "--no-squash",
        "--allow-unrelated-histories",
        "--no-autostash",
    ]
    if _overlapping_edits(repository, checkout, result) or checkout.staged != checkout.head:
        options.append("--autostash")
        hint += " Either brings back your uncommitted edits, which git has stashed until then."
    # Merge by name, so that the conflict markers show the name and not a hash.
    is_current = repository.resolve(branch_ref(branch.env)) == branch.tip
    theirs = branch_ref(branch.env).removeprefix("refs/remotes/") if is_current else branch.tip
    checkout.backup.save(_written_by(repository, checkout, result))
    checkout.refresh()
    with checkout.finishing():
        command = ("merge", *options, "-m", message, theirs)
        done = repository.run(*command, hooks=hooks, check=False, variables=checkout.index)
        if not (repository.git_folder / "MERGE_HEAD").exists():
            raise git_error(done.stderr)
    prepare_message(repository, message)
    raise _conflict_error(
        branch, result, hint, *autorun_between(repository, checkout.head, result.tree).notes
    )


def _pick_into_conflict(
    branch: FetchedBranch,
    checkout: Checkout,
    base: str,
    wanted: str,
    result: MergedTree,
    message: str,
    *,
    merging: bool = False,
    partial: Sequence[receipts.Partial] = (),
) -> NoReturn:
    """The same by way of `git cherry-pick`, which can be given any base."""
    repository = branch.repository
    if edits := _overlapping_edits(repository, checkout, result):
        raise _overlap_error(branch, edits)
    if checkout.staged != checkout.head:
        # Giving up on the conflict would throw them away too.
        hint = "Nothing was changed. Commit or unstage your staged edits, then try again."
        raise _conflict_error(branch, result, hint)
    check_untracked(repository, branch.env, checkout.staged, result.tree)
    change = repository.internal_commit(wanted, repository.internal_commit(base), message=message)
    checkout.backup.save(_written_by(repository, checkout, result))
    checkout.refresh()
    with checkout.finishing():
        _write_receipt(branch, base, wanted, partial)
        command = ("cherry-pick", "--no-commit", change)
        done = repository.run(*command, check=False, variables=checkout.index)
        if done.returncode > 1:
            raise git_error(done.stderr)
    prepare_message(repository, message)
    if merging:
        (repository.git_folder / "MERGE_HEAD").write_text(f"{branch.tip}\n")
    elif branch.head:
        receipts.note_staged(repository, branch.head, base, wanted)
    hint = "Resolve them, `git add` them and commit, or give up with `git reset --merge`."
    raise _conflict_error(
        branch, result, hint, *autorun_between(repository, checkout.head, result.tree).notes
    )


def _written_by(repository: Repository, checkout: Checkout, result: MergedTree) -> set[str]:
    return {*differences(repository, checkout.staged, result.tree), *result.conflicts} - {"."}


def _overlapping_edits(repository: Repository, checkout: Checkout, result: MergedTree) -> set[str]:
    """The files with uncommitted edits that a merge would write to."""
    written = _written_by(repository, checkout, result)
    unstaged = differences(repository, checkout.staged, checkout.files(written))
    checkout.require_not_skipped(unstaged)
    return written & {*differences(repository, checkout.head, checkout.staged), *unstaged}


def _conflict_error(branch: FetchedBranch, result: MergedTree, *hints: str) -> Conflict:
    return Conflict(
        f"{branch.env} conflicts with your commits in {path_list(result.conflicts)}",
        hint="\n".join(hints),
    )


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
    if branch.filtered_paths:
        # A step's subject can be the command that wrote a file which is stored encrypted.
        return squash_message(branch.env, title, [])
    known = [f"^{commit}" for commit in (branch.base.start, branch.merge_base) if commit]
    listing = ("rev-list", "--reverse", "--first-parent", "--no-merges", "--no-commit-header")
    listed = branch.repository.git(*listing, "--format=%H %s", branch.tip, *known, "--")
    unsaid = intermediate_files.steps_with(branch, intermediate_files.in_steps(branch))
    rows = (line.partition(" ") for line in listed.split("\n"))
    return squash_message(branch.env, title, [text for step, _, text in rows if step not in unsaid])


def _marker_notes(files: list[FileChange], marked: list[str]) -> list[str]:
    written = {each.path for each in files}
    marked = [path for path in marked if path_text(path) in written]
    return [f"Conflict markers came along in {path_list(marked)}"] if marked else []
