"""Bringing the user's newer commits into an environment. `client.git.sync` merges the trees."""

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git.sync import default_refs, merge_user_commit
from hutch.client.git.transfer import send_commit, send_history
from hutch.core.records import Step
from hutch.core.scratch import require_repository
from hutch.core.text import path_text
from hutch.errors import Conflict, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.fetching import fetch_branch, fetch_tips
from hutch.sdk.origin import share_refs
from hutch.sdk.updates import install_if_due
from hutch.wire.messages.git import Sync

_ATTEMPTS = 5


def sync(
    env: EnvironmentConnection, ref: str | None, explanation: str, *, rebase: bool
) -> list[Step]:
    require_repository(env.project.id, "syncing")
    check_type("ref", ref, str | None)
    repository = env.project.repository
    if ref is not None and repository.resolve(ref) is None:
        raise NotFound(
            f"{ref!r} is not a commit in this repository",
            hint="Give a branch, a tag or a commit's id.",
        )
    refs = [ref] if ref else default_refs(repository, env.id, env.inspect().base)
    share_refs(env)
    steps = []
    for each in refs:
        if step := _sync_ref(env, each, explanation, rebase):
            steps.append(step)
            if step.details["conflicts"]:
                return steps
    installed = install_if_due(env, kept=f"{env.id} is synced", retry="Syncing")
    if steps and installed:
        steps[-1].notes.append(f"`install` ran again, as step {installed[0].step}.")
    for step in installed:
        step.details["conflicts"] = []  # Callers look this up in every step that they get.
    return steps or installed


def _sync_ref(env: EnvironmentConnection, ref: str, explanation: str, rebase: bool) -> Step | None:
    """None if the environment has the ref's commits already."""
    repository = env.project.repository
    for _ in range(_ATTEMPTS):
        branch = fetch_branch(env, ref)
        if branch.head is None or branch.head == branch.merge_base:
            return None
        result = merge_user_commit(branch, ref)
        merged = repository.internal_commit(result.tree, branch.tip, branch.head, *result.versions)
        send_history(repository, env.worker, branch.head)
        send_commit(repository, env.worker, merged, known=[branch.tip], user_commit=branch.head)
        request = env.request(
            Sync,
            ref=path_text(ref),
            ours=branch.tip,
            theirs=branch.head,
            merged=merged,
            conflicts=[path_text(path) for path in result.conflicts],
            stages=result.stages,
            is_branch=repository.resolve(f"refs/heads/{ref}") == branch.head,
            rebase=rebase,
            explanation=explanation,
        )
        # The worker answers None if the branch has moved since it was fetched.
        if step := env.call(request):
            fetch_tips(env)
            return step
    raise Conflict(
        f"{env.id} kept changing while it was being synced",
        hint=f"Run `hutch pause {env.id}`, sync, and then `hutch resume {env.id}`.",
    )
