"""Moving git objects, and reading records."""

from msgspec.structs import replace

from hutch.core.records import LeftOut
from hutch.errors import Conflict, NotFound
from hutch.wire.channel import Channel
from hutch.wire.messages.git import (
    AdvanceOrigin,
    CheckOrigin,
    FetchLargeFile,
    FetchOwnCommits,
    FetchPack,
    FetchStepCommit,
    KnownCommits,
    ListConflicts,
    ListLeftOut,
    ListMissingContent,
    ListPrivateWork,
    MissingContent,
    NegotiateUpload,
    OpenConflicts,
    OwnCommitIds,
    PrivateWork,
    ReadAttachment,
    ReadSteps,
    SendLargeFile,
    SendPack,
    Tag,
    Tips,
    UpdateOrigin,
)
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.environments.leftovers import left_out_by_step
from hutch.worker.environments.outgoing import named_secrets, outgoing_scrubber
from hutch.worker.environments.transaction import flush
from hutch.worker.git.clone import Clone
from hutch.worker.git.conflicts import open_conflicts
from hutch.worker.git.origin import FilteredOrigin, Origin, origin_of
from hutch.worker.git.own_commits import OwnCommits
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(NegotiateUpload)
def negotiate_upload(worker: Worker, request: NegotiateUpload, channel: Channel) -> KnownCommits:
    store = worker.histories.of(request.project).store
    known_commits = store.known_commits(request.commit, request.dirty)
    if request.excludes is not None:
        store.set_excludes(request.excludes)
    return known_commits


@handles(SendPack)
def send_pack(worker: Worker, request: SendPack, channel: Channel) -> None:
    worker.histories.of(request.project).store.receive(
        request.namespace,
        request.tip,
        request.index_size,
        channel.chunks(),
        gitlink=request.gitlink,
        shallow=request.shallow,
    )


@handles(CheckOrigin)
def check_origin(worker: Worker, request: CheckOrigin, channel: Channel) -> str:
    origin = Origin(worker.histories.of(request.project).store, request.shown)
    if origin.is_current(request.stamp) and (not request.start or origin.shared.has(request.start)):
        return "current"
    return "stale" if origin.exists() else "absent"


@handles(UpdateOrigin)
def update_origin(worker: Worker, request: UpdateOrigin, channel: Channel) -> list[Tag]:
    store = worker.histories.of(request.project).store
    return Origin(store, request.shown).update(request)


@handles(AdvanceOrigin)
def advance_origin(worker: Worker, request: AdvanceOrigin, channel: Channel) -> None:
    env = worker.environment(request)
    origin = origin_of(env.history.store, env.metadata.base, env.config, env.metadata.author)
    if isinstance(origin, FilteredOrigin) and origin.exists() and not env.metadata.untrusted:
        origin.advance(request.commit)
    env.history.store.release_upload_lease()


@handles(ListMissingContent)
def list_missing_content(
    worker: Worker, request: ListMissingContent, channel: Channel
) -> MissingContent:
    return worker.histories.of(request.project).store.missing_content(request.commit)


@handles(SendLargeFile)
def send_large_file(worker: Worker, request: SendLargeFile, channel: Channel) -> None:
    worker.histories.of(request.project).store.large_files.add(channel.chunks(), request.digest)


@handles(FetchPack)
def fetch_pack(worker: Worker, request: FetchPack, channel: Channel) -> Tips:
    env = worker.environment(request)
    if request.flush:
        flush(env)
    state, store = env.state, env.history.store
    large_files = []
    if wanted := {state.commit, state.record}.difference(request.has):
        known = [*request.has, env.metadata.base.start] if request.has_bases else request.has
        revisions = store.revisions(wanted, known)
        for chunk in store.work.pack(revisions):
            channel.send(chunk)
        large_files = list(store.large_files_in(revisions))
    return Tips(
        commit=state.commit, record=state.record, base=env.metadata.base, large_files=large_files
    )


@handles(FetchStepCommit)
def fetch_step_commit(worker: Worker, request: FetchStepCommit, channel: Channel) -> list[str]:
    env = worker.environment(request)
    store, named = env.history.store, env.journal.gather(lambda state: [state.commit], None)
    if request.commit not in named or not store.objects.has(request.commit):
        return []
    revisions = store.revisions([request.commit], [env.metadata.base.start])
    for chunk in store.work.pack(revisions):
        channel.send(chunk)
    return list(store.large_files_in(revisions))


@handles(FetchOwnCommits)
def fetch_own_commits(worker: Worker, request: FetchOwnCommits, channel: Channel) -> OwnCommitIds:
    env = worker.environment(request)
    env.gateway.require_access()
    if not (state := _last_state_at(env, request.commit)).layers:
        raise NotFound(
            f"the commits that {env.id} had inside at that step are no longer kept",
            hint="Take a later step, or only its files: leave out --rebase or --commits.",
        )
    secrets = env.policy.scrubber.secrets() if request.allow_secrets else [*named_secrets(env)]
    own = OwnCommits(clone_in(env, state), secrets)
    for chunk in own.pack():
        channel.send(chunk)
    return OwnCommitIds(own.commits, own.large_files)


@handles(ListConflicts)
def list_conflicts(worker: Worker, request: ListConflicts, channel: Channel) -> OpenConflicts:
    env = worker.environment(request)
    state = _last_state_at(env, request.commit)
    if state.has_conflicts and not state.layers:
        raise Conflict(
            f"{env.id} had an open conflict or an unfinished rebase at step {state.step}",
            hint=f"Nothing was changed. Take an earlier or a later step of `hutch log {env.id}`.",
        )
    return open_conflicts(clone_in(env, state), env.history.store.objects.tree_of(state.commit))


@handles(ListPrivateWork)
def list_private_work(
    worker: Worker, request: ListPrivateWork, channel: Channel
) -> list[PrivateWork]:
    env = worker.environment(request)
    state = env.state_at(None)
    return clone_in(env, state).private_work(env.history.store.objects.tree_of(state.commit))


def clone_in(env: Environment, state: State) -> Clone:
    metadata = env.metadata
    depth = metadata.recipes[state.recipe].base_depth
    return Clone(
        env.history.store,
        env.layers,
        state.layers,
        depth,
        metadata.base,
        metadata.config,
        metadata.objects,
    )


def _last_state_at(env: Environment, commit: str) -> State:
    """Steps such as `git add` and `git commit` leave the branch where it is.

    If that state's files are no longer held, the result has no layers, and so no repository.
    """
    if (state := env.state_at(None)).commit == commit:
        return state
    for state in reversed(env.journal.read()):
        if state.commit == commit:
            return state if env.layers.retain(state.layers) else state.thinned()
    return replace(state.thinned(), commit=commit, has_conflicts=False)


@handles(FetchLargeFile)
def fetch_large_file(worker: Worker, request: FetchLargeFile, channel: Channel) -> None:
    for chunk in worker.histories.of(request.project).store.large_files.read(request.digest):
        channel.send(chunk)


@handles(ReadSteps)
def read_steps(worker: Worker, request: ReadSteps, channel: Channel) -> None:
    env = worker.environment(request)
    flush(env)
    state = env.state
    last = state.step if request.last is None else min(request.last, state.step)
    scrubber = outgoing_scrubber(env) if request.is_leaving else None
    for step in env.history.read_steps(state.record, range(max(request.first, 0), last + 1)):
        channel.send_item(scrubber.step(step) if scrubber else step)


@handles(ReadAttachment)
def read_attachment(worker: Worker, request: ReadAttachment, channel: Channel) -> None:
    env = worker.environment(request)
    state = env.state
    if not 0 <= request.step <= state.step:
        raise NotFound(
            f"environment {env.id} has no step {request.step}",
            hint=f"Its steps are 0 to {state.step}.",
        )
    channel.send(env.history.read_attachment(state.record, request.step, request.name) or b"")


@handles(ListLeftOut)
def list_left_out(
    worker: Worker, request: ListLeftOut, channel: Channel
) -> dict[int, list[LeftOut]]:
    found = left_out_by_step(env := worker.environment(request))
    if not (request.is_leaving and found):
        return found
    scrubber = outgoing_scrubber(env)
    return {step: scrubber.record(left_out) for step, left_out in found.items()}
