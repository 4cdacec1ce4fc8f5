"""Pulling into an environment that exists, and trusting what came.

The pull adds the new steps and their tracked files, and nothing runs until `hutch trust`. That
replays the new steps in a fork of the last trusted one, whose files the environment then takes.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.core.paths import is_within
from hutch.core.records import Step
from hutch.core.summaries import short_list
from hutch.core.text import one_line
from hutch.errors import AlreadyExists, Conflict, Disconnected, Error
from hutch.records.effects import changed_files
from hutch.records.replay.differences import fingerprints
from hutch.sharing import histories
from hutch.sharing.histories import StepHistory
from hutch.sharing.manifest import Manifest
from hutch.sharing.remotes import without_login
from hutch.sharing.trust import read_pending_trust, remove_pending_trust, write_pending_trust
from hutch.wire.messages.records import AppendSteps


def move_forward(env: EnvironmentConnection, id: str, manifest: Manifest, remote: str) -> None:
    """Add the pushed steps that `env` lacks. `id` is its name on the remote."""
    shown = without_login(remote)
    project, repository, workdir = env.project, env.project.repository, env.inspect().config.workdir
    tips = transfer.fetch(repository, env.worker, env.id, flush=True)
    here, there = (StepHistory(project, id, each) for each in (tips.record, manifest.record))
    if not here.is_related_to(there) or tips.base.start != manifest.base.start:
        raise AlreadyExists(
            f"there is an environment {env.id!r} already, and it is not the one on {shown}",
            hint=f"Pull it beside that one: `hutch pull {id} --name OTHER`.",
        )
    ours = histories.work_in(here.steps_not_in(there))
    theirs = histories.work_in(there.steps_not_in(here))
    if not theirs:
        ahead = f", and {histories.steps_text(ours)} to push" if ours else ""
        project.progress(f"{env.id} has every step that {shown} has{ahead}")
        return
    if histories.have_diverged(ours, theirs, workdir):
        raise Conflict(
            histories.divergence_text(env.id, shown, ours, theirs),
            hint=histories.divergence_hint(id, env.id),
        )
    commit = manifest.commit if histories.moves_branch(theirs) else tips.commit
    pulled = replace(manifest, commit=commit, record=here.extended(there, theirs), checkpoint=None)
    for new, known in ((pulled.commit, tips.commit), (pulled.record, tips.record)):
        transfer.send_commit(repository, env.worker, new, [known])
    request = env.request(
        AppendSteps,
        after=tips.record,
        commit=commit,
        record=pulled.record,
        remote=shown,
    )
    # Written first: an environment that the worker holds back must be one that `trust` lists.
    earlier = read_pending_trust(env)
    write_pending_trust(env, pulled, remote, earlier.trusted_step if earlier else len(here.log) - 1)
    try:
        trusted_step = env.call(request)
    except Disconnected:
        raise
    except Error:
        if earlier:
            write_pending_trust(env, earlier.manifest, earlier.remote, earlier.trusted_step)
        else:
            remove_pending_trust(env)
        raise
    write_pending_trust(env, pulled, remote, trusted_step)
    transfer.fetch(repository, env.worker, env.id)
    project.progress(f"{env.id} moved forward by {histories.steps_text(theirs)}")
    if manifest.checkpoint:
        project.progress(
            "Note: the checkpoint is not used, since it would replace your own files. "
            f"`hutch pull {id} --name OTHER` uses it."
        )


def report_unexpected_changes(
    env: EnvironmentConnection, seed: EnvironmentConnection, pulled: Sequence[Step], since: int
) -> None:
    """A command such as `git clean` can meet ignored files here that its author never had."""
    workdir = env.inspect().config.workdir
    recorded = {change.path for step in pulled for change in changed_files(step, workdir)}
    paths = {
        change.path
        for step in seed.steps(since + 1)
        for change in step.other_files
        if change.change != "added" and is_within(change.path, workdir)
    }
    unexpected = sorted(
        path for path in paths - recorded if "/.git/" not in path and "/__pycache__/" not in path
    )
    found = zip(
        unexpected,
        fingerprints(env, unexpected, since),
        fingerprints(seed, unexpected),
        strict=True,
    )
    if changed := [path for path, then, now in found if then not in (None, now)]:
        names = short_list([one_line(path.removeprefix(f"{workdir}/")) for path in changed], 5)
        env.project.progress(
            f"Note: the replay also changed your {names}. "
            f"`hutch fork {env.id}@{since}` has the files from before the pull."
        )
