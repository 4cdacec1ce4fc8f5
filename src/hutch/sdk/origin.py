"""Keeping the remote `origin` inside an environment current with the user's repository."""

import re

from hutch.client.connection.environment import EnvironmentConnection
from hutch.wire.messages.git import SharedBranches

_MAY_FETCH = re.compile(r"fetch|pull|remote")


def share_before(env: EnvironmentConnection, command: str) -> None:
    """Update `origin` if the command may read it. Most commands cost nothing here."""
    if "git" in command and _MAY_FETCH.search(command):
        share_refs(env)


def share_refs(env: EnvironmentConnection) -> None:
    from hutch.client.git.origin import update_origin
    from hutch.client.git.transfer import send_submodules_and_lfs

    # A detached run has no checkout, and with hidden files there is no history to fetch.
    if not env.project.has_checkout or (details := env.inspect()).config.files.hidden:
        return
    repository = env.project.repository
    shown = SharedBranches(details.base.ref, details.config.git.refs)
    if commit := update_origin(repository, env.worker, shown).get(shown.own):
        send_submodules_and_lfs(repository, env.worker, commit, None)
