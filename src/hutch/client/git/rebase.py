"""Putting an environment's work on top of the user's commit, as the agent's own commits.

Only objects are written here: no ref, index or file changes.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from hutch.client.git import gitlinks
from hutch.client.git.commit import write_commit
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.file_merges import Version
from hutch.client.git.refs import REMOTE
from hutch.client.git.trees import (
    Difference,
    MergedTree,
    changes_in,
    differences,
    entries_at,
    merge_commits,
    merge_trees,
    path_list,
    resolve_as_ours,
    tree_of,
    with_entries,
)
from hutch.errors import Conflict

_AUTHORSHIP = "%an%x00%ae%x00%ad"


class _Pick(NamedTuple):
    author: dict[str, str]
    message: str
    changes: dict[str, Difference]


def merged_with_head(branch: FetchedBranch) -> MergedTree:
    """The pending work, after the user's clean filters, merged into `head`."""
    branch.filters.require_clean(branch.own_files)
    repository, head = branch.repository, tree_of(branch.repository, branch.head)
    merged = merge_trees(repository, branch.head_base, head, branch.stored_tree)
    pending = differences(repository, branch.head_base, branch.stored_tree)
    gitlinks.require_known(branch, pending)
    return merged


def own_tree(branch: FetchedBranch) -> str:
    """The same, where a conflict cannot be left to the user."""
    tree, conflicts = merged_with_head(branch)
    if conflicts and branch.includes_uncommitted:
        raise Conflict(
            f"{branch.env} builds on your uncommitted changes to {path_list(conflicts)}",
            hint=f"Commit those, and run `hutch sync {branch.env}`.",
        )
    if conflicts:
        raise Conflict(
            f"{branch.env} conflicts with your commits in {path_list(conflicts)}",
            hint=f"Nothing was changed. Run `hutch sync {branch.env} --rebase`, resolve the"
            " conflicts in the environment, and try again.",
        )
    return tree


def replay(branch: FetchedBranch, commits: Sequence[str], message: str) -> str | None:
    """The last of a line of new commits on `head`, or `head` if there is nothing to add.

    The agent's commits, given oldest first, keep their authors and messages. A commit with
    `message` follows if they leave something out, so the result always has `own_tree`.
    """
    repository, final = branch.repository, own_tree(branch)
    tip, tree = branch.head, tree_of(repository, branch.head)
    if final == tree:
        return tip
    _require_nothing_carried(branch)
    picks = _pending_picks(branch, commits)
    last_use = {path: number for number, pick in enumerate(picks) for path in pick.changes}
    held: dict[str, Version] = {}
    for number, pick in enumerate(picks):
        gitlinks.require_known(branch, pick.changes)
        old = {path: held.pop(path, each.old) for path, each in pick.changes.items()}
        new = {path: each.new for path, each in pick.changes.items()}
        # On the start, which has the files under their old names, git can follow renames.
        base = with_entries(repository, branch.start, old)
        merged = merge_trees(repository, base, tree, with_entries(repository, base, new))
        # The work as a whole does not conflict, so the agent resolved this at a later time.
        held |= {p: old[p] for p in merged.conflicts if last_use.get(p, number) > number}
        resolved = entries_at(repository, final, set(merged.conflicts) - held.keys())
        picked = with_entries(repository, resolve_as_ours(repository, merged, tree), resolved)
        if picked != tree or held.keys() & new.keys():
            tip = write_commit(repository, picked, [tip] if tip else [], pick.message, pick.author)
            tree = picked
    if tree != final:
        tip = write_commit(repository, final, [tip] if tip else [], message)
    return tip


def _require_nothing_carried(branch: FetchedBranch) -> None:
    """Others' commits are not among the agent's, so they would be folded into the last one."""
    repository, env, head = branch.repository, branch.env, branch.head
    for commit in reversed(branch.carried):
        if commit not in branch.unreviewed:
            raise Conflict(
                f"{env} builds on {commit[:10]}, a commit of yours that this branch lacks",
                hint=f"Nothing was changed. Run `git merge {commit[:10]}` on this branch first,"
                f" or a plain `hutch merge {env}`, which brings your commits as they are.",
            )
        if head and merge_commits(repository, head, commit) == (tree_of(repository, head), []):
            continue  # It was squashed or rebased onto this branch.
        other = branch.base.ref.rpartition(f"{REMOTE}/")[2]
        is_named = commit == branch.base.commit and other != branch.base.ref
        work = f"the work of {other}" if is_named else f"the work in {commit[:10]}"
        first = f"Run `hutch merge {other}`" if is_named else "Merge that"
        raise Conflict(
            f"{env} builds on {work}, which this branch lacks",
            hint=f"Nothing was changed. {first} first, or run a plain `hutch merge {env}`,"
            " which squashes both into one commit.",
        )


def _pending_picks(branch: FetchedBranch, commits: Sequence[str]) -> list[_Pick]:
    """The commits' changes as git stores them, less those that the user has already."""
    picks = [_read(branch, commit) for commit in commits]
    taken = differences(branch.repository, branch.start, branch.head_base)
    pending = differences(branch.repository, branch.head_base, branch.stored_tree)
    # The same author, time and message mean the same commit, unless its change was undone since.
    had = _authorships(branch)
    picks = [
        pick
        for pick in picks
        if (*pick.author.values(), pick.message.strip()) not in had
        or any(p in pending and pending[p].old == each.old for p, each in pick.changes.items())
    ]
    for path, (_, version) in taken.items():
        touching = [pick.changes for pick in picks if path in pick.changes]
        had_until = max(
            (n + 1 for n, c in enumerate(touching) if c[path].new == version), default=0
        )
        for changes in touching[:had_until] if path in pending else touching:
            del changes[path]
    return [pick for pick in picks if pick.changes]


def _read(branch: FetchedBranch, commit: str) -> _Pick:
    repository, filters = branch.repository, branch.filters
    name, email, date, message = _describe(branch, "--no-walk", commit)[0]
    author = {"GIT_AUTHOR_NAME": name or "unknown", "GIT_AUTHOR_EMAIL": email}
    if re.fullmatch(r"\d+ [+-]\d{4}", date):
        author["GIT_AUTHOR_DATE"] = f"@{date}"
    changes = dict(changes_in(repository, [commit]))
    old, new = ({path: each[side] for path, each in changes.items()} for side in range(2))
    filters.require_clean(new)
    old, new = old | filters.clean(old), new | filters.clean(new)
    return _Pick(author, message, {path: Difference(old[path], new[path]) for path in changes})


def _authorships(branch: FetchedBranch) -> set[tuple[str, ...]]:
    """What a cherry-pick or a rebase keeps, for each commit that the user made since."""
    rows = _describe(branch, branch.head, f"^{branch.base.commit}") if branch.head else []
    return {(name, email, f"@{date}", message.strip()) for name, email, date, message in rows}


def _describe(branch: FetchedBranch, *revisions: str) -> list[list[str]]:
    options = ("--no-commit-header", "--date=raw", f"--format={_AUTHORSHIP}%x00%B%x00")
    text = os.fsdecode(branch.repository.run("rev-list", *options, *revisions, "--").stdout)
    fields = text.split("\0")[:-1]
    return [[fields[n].lstrip("\n"), *fields[n + 1 : n + 4]] for n in range(0, len(fields) - 3, 4)]
