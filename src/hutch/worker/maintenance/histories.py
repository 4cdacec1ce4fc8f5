"""Collecting a project's git data while its environments are in use."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hutch.worker.environments import transaction
from hutch.worker.environments.environment import Environment
from hutch.worker.git.collection import Collection, remove_if_unused
from hutch.worker.git.history import History
from hutch.worker.worker import Worker

_PATIENCE_SECONDS = 2


def collect_history(worker: Worker, history: History, *, may_remove: bool) -> None:
    """With `may_remove`, a project without environments loses the user's commits too.

    Nothing is dropped if the project's steps leave no gap. Hold the maintenance lock.
    """
    if not history.store.work.exists():
        return
    _delete_stale_refs(worker, history)
    _delete_unneeded_rewinds(worker, history)
    if may_remove and not worker.environments.of(history.project):
        with _gap_between_steps(worker, history) as is_still:
            if is_still and remove_if_unused(history.store):
                return
    collection = Collection(history.store)
    try:
        with _gap_between_steps(worker, history) as is_still:
            if is_still:
                collection.finish()
    finally:
        collection.abandon()


@contextmanager
def _gap_between_steps(worker: Worker, history: History) -> Iterator[bool]:
    """Yields False if there was none for a while."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with _between_commits(worker, history) as is_still:
            if is_still:
                yield True
                return
        time.sleep(0.02)
    yield False


@contextmanager
def _between_commits(worker: Worker, history: History) -> Iterator[bool]:
    """Yields whether the refs are current, and no call may need an object that they lack."""
    registry, project = worker.environments, history.project
    # In the order in which a fork takes their locks.
    users = sorted(registry.of(project), key=lambda env: env.metadata.created)
    with ExitStack() as held:
        is_still = (
            all(_hold(env, held) for env in users)
            and held.enter_context(registry.no_new_environments())
            and set(registry.of(project)) <= set(users)
            and held.enter_context(history.store.unless_leased())
        )
        for env in registry.of(project) if is_still else ():
            transaction.publish(env)  # Git keeps only what a ref leads to.
        yield is_still


def _hold(env: Environment, held: ExitStack) -> bool:
    """Keep steps from beginning. Returns False if one that is not a command has begun."""
    held.enter_context(transaction.between_commits(env))
    # Only for a look, since readers take that lock to mean that a step will record for them.
    with transaction.try_beside_commands(env) as is_free:
        return is_free


def _delete_stale_refs(worker: Worker, history: History) -> None:
    """The branch of an environment that was set aside lasts as long as its folder in lost/."""
    places = (worker.environments.folder, worker.state / "lost")
    with worker.environments.no_new_environments():  # A namesake would lose its refs.
        for ref in history.store.work.refs("refs/heads"):
            if not any((place / history.project / ref.name).exists() for place in places):
                history.delete_refs(ref.name)


def _delete_unneeded_rewinds(worker: Worker, history: History) -> None:
    """A commit that a branch has left is kept for as long as some environment's step names it."""
    work = history.store.work
    if not (rewound := work.refs("refs/rewound")):
        return
    with worker.environments.no_new_environments() as is_complete:
        users = worker.environments.of(history.project)
        branches = {ref.name for ref in work.refs("refs/heads")}
    if is_complete and branches <= {env.id for env in users}:
        with suppress(FileNotFoundError):  # One has been deleted, perhaps after it was forked.
            seen, named = set[object](), set[str]()
            for env in users:
                named |= env.journal.gather(lambda state: [state.commit], seen)
            for ref in rewound:
                if ref.name not in named:
                    ref.unlink()
