"""Deleting an environment, and what the user's repository holds of it."""

from contextlib import suppress
from typing import NamedTuple

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import archive, branches, transfer
from hutch.client.git.refs import applied_ref, branch_ref, proposed_refs, update_refs
from hutch.core.left_out import paths_by_reason
from hutch.core.scratch import is_scratch, needs_owner
from hutch.core.summaries import short_list
from hutch.core.text import one_line
from hutch.errors import Damaged, Disconnected, NotFound, UnmergedWork
from hutch.sdk.fetching import fetch_branch, fetch_tips
from hutch.wire.connection import Call
from hutch.wire.messages.environments import Delete, ListLeftovers
from hutch.wire.messages.git import ListPrivateWork

_MOST_NAMED = 10


class Losses(NamedTuple):
    """What deleting an environment would lose. Each text can follow "it has"."""

    step: int
    """The last step that was looked at."""
    under_way: list[str]
    work: list[str]

    @property
    def text(self) -> str:
        """Empty if nothing would be lost."""
        return "; ".join(one_line(each, 1000) for each in (*self.under_way, *self.work))


def losses_of(env: EnvironmentConnection) -> Losses:
    # Asked first, so that `Delete` notices any step that the later questions could have missed.
    leftovers = env.call(env.request(ListLeftovers))
    under_way = [f"a step under way ({command})" for command in leftovers.running]
    under_way += ["a detached run at work"] * leftovers.has_run
    pending = "changed files" if is_scratch(env.project.id) else "work that is not merged"
    work = [pending] * _is_pending(env)
    inside = [each.text for each in env.call(env.request(ListPrivateWork))]
    nested = [f"the nested repository {folder}/" for folder in leftovers.repositories]
    work += [short_list(names, _MOST_NAMED) for names in (inside, nested) if names]
    work += [f"files left out of git: {each}" for each in paths_by_reason(leftovers.left_out)]
    return Losses(leftovers.step, under_way, work)


def has_unmerged_work(env: EnvironmentConnection) -> bool:
    return bool(losses_of(env).work)


def _is_pending(env: EnvironmentConnection) -> bool:
    repository, branch = env.project.repository, fetch_branch(env)
    if branch.tip == branch.base.start:
        return False
    return not (
        branches.is_on_users_branch(repository, env.id, branch.tip) or branch.is_fully_applied()
    )


def delete(env: EnvironmentConnection, *, force: bool) -> None:
    losses = None if force else losses_of(env)
    if losses and losses.text:
        stop = f"`hutch stop {env.id}` ends what is under way. " * bool(losses.under_way)
        keep = "Merge or copy out what you need. " * bool(losses.work)
        raise UnmergedWork(
            f"{env.id} was not deleted, since it has {losses.text}",
            hint="Get what you need with `copy_out`. `delete(force=True)` gives it up."
            if is_scratch(env.project.id)
            else f"{stop}{keep}`hutch delete {env.id} --force` gives it up.",
        )
    delete_checked(env, losses.step if losses else None)


def delete_checked(env: EnvironmentConnection, checked_step: int | None) -> None:
    """Raises `UnmergedWork` if there is new work since `checked_step`. None deletes anyway."""
    if not env.project.has_checkout or _was_never_fetched(env):
        _delete_on_worker(env, checked_step)
        env.save_secret_sources(None)
        return
    repository = env.project.repository
    refs = repository.refs(branch_ref(env.id), applied_ref(env.id), proposed_refs(env.id))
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
    _delete_on_worker(env, checked_step)
    transfer.delete_refs(repository, env.id)
    if proposed := [ref for ref in refs if ref.startswith(f"{proposed_refs(env.id)}/")]:
        update_refs(repository, dict.fromkeys(proposed))
    for name in branches.delete_tracking_branches(repository, env.id, tip) if tip else ():
        env.project.progress(f"The branch {name} stays: it is in use or has commits of yours.")
    env.save_secret_sources(None)


def _was_never_fetched(env: EnvironmentConnection) -> bool:
    """Known only of a scratch project without a name, whose refs nobody else writes or packs."""
    folder = env.project.repository.common_folder
    return needs_owner(env.project.id) and not (folder / branch_ref(env.id)).exists()


def _delete_on_worker(env: EnvironmentConnection, checked_step: int | None) -> None:
    request = env.request(Delete, checked_step=checked_step)
    try:
        env.exchange(request, Call.result, repeatable=lambda: False)
    except Disconnected:
        # The first call may have finished before the connection was lost.
        with suppress(NotFound):
            env.call(request)
