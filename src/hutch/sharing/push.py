"""Sending an environment's branch, records and config to a git remote."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.client.git.command import GitFailed
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.repository import Repository
from hutch.client.git.trees import differences, path_list
from hutch.core.environments import Base
from hutch.core.left_out import left_out_notes_by_step
from hutch.core.records import Step, StepKind
from hutch.core.scratch import require_repository
from hutch.core.text import counted, one_line, path_text
from hutch.errors import Conflict, Refused
from hutch.sharing import histories
from hutch.sharing.histories import StepHistory
from hutch.sharing.manifest import MANIFEST_FILE, Manifest, fetched_manifest, shared_refs
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.sharing.secrets import described, held_secrets, scrubbed
from hutch.sharing.trust import require_trusted
from hutch.wire.messages.git import ListLeftOut
from hutch.wire.messages.sharing import FetchScrubbedRecords


class PushResult(Struct, frozen=True, kw_only=True):
    remote: str
    branch: str
    commit: str
    checkpoint: str | None
    notes: list[str] = []
    """What the user should know, such as changes in the environment that were not pushed."""


class _Plan(NamedTuple):
    record: str
    """The records that the remote is to have."""
    steps: list[Step]
    """Those that are new to it."""
    commit: str | None
    """What was pushed before, if this push continues it."""


def push(
    env: EnvironmentConnection,
    remote: str | None,
    checkpoint: Callable[[], str] | None,
    *,
    force: bool,
    hooks: bool,
    allow_secrets: bool,
    confirm: Callable[[str], bool] | None,
) -> PushResult:
    """`checkpoint` uploads the file system as an image, and returns the image's name."""
    require_repository(env.project.id, "pushing")
    require_trusted(env)
    repository = env.project.repository
    remote = choose_remote(repository, remote)
    tips = transfer.fetch(repository, env.worker, env.id, flush=True)
    work = FetchedBranch(repository, env.id, tips.base, tips.commit, tips.base.commit)
    if work.filtered_paths:
        raise Refused(
            f"the steps of {env.id} hold {path_list(work.filtered_paths)} without your clean"
            " filter, so they were not pushed",
            hint="`hutch pr` and `hutch merge` run the filter.",
        )
    if not allow_secrets:
        _require_no_secrets(env, tips.base, tips.commit)
    records = env.exchange(
        env.request(FetchScrubbedRecords, record=tips.record),
        lambda call: transfer.receive_scrubbed_records(repository, call),
    )
    here = StepHistory(env.project, env.id, records.record)
    plan = _Plan(here.record, here.log, None) if force else _plan(env, remote, here)
    is_first = len(plan.steps) == len(here.log)
    if own := _users_own(repository, tips.base if is_first else None, plan.steps):
        listing = "".join(f"\n  {line}" for line in own)
        sending = (
            f"a push of {env.id} to {without_login(remote)} also sends this of yours:{listing}"
        )
        if not (confirm and confirm(f"{sending[0].upper()}{sending[1:]}\nSend it?")):
            raise Refused(
                sending,
                hint="Nothing was sent. Agree with --yes, or in Python with `confirm`. "
                "`hutch pr` sends only the agent's changes.",
            )
    left_out = env.call(env.request(ListLeftOut, is_leaving=True))
    notes = left_out_notes_by_step(left_out)
    notes += _unpushed_notes(repository, remote, tips.base)
    image = checkpoint() if checkpoint else None
    manifest = Manifest(
        title=scrubbed(env, env.inspect().title),
        base_ref=tips.base.ref,
        base_commit=tips.base.commit,
        base_dirty=tips.base.dirty,
        commit=tips.commit,
        record=plan.record,
        config=records.config,
        checkpoint=image,
    )
    blob = repository.git("hash-object", "-w", "--stdin", input=msgspec.json.encode(manifest))
    tree = repository.git("mktree", input=f"100644 blob {blob}\t{MANIFEST_FILE}\n".encode())
    # With the branch and the records as its parents, a pull fetches one ref and sees one state.
    manifest_commit = repository.internal_commit(
        tree, tips.commit, plan.record, message=f"Environment {env.id}"
    )
    branch, records_ref, manifest_ref = shared_refs(env.id)
    plus = "+" if force else ""
    refspecs = f"{plus}{tips.commit}:{branch}", f"{plus}{plan.record}:{records_ref}"
    # A rewind past a sync goes forward in the records, but not on the branch.
    is_rewound = plan.commit and not repository.is_ancestor(plan.commit, tips.commit)
    lease = [f"--force-with-lease={branch}:{plan.commit}"] if is_rewound else []
    env.project.progress(f"Pushing {env.id}")
    move_large_files(repository, "push", remote, tips.commit)
    options = ("push", "--atomic", "--no-follow-tags", "--no-signed", "--porcelain")
    done = repository.run(
        *options,
        *lease,
        "--",
        remote,
        *refspecs,
        f"+{manifest_commit}:{manifest_ref}",
        hooks=hooks,
        check=False,
    )
    if b"\t[rejected] (" in done.stdout:
        raise Conflict(
            f"the branch hutch/{env.id} on the remote has changed meanwhile, or outside Hutch",
            hint=f"Nothing was sent. Run `hutch pull {env.id}`, and push again. If commits were "
            "added with git, keep them on another branch, and push with --force.",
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
        notes=notes,
    )


def _plan(env: EnvironmentConnection, remote: str, here: StepHistory) -> _Plan:
    """Raises `Conflict` unless the push only adds steps to what the remote has."""
    repository, shown = env.project.repository, without_login(remote)
    address = repository.settings.get(f"remote.{remote}.pushurl", remote)
    if not repository.git("ls-remote", "--", address, shared_refs(env.id)[2]):
        return _Plan(here.record, here.log, None)
    with fetched_manifest(repository, address, env.id) as manifest:
        there = StepHistory(env.project, env.id, manifest.record)
    if not here.is_related_to(there):
        raise Conflict(
            f"{shown} has another environment with the id {env.id}",
            hint=f"Nothing was sent. Push a fork, `hutch fork {env.id} --name OTHER`, "
            "or replace that environment with --force.",
        )
    new = here.steps_not_in(there)
    ours, theirs = histories.work_in(new), histories.work_in(there.steps_not_in(here))
    if histories.have_diverged(ours, theirs, env.inspect().config.workdir):
        raise Conflict(
            histories.divergence_text(env.id, shown, ours, theirs),
            hint=histories.divergence_hint(env.id, env.id),
        )
    if theirs:
        raise Conflict(
            f"{shown} has {histories.steps_text(theirs)} that {env.id} lacks",
            hint=f"Nothing was sent. Run `hutch pull {env.id}` and `hutch trust`, then push again.",
        )
    steps = new if ours else []
    return _Plan(there.extended(here, steps), steps, manifest.commit)


def _require_no_secrets(env: EnvironmentConnection, base: Base, commit: str) -> None:
    """Records can be masked on their way out. Commits cannot, since the records name them."""
    if held := held_secrets(env, commit, leaving=True):
        if base.dirty and (own := held_secrets(env, base.dirty, leaving=True)):
            raise Refused(
                f"{env.id} started from your own uncommitted files, which hold {described(own)}",
                hint="Nothing was sent. Every step and fork has those files. `hutch pr` and "
                "`hutch merge` take only the agent's changes. To push, take the value out of your "
                "file or have git ignore the file, and create a new environment. "
                "If it is no secret, give --allow-secrets.",
            )
        raise Refused(
            f"the steps of {env.id} hold {described(held)}",
            hint=f"Nothing was sent. Push a fork of an earlier step, `hutch fork {env.id}@STEP`. "
            "Or take the value out and use `hutch pr`, which sends only the final files. "
            "If it is no secret, give --allow-secrets.",
        )


def _users_own(repository: Repository, base: Base | None, log: list[Step]) -> list[str]:
    """One line for each uncommitted file and each thing that the user said to an agent."""
    files = differences(repository, base.commit, base.dirty) if base and base.dirty else {}
    lines = [
        f"uncommitted {'file' if each.new else 'deletion of'} {one_line(path_text(path))}"
        for path, each in files.items()
    ]
    for step in log:
        if step.kind == StepKind.MESSAGE:
            lines.append(f"message in step {step.step}: {one_line(step.explanation, 70)}")
        elif step.model and step.model.prompt:
            lines.append(f"prompt in step {step.step}: {one_line(step.model.prompt, 70)}")
    return lines


def _unpushed_notes(repository: Repository, remote: str, base: Base) -> list[str]:
    if f"remote.{remote}.url" not in repository.settings:
        return []
    count = int(repository.git("rev-list", "--count", base.commit, "--not", f"--remotes={remote}"))
    note = f"The branch builds on {counted(count, 'commit')} of yours that {remote} did not have."
    return [note] if count else []
