"""What Hutch notes about a hand-over. A note counts only while the repository bears it out.

It settles three things that content cannot: whether a file of the user's came from the
environment, which has since undone it; which hunks it has, where repeated lines leave a doubt;
and whether the user reworked it, or resolved a conflict with it, before they committed.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from hutch.client.git.command import GitFailed
from hutch.client.git.file_merges import Version
from hutch.client.git.refs import APPLIED, applied_ref
from hutch.client.git.repository import Repository
from hutch.client.git.resolutions import resolution
from hutch.client.git.trees import Difference, Entry, differences, entries_at, renames

TRAILER = "Hutch-Environment"

_NOTE = "hutch: staged the change "
_MAX_REFLOG = 5000
_MAX_EARLIER = 10
_MAX_PARTIAL = 1000
_PARTIAL = re.compile(r"(\d+):(\w+)/(\d+):(\w+)")

Partial = tuple[Entry, Entry]
"""A file with only some hunks of one of the environment's versions, and that version."""


def receipt(
    repository: Repository,
    env: str,
    tip: str,
    tree: str,
    base: str | None = None,
    partial: Sequence[Partial] = (),
) -> dict[str, str]:
    """The ref to set once the user has been given `tree`.

    It lists the trees that they were given before, since they may undo this hand-over. Its parents
    keep those from garbage collection, and also the `base` that `note_staged` names.
    Its subject lists the `partial` files of this hand-over and of earlier ones, newest first.
    """
    fields = "--format=%(objectname) %(tree) %(contents:body)%00%(contents:subject)"
    listed, _, subject = repository.git("for-each-ref", fields, applied_ref(env)).partition("\0")
    last, every = listed.split(), [*dict.fromkeys([*partial, *_partial_in(subject)])]
    words = (f"{a.mode}:{a.oid}/{b.mode}:{b.oid}" for a, b in every[:_MAX_PARTIAL])
    earlier = [each for each in last[1:] if each != tree][:_MAX_EARLIER]
    parents = [*last[:1], *([repository.internal_commit(base)] if base else []), tip]
    message = f"{' '.join(['Taken', *words])}\n\n{' '.join(earlier)}".strip()
    return {applied_ref(env): repository.internal_commit(tree, *parents, message=message)}


def given_trees(repository: Repository, env: str, steps: Collection[str]) -> list[str]:
    """What was given of the environment, and of others that share these commits with it."""
    fields = "--format=%(refname) %(parent)%00%(tree) %(contents:body)%00"
    listed = [each.split() for each in repository.git("for-each-ref", fields, APPLIED).split("\0")]
    return [
        tree
        for (ref, *parents), trees in zip(listed[:-1:2], listed[1::2], strict=True)
        if ref == applied_ref(env) or any(tip in steps for tip in parents[-1:])
        for tree in trees
    ]


class Receipt(NamedTuple):
    ref: str
    commit: str
    last_step: str
    partial: list[Partial]


def last_steps(repository: Repository) -> list[Receipt]:
    """Every receipt, with the environment's commit that was handed over."""
    fields = "--format=%(refname) %(objectname) %(parent)%00%(contents:subject)"
    found = []
    for line in repository.git("for-each-ref", fields, APPLIED).splitlines():
        names, _, subject = line.partition("\0")
        row = names.split()
        found.append(Receipt(row[0], row[1], row[-1], _partial_in(subject)))
    return found


def partial_versions(
    repository: Repository, env: str, steps: Collection[str]
) -> dict[Version, list[Entry]]:
    """For each version that was given in part, the files that were given, newest first."""
    found: dict[Version, list[Entry]] = defaultdict(list)
    for each in last_steps(repository):
        if each.ref == applied_ref(env) or each.last_step in steps:
            for part, whole in each.partial:
                found[whole].append(part)
    return dict(found)


def _partial_in(subject: str) -> list[Partial]:
    return [(Entry(a, b), Entry(c, d)) for a, b, c, d in _PARTIAL.findall(subject)]


def naming(repository: Repository, env: str, *revisions: str) -> list[str]:
    """The commits whose message says that they hold the environment's work."""
    pattern = f"--grep=^ *{TRAILER}: {env.replace('.', '[.]')}[[:space:]]*$"
    return repository.git("rev-list", "--basic-regexp", pattern, *revisions, "--").split()


def note_staged(repository: Repository, head: str, base: str, tree: str) -> None:
    """The next entry in HEAD's reflog is then the one commit that may conclude the hand-over."""
    repository.run("update-ref", "-m", f"{_NOTE}{base} {tree}", "HEAD", head, head, check=False)


def reworked(
    repository: Repository, env: str, head: str, paths: Collection[str]
) -> dict[str, dict[Version, Version]]:
    """For each file, the versions that the user made of one of the environment's, and of which."""
    options = ("--no-show-signature", f"--max-count={_MAX_REFLOG}", "--format=%H %gs")
    reflog = repository.git("reflog", "show", *options, "HEAD", "--", check=False).split("\n")
    found: dict[str, dict[Version, Version]] = defaultdict(dict)
    for (commit, action), (before, note) in pairwise(line.partition(" ")[::2] for line in reflog):
        if not (note.startswith(_NOTE) and action.startswith("commit")):
            continue
        with suppress(GitFailed):  # Git may have collected what an old note names.
            base, tree = note.split()[-2:]
            given = differences(repository, base, tree)
            if given.keys().isdisjoint(paths):
                continue
            is_named = bool(naming(repository, env, "--no-walk", commit))
            is_named = is_named and repository.is_ancestor(commit, head)
            concluded = _concluded(repository, base, given, paths, before, commit, is_named)
            for path, ours in concluded.items():
                found[path].setdefault(ours, given[path].new)
    return found


def _concluded(
    repository: Repository,
    base: str,
    given: Mapping[str, Difference],
    paths: Collection[str],
    before: str,
    commit: str,
    is_named: bool,
) -> dict[str, Version]:
    """Those of the files whose hand-over the commit concludes, as it has them.

    `git restore` gives up on a hand-over without a trace in the reflog, and leaves the prepared
    message in place. So neither the note nor the message is enough without the contents.
    """
    names = {path: path for path in paths if path in given}
    if None in entries_at(repository, before, [p for p in names if given[p].old]).values():
        names |= {p: name for p, name in renames(repository, base, before).items() if p in names}
    old, new = (entries_at(repository, each, names.values()) for each in (before, commit))
    files = {p: resolution(repository, *given[p], old[n], new[n]) for p, n in names.items()}
    changed = differences(repository, before, commit)
    holds_work = any(each.holds_work for each in files.values()) or any(
        path in given and each.new == given[path].new for path, each in changed.items()
    )
    only_resolves = changed.keys() <= set(names.values()) and not any(
        each.drops_work or each.edits_elsewhere for each in files.values()
    )
    # Where the user kept their own side, the file itself shows nothing.
    is_declared = is_named and (holds_work or only_resolves)
    return {
        path: new[names[path]]
        for path, each in files.items()
        if not each.drops_work
        if each.holds_work or (each.edits_conflict and holds_work) or is_declared
    }
