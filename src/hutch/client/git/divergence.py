"""How many branches each stand to HEAD in git's graph, with three runs of git for all of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from hutch.client.git.repository import Repository

_LIST = ("rev-list", "--stdin", "--boundary", "--no-commit-header", "--format=%m %H %T %P:%s", "--")


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    subject: str


class Step(NamedTuple):
    commit: Commit
    parent: Commit

    @property
    def is_sync(self) -> bool:
        return len(self.commit.parents) > 1


class Divergence(NamedTuple):
    steps: list[Step]
    """The environment's own commits that HEAD lacks, newest first."""
    has_others: bool
    """Whether HEAD lacks more of the branch, such as commits of the user's other branches."""
    roots: list[str]
    """The oldest commits that HEAD lacks. Until it gets one of them, it lacks all the rest."""
    bases: list[Commit]
    """The merge bases. There are none if HEAD has the tip, or shares nothing with it."""
    behind: int
    """How many of HEAD's commits the branch lacks."""


def divergences(
    repository: Repository, branches: Collection[tuple[str, str]], head: str
) -> dict[tuple[str, str], Divergence]:
    """Each branch is given as the commit that it starts from, and its tip."""
    tips = {tip for _, tip in branches}
    commits, lacking = {}, {}
    for line in repository.git(*_LIST, input=_lines((*tips, f"^{head}"))).split("\n"):
        if line:
            header, _, subject = line.partition(":")
            mark, id, tree, *parents = header.split()
            commits[id] = Commit(id, tree, parents, subject)
            if mark != "-":
                lacking[id] = parents
    reached = {tip: _reachable(lacking, [tip]) for tip in tips}
    edges = {tip: frozenset(found.difference(lacking)) for tip, found in reached.items()}
    history = _history(repository, head, edges.values())

    @cache
    def compare(shared: frozenset[str]) -> tuple[list[Commit], int]:
        older = _reachable(history, (parent for id in shared for parent in history.get(id, ())))
        # The one commit that may lie outside the history is older than all in it.
        newest = [id for id in shared - older if id in history or len(shared) == 1]
        behind = len(history) - len(history.keys() & (older | shared))
        return [commits[id] for id in sorted(newest) if id in commits], behind

    found = {}
    for start, tip in branches:
        steps, id = [], tip
        while id != start and lacking.get(id):
            steps.append(step := Step(commits[id], commits[lacking[id][0]]))
            id = step.parent.id
        own = reached[tip] - edges[tip]
        roots = [id for id in own if own.isdisjoint(lacking[id])]
        bases, behind = compare(edges[tip])
        found[start, tip] = Divergence(
            steps, len(own) > len(steps), roots, bases if own else [], behind
        )
    return found


def commits_since(repository: Repository, old: str, new: str) -> set[str] | None:
    """The commits that lead from `old` to `new`. None unless `new` has `old`."""
    done = repository.run("rev-list", "--left-right", f"{old}...{new}", "--", check=False)
    listed = done.stdout.decode().split()
    if done.returncode or any(each.startswith("<") for each in listed):
        return None
    return {each.removeprefix(">") for each in listed}


def _history(
    repository: Repository, head: str, edges: Collection[frozenset[str]]
) -> dict[str, list[str]]:
    """The parents of HEAD's commits, back to one that every branch has."""
    oldest = [*set[str]().union(*edges)] if all(edges) else []
    if len(oldest) > 1:
        oldest = repository.git("merge-base", "--octopus", *oldest, check=False).split()
    revisions = _lines((head, *(f"^{each}" for each in oldest)))
    listed = repository.git("rev-list", "--parents", "--stdin", "--", input=revisions)
    return {row[0]: row[1:] for row in map(str.split, listed.splitlines())}


def _reachable(parents: Mapping[str, Sequence[str]], tips: Iterable[str]) -> set[str]:
    pending = list(found := set(tips))
    while pending:
        for parent in parents.get(pending.pop(), ()):
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return found


def _lines(revisions: Iterable[str]) -> bytes:
    return "".join(f"{each}\n" for each in revisions).encode()
