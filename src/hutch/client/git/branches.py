"""The local branches that `checkout` makes."""

import os
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.refs import REMOTE, branch_ref
from hutch.client.git.repository import Repository
from hutch.core.text import counted
from hutch.errors import AlreadyExists, Conflict, InvalidInput


class Branch(NamedTuple):
    name: str
    commit: str
    is_checked_out: bool


def tracking_branches(repository: Repository, env: str) -> list[Branch]:
    """The branches whose upstream is the environment's."""
    fields = "--format=%(upstream)%00%(refname:lstrip=2)%00%(objectname)%00%(worktreepath)"
    rows = (
        line.split("\0")
        for line in repository.git("for-each-ref", fields, "refs/heads").split("\n")
    )
    return [Branch(row[1], row[2], bool(row[3])) for row in rows if row[0] == branch_ref(env)]


def check_out(repository: Repository, env: str, tip: str, name: str | None, *, hooks: bool) -> str:
    """Switch to a branch that tracks the environment's, and fast-forward it to `tip`."""
    with repository.locked("checkout"):
        return _switch(repository, env, tip, name, hooks)


def check_out_in_worktree(
    repository: Repository, env: str, tip: str, name: str | None, folder: Path, *, hooks: bool
) -> str:
    """The same in a linked worktree, which is added unless the folder is one already."""
    folder = folder.expanduser().resolve()
    with repository.locked("checkout"):
        known = Repository.discover(folder) if (folder / ".git").exists() else None
        if known and known.common_folder == repository.common_folder:
            return _switch(known, env, tip, name, hooks)
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise AlreadyExists(
                f"{folder} is neither an empty folder nor a worktree of this repository",
                hint="Name a new folder.",
            )
        name = _name_for(repository, env, name, folder)
        start = repository.resolve(f"refs/heads/{name}") or tip
        repository.run("worktree", "add", "--quiet", "--detach", "--", str(folder), start)
        return _switch(Repository.discover(folder), env, tip, name, hooks)


def _name_for(repository: Repository, env: str, name: str | None, worktree: Path) -> str:
    """The branch to check out there, if it can be."""
    if name is None:
        known = [branch.name for branch in tracking_branches(repository, env)]
        name = known[0] if len(known) == 1 else f"{REMOTE}-{env}"
    ref = f"refs/heads/{name}"
    if name.startswith("-") or repository.run("check-ref-format", ref, check=False).returncode:
        raise InvalidInput(f"{name!r} cannot name a branch")
    listed = repository.git("for-each-ref", "--format=%(refname) %(worktreepath)", ref)
    if (other := listed.removeprefix(f"{ref} ")) not in ("", listed, str(worktree)):
        if not os.path.exists(other):
            hint = "That folder is gone: run `git worktree prune`, and try again."
        else:
            hint = "Give that folder as --worktree to update it, or name another --branch."
        raise AlreadyExists(f"the branch {name} is checked out in {other}", hint=hint)
    return name


def _switch(repository: Repository, env: str, tip: str, name: str | None, hooks: bool) -> str:
    name = _name_for(repository, env, name, repository.root)
    ref = f"refs/heads/{name}"
    switch = ("switch", "--quiet", "--no-guess", "--no-overwrite-ignore")
    if (commit := repository.resolve(ref)) is None:
        repository.run(*switch, "--no-track", "--create", name, tip, hooks=hooks)
        repository.run("config", f"branch.{name}.remote", REMOTE)
        repository.run("config", f"branch.{name}.merge", branch_ref(env))
        return name
    repository.run(*switch, name, hooks=hooks)
    ahead, behind = repository.git(
        "rev-list", "--left-right", "--count", f"{commit}...{tip}"
    ).split()
    if int(ahead) and int(behind):
        raise Conflict(
            f"switched to {name}, but it cannot move forward: it has"
            f" {counted(int(ahead), 'commit')} that {env} lacks, and lacks {behind} of {env}'s",
            hint=f"`hutch sync {env}` gives your commits to the environment; then check out again.",
        )
    if int(behind):
        options = ("--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
        repository.run("merge", *options, tip, hooks=hooks)
    return name


def _deletable(repository: Repository, env: str, tip: str) -> list[str]:
    """The tracking branches that are not checked out and hold no commit of the user's own."""
    return [
        branch.name
        for branch in tracking_branches(repository, env)
        if not branch.is_checked_out and repository.is_ancestor(branch.commit, tip)
        if not _was_committed_on(repository, branch.name)
    ]


def is_on_users_branch(repository: Repository, env: str, tip: str) -> bool:
    """Whether `tip` is on a local branch that would outlive the environment."""
    containing = repository.refs(f"--contains={tip}", "refs/heads")
    deletable = (
        {f"refs/heads/{name}" for name in _deletable(repository, env, tip)} if containing else ()
    )
    return any(ref not in deletable for ref in containing)


def delete_tracking_branches(repository: Repository, env: str, tip: str) -> list[str]:
    """Delete the branches that track a deleted environment. Returns those that have to stay."""
    deletable, remaining = _deletable(repository, env, tip), []
    for branch in tracking_branches(repository, env):
        if branch.name in deletable:
            repository.run("branch", "--quiet", "-D", branch.name)
        else:
            repository.run("branch", "--unset-upstream", branch.name)
            remaining.append(branch.name)
    return remaining


def _was_committed_on(repository: Repository, name: str) -> bool:
    """A sync copies the user's commits to the environment's branch, so only the reflog tells."""
    reflog = repository.git(
        "reflog",
        "show",
        "--no-show-signature",
        "--format=%gs",
        f"refs/heads/{name}",
        "--",
        check=False,
    )
    return any(
        entry.startswith(("commit", "cherry-pick", "revert")) for entry in reflog.split("\n")
    )
