"""Sending an environment's branch, records and config to a git remote."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.client.git.command import GitFailed
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.trees import path_list
from hutch.errors import Conflict, Refused
from hutch.sharing.manifest import MANIFEST_FILE, Manifest, shared_refs
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.sharing.trust import require_trusted


class PushResult(Struct, frozen=True, kw_only=True):
    remote: str
    branch: str
    commit: str
    checkpoint: str | None


def push(
    env: EnvironmentConnection,
    remote: str | None,
    checkpoint: Callable[[], str] | None,
    force: bool,
    hooks: bool,
) -> PushResult:
    """`checkpoint` uploads the file system as an image, and returns the image's name."""
    require_trusted(env)
    repository = env.project.repository
    remote = choose_remote(repository, remote)
    image = checkpoint() if checkpoint else None
    tips = transfer.fetch(repository, env.worker, env.id, flush=True)
    work = FetchedBranch(repository, env.id, tips.base, tips.commit, tips.base.commit)
    if work.filtered_paths:
        raise Refused(
            f"the steps of {env.id} hold {path_list(work.filtered_paths)} without your clean"
            " filter, so they were not pushed",
            hint="`hutch pr` and `hutch merge` run the filter.",
        )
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
    # With the branch and the records as its parents, a pull fetches one ref and sees one state.
    manifest_commit = repository.internal_commit(
        tree, tips.commit, tips.record, message=f"Environment {env.id}"
    )
    branch, records, manifest_ref = shared_refs(env.id)
    plus = "+" if force else ""
    refspecs = f"{plus}{tips.commit}:{branch}", f"{plus}{tips.record}:{records}"
    env.project.progress(f"Pushing {env.id}")
    move_large_files(repository, "push", remote, tips.commit)
    options = ("push", "--atomic", "--no-follow-tags", "--no-signed", "--porcelain")
    done = repository.run(
        *options,
        "--",
        remote,
        *refspecs,
        f"+{manifest_commit}:{manifest_ref}",
        hooks=hooks,
        check=False,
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
    return PushResult(
        remote=without_login(remote),
        branch=branch.removeprefix("refs/heads/"),
        commit=tips.commit,
        checkpoint=image,
    )
