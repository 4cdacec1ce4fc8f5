"""Fetching an environment's branch into the user's repository, to compare or merge it there."""

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import conflict_markers, transfer
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.trees import differences, tree_of, without_changes_to
from hutch.core.patterns import Patterns
from hutch.core.text import path_text
from hutch.errors import NotFound
from hutch.sdk.arguments import check_type
from hutch.wire.messages.git import FetchOwnCommits, ListConflicts, Tips


def fetch_tips(env: EnvironmentConnection) -> Tips:
    """What background commands have written is recorded first, so the branch has it."""
    return transfer.fetch(env.project.repository, env.worker, env.id, flush=True)


def fetch_branch(
    env: EnvironmentConnection, against: str = "HEAD", step: int | None = None
) -> FetchedBranch:
    """The environment's branch, now or after a step, compared with one of the user's refs."""
    repository, tips = env.project.repository, fetch_tips(env)
    tip = tips.commit if step is None else _commit_after(env, step) or tips.base.start
    return FetchedBranch(repository, env.id, tips.base, tip, repository.resolve(against))


def own_commits(
    env: EnvironmentConnection, branch: FetchedBranch, allow_secrets: bool = False
) -> list[str]:
    """The commits that were made inside, oldest first and without merges, checked and fetched.

    Each stands for a change to its parent: its tree lacks the hidden files.
    """
    return env.exchange(
        env.request(FetchOwnCommits, commit=branch.tip, allow_secrets=allow_secrets),
        lambda call: transfer.receive_own_commits(env.project.repository, env.worker, call),
    )


def require_resolved(
    env: EnvironmentConnection,
    branch: FetchedBranch,
    *,
    allow_markers: bool,
    applying: bool = False,
    checking: bool = False,
) -> None:
    """Raise `Conflict` if a conflict is open inside. Markers can be applied, and resolved here."""
    conflicts = env.call(env.request(ListConflicts, commit=branch.tip))
    if allow_markers or applying:
        conflicts = replace(conflicts, marked=[])
    elif conflicts.marked:
        # The user may have applied a file with its markers, and resolved it in their checkout.
        pending = {*map(path_text, differences(branch.repository, branch.head_base, branch.tree))}
        conflicts = replace(conflicts, marked=[p for p in conflicts.marked if p in pending])
    conflict_markers.require_none_open(env.id, conflicts, checking=checking)


def without_hidden_changes(env: EnvironmentConnection, commit: str) -> str:
    """A step's commit, or for an agent a tree that leaves out its changes to hidden files."""
    repository = env.project.repository
    transfer.fetch_step_commit(repository, env.worker, env.id, commit)
    # A sync brings the user's own commits, and those may change hidden files.
    if env.caller.is_person or not (hidden := env.inspect().config.files.hidden):
        return commit
    before, after = (tree_of(repository, each) for each in (f"{commit}^", commit))
    return without_changes_to(repository, before, after, Patterns(hidden))


def _commit_after(env: EnvironmentConnection, number: int) -> str | None:
    """None if no step had made a commit yet."""
    check_type("step", number, int)
    if not 0 <= number <= (last := env.inspect().step):
        raise NotFound(f"{env.id} has no step {number}", hint=f"Its steps are 0 to {last}.")
    commit = None
    for step in env.steps(last=number):
        commit = step.commit or commit
    if commit and not transfer.fetch_step_commit(
        env.project.repository, env.worker, env.id, commit
    ):
        raise NotFound(
            f"the files of step {number} of {env.id} are not held here",
            hint="If it was pulled, that step was rewound before the push. Take another step.",
        )
    return commit
