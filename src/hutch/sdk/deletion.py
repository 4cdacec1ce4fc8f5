"""Deleting an environment, and what the user's repository holds of it."""

from contextlib import suppress

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import archive, branches, transfer
from hutch.client.git.refs import applied_ref, branch_ref
from hutch.core.records import LeftOutReason
from hutch.errors import Damaged, Disconnected, NotFound, UnmergedWork
from hutch.sdk.fetching import fetch_branch, fetch_tips
from hutch.wire.connection import Call
from hutch.wire.messages.environments import Delete
from hutch.wire.messages.git import ListLeftOut


def has_unmerged_work(env: EnvironmentConnection) -> bool:
    repository, branch = env.project.repository, fetch_branch(env)
    if (repository.root / ".gitmodules").exists() and any(
        each.reason == LeftOutReason.IN_SUBMODULE
        for left_out in env.call(env.request(ListLeftOut)).values()
        for each in left_out
    ):
        return True
    if branch.tip == branch.base.start:
        return False
    return not (
        branches.is_on_users_branch(repository, env.id, branch.tip) or branch.is_fully_applied()
    )


def delete(env: EnvironmentConnection, *, force: bool) -> None:
    if not force and has_unmerged_work(env):
        raise UnmergedWork(
            f"environment {env.id} has work that is not merged",
            hint="Merge it first, or delete it with --force.",
        )
    repository = env.project.repository
    refs = repository.refs(branch_ref(env.id), applied_ref(env.id))
    tip = refs.get(branch_ref(env.id))
    was_merged = applied_ref(env.id) in refs or (
        tip
        and tip != env.inspect().base.start
        and branches.is_on_users_branch(repository, env.id, tip)
    )
    if was_merged:
        # A damaged environment must still be deletable.
        with suppress(Damaged):
            archive.archive_records(repository, env.id, fetch_tips(env))
    _delete_on_worker(env)
    transfer.delete_refs(repository, env.id)
    for name in branches.delete_tracking_branches(repository, env.id, tip) if tip else ():
        env.project.progress(f"The branch {name} stays: it is in use or has commits of yours.")
    env.save_secret_sources(None)


def _delete_on_worker(env: EnvironmentConnection) -> None:
    request = env.request(Delete)
    try:
        env.exchange(request, Call.result, repeatable=lambda: False)
    except Disconnected:
        # The first call may have finished before the connection was lost.
        with suppress(NotFound):
            env.call(request)
