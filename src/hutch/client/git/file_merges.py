"""Three-way merges of single files, any number of them in one run of git."""

from collections.abc import Iterable
from typing import Literal

from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    Entry,
    entries_at,
    merge_trees,
    tree_of,
    with_entries,
)

Version = Entry | None
"""A file at some time. None means that it does not exist."""
Triple = tuple[Version, Version, Version]
"""The base, ours and theirs."""
Outcome = Literal["contained", "clean", "conflict"]
"""`contained` means that ours has all of their change already."""


class FileMerger:
    """Makes each merge once, however often it is asked for."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._tried: set[Triple] = set()
        self._clean: dict[Triple, Version] = {}

    def merged(self, triples: Iterable[Triple]) -> dict[Triple, Version]:
        """The same as `merged_versions`."""
        triples = set(triples)
        self._clean |= merged_versions(self.repository, triples - self._tried)
        self._tried |= triples
        return {triple: self._clean[triple] for triple in triples if triple in self._clean}

    def outcomes(self, triples: Iterable[Triple]) -> dict[Triple, Outcome]:
        found: dict[Triple, Outcome] = dict.fromkeys(triples, "conflict")
        for triple, version in self.merged(found).items():
            found[triple] = "contained" if version == triple[1] else "clean"
        return found


def merged_versions(repository: Repository, triples: Iterable[Triple]) -> dict[Triple, Version]:
    """The result of each merge that has no conflict."""
    found: dict[Triple, Version] = {}
    texts: dict[str, Triple] = {}
    for triple in set(triples):
        base, ours, theirs = triple
        if theirs in (base, ours):
            found[triple] = ours
        elif base == ours:
            found[triple] = theirs
        elif all(each and each.mode.startswith("100") for each in triple):
            texts[str(len(texts))] = triple
    if texts:
        empty = tree_of(repository, None)
        sides = (
            with_entries(repository, empty, {name: each[side] for name, each in texts.items()})
            for side in range(3)
        )
        merged = merge_trees(repository, *sides)
        clean = entries_at(repository, merged.tree, texts.keys() - merged.conflicts)
        found |= {texts[name]: entry for name, entry in clean.items()}
    return found
