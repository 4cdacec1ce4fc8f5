"""Keeping the remote `origin` inside an environment current with the user's repository."""

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git.command import GitFailed
from hutch.client.git.ref_stamps import is_shared, remember_shared, take_stamp
from hutch.core.scratch import is_scratch


def has_refs_to_share(env: EnvironmentConnection) -> bool:
    return env.project.has_checkout and not is_scratch(env.project.id)


def share_refs(env: EnvironmentConnection) -> None:
    """Call it before anything runs inside. Unless a ref has changed, it makes no call."""
    if not has_refs_to_share(env):
        return
    if is_shared(repository := env.project.repository, env.id):
        return
    from hutch.client.git.origin import update_origin
    from hutch.client.git.transfer import send_history
    from hutch.wire.messages.git import AdvanceOrigin, SharedBranches

    stamp = take_stamp(repository)
    details = env.inspect()
    base, config = details.base, details.config
    try:
        if not config.files.hidden:
            update_origin(repository, env.worker, SharedBranches(base.ref, config.git.refs), stamp)
        elif not base.dirty and (commit := repository.resolve(f"refs/heads/{base.ref}")):
            send_history(repository, env.worker, commit)
            env.call(env.request(AdvanceOrigin, commit=commit))
    except (GitFailed, OSError) as error:
        # A fault in the user's repository must not stop commands that may not need it.
        env.project.progress(f"Note: `git fetch` inside lacks your newest commits: {error}")
        return
    remember_shared(repository, env.id, stamp)
