"""Sending an environment's branch, records and config to a git remote."""

from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from hutch.client.git import transfer
from hutch.client.git.repository import GitFailed
from hutch.errors import Conflict
from hutch.sharing.manifest import (
    MANIFEST_FILE,
    Manifest,
    require_trusted,
    shared_refs,
)
from hutch.sharing.remotes import choose_remote, move_large_files, without_login

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment


class Pushed(Struct, frozen=True, kw_only=True):
    remote: str
    branch: str
    commit: str
    checkpoint: str | None


def push(
    env: "Environment", remote: str | None, checkpoint: str | None, force: bool, hooks: bool
) -> Pushed:
    require_trusted(env)
    repository = env.project.repository
    remote = choose_remote(repository, remote)
    image = env.checkpoint(checkpoint) if checkpoint else None
    tips = transfer.fetch(repository, env.connection, env.id, settle=True)
    details = env.inspect()
    manifest = Manifest(
        title=details.title,
        base_ref=tips.base.ref,
        base_commit=tips.base.commit,
        base_dirty=tips.base.dirty,
        commit=tips.commit,
        record=tips.record,
        config=details.config,
        checkpoint=image,
    )
    blob = repository.git("hash-object", "-w", "--stdin", input=msgspec.json.encode(manifest))
    tree = repository.git("mktree", input=f"100644 blob {blob}\t{MANIFEST_FILE}\n".encode())
    # Its parents bring the rest along, so that a pull fetches one ref and sees one state.
    summary = repository.note(tree, tips.commit, tips.record, message=f"Environment {env.id}")
    branch, records, newest = shared_refs(env.id)
    plus = "+" if force else ""
    refspecs = f"{plus}{tips.commit}:{branch}", f"{plus}{tips.record}:{records}"
    env.project.progress(f"Pushing {env.id}")
    move_large_files(repository, "push", remote, tips.commit)
    options = ("push", "--atomic", "--no-follow-tags", "--no-signed", "--porcelain")
    done = repository.run(
        *options, "--", remote, *refspecs, f"+{summary}:{newest}", hooks=hooks, check=False
    )
    if b"\t[rejected] (" in done.stdout:
        raise Conflict(
            f"the remote has steps of an environment {env.id} that this one lacks",
            hint=f"Get them with `hutch pull {env.id} --name OTHER`, or replace them with --force.",
        )
    if done.returncode:
        raise GitFailed(
            f"git: {(done.stderr + done.stdout).decode(errors='replace').strip()}",
            hint="Check that `git push` works with this remote.",
        )
    return Pushed(
        remote=without_login(remote),
        branch=branch.removeprefix("refs/heads/"),
        commit=tips.commit,
        checkpoint=image,
    )
