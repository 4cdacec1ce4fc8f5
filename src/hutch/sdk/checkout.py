"""Putting an environment's work on a local branch."""

import os
from pathlib import Path

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import intermediate_files
from hutch.client.git.autorun import autorun_between
from hutch.client.git.branches import check_out, check_out_in_worktree
from hutch.client.git.trees import path_list
from hutch.core.scratch import require_repository
from hutch.errors import InvalidInput, Refused
from hutch.sdk.arguments import check_type
from hutch.sdk.fetching import fetch_branch


def checkout(
    env: EnvironmentConnection,
    name: str | None,
    worktree: str | os.PathLike[str] | None,
    hooks: bool,
) -> str:
    require_repository(env.project.id, "checking out")
    check_type("branch", name, str | None)
    if not isinstance(worktree, str | os.PathLike | None) or worktree == "":
        raise InvalidInput(f"a worktree is the path of a folder, not {worktree!r}")
    repository, branch = env.project.repository, fetch_branch(env)
    if encrypted := branch.filters.encrypted(branch.filtered_paths):
        raise Refused(
            f"the steps of {env.id} hold {path_list(encrypted)} unencrypted,"
            " so they must not become a branch of yours",
            hint="`hutch merge` and `hutch apply` run your filter.",
        )
    if branch.filtered_paths:
        paths = path_list(branch.filtered_paths)
        env.project.progress(f"The branch's commits hold {paths} without your clean filter.")
    if unseen := intermediate_files.in_steps(branch):
        env.project.progress(f"The branch's commits hold {intermediate_files.described(unseen)}")
    for note in autorun_between(repository, branch.start, branch.tree).notes:
        env.project.progress(note)
    if worktree is None:
        return check_out(repository, env.id, branch.tip, name, hooks=hooks)
    return check_out_in_worktree(repository, env.id, branch.tip, name, Path(worktree), hooks=hooks)
