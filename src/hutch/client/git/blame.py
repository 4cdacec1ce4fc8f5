"""Which of a branch's commits wrote each line of a file."""

import os
import re
from collections.abc import Mapping
from functools import cache

from hutch.client.git.repository import Repository
from hutch.client.git.trees import entries_at
from hutch.core.hunks import split_lines

_ENTRY = re.compile(rb"(?m)^([0-9a-f]{40,64}) (\d+) (\d+) (\d+)\n(?:.*\n)*?filename (.*)$")
_BLAME = ("-c", "core.quotePath=false", "blame", "--incremental", "--no-textconv")


def blame(
    repository: Repository, tip: str, path: str, known: str, restoring: Mapping[str, str]
) -> list[str]:
    """A commit for each line at `tip`. The search ends at `known`.

    `restoring` gives, for a commit that only brings back an earlier one's files, that one.
    """

    @cache
    def commits_at(commit: str, path: str) -> list[str]:
        if not (entry := entries_at(repository, commit, [path])[path]):
            return []
        if commit == known:
            return [known] * len(split_lines(repository.run("cat-file", "blob", entry.oid).stdout))
        output = repository.run(*_BLAME, "--no-ignore-revs-file", commit, f"^{known}", "--", path)
        found: dict[int, str] = {}
        for writer, old, new, count, name in _ENTRY.findall(output.stdout):
            commits = [writer.decode()] * int(count)
            if source := restoring.get(commits[0]):
                then = path if name.startswith(b'"') else os.fsdecode(name)
                restored = commits_at(source, then)[int(old) - 1 :][: len(commits)]
                commits[: len(restored)] = restored
            found |= dict(enumerate(commits, int(new)))
        return [found[line] for line in sorted(found)]

    return commits_at(tip, path)
