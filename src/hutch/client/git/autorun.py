"""Naming the files of a hand-over that run by themselves."""

import os
from collections import defaultdict
from typing import NamedTuple

from hutch.client.git.repository import Repository
from hutch.client.git.trees import differences
from hutch.core.autorun import autorun_files
from hutch.core.text import one_line, path_text


class Autorun(NamedTuple):
    paths: list[str]
    notes: list[str]


def autorun_between(repository: Repository, old: str, new: str) -> Autorun:
    """Those that the tree `new` adds or changes. Every one is named, however many there are."""
    written = [path_text(p) for p, each in differences(repository, old, new).items() if each.new]
    # Without `hooks`, git would answer with the setting that turns them off.
    hooks = repository.git("config", "--type=path", "core.hooksPath", hooks=True, check=False)
    found = autorun_files(
        written, hooks and os.path.relpath(repository.root / hooks, repository.root)
    )
    by_kind = defaultdict(list)
    for path, kind in found.items():
        by_kind[kind].append(one_line(path))
    notes = [
        f"Runs on your machine or in CI, as {kind}: {', '.join(paths)}"
        for kind, paths in by_kind.items()
    ]
    return Autorun(list(found), notes)
