"""What is pending in the plain cases, with two runs of git.

A branch is plain if its steps follow one of the user's commits without a sync, and the user has
each file that they touch either as it was then or as it is at the tip, with no uncommitted edit.
`FetchedBranch` judges every case, and gives the same answers.
"""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from hutch.client.git.file_merges import Version
from hutch.client.git.repository import Repository
from hutch.client.git.trees import (
    NO_INDEX,
    Difference,
    as_pathspecs,
    changes_in,
    parse_difference,
    run_diff,
    with_entries,
)
from hutch.client.git.working_files import are_exactly
from hutch.core.environments import Base

_MAX_STEPS = 500
"""Ends the walk where HEAD lacks much of the history that a branch starts from."""
_FILTER = re.compile(rb"filter\.(?!lfs\.[a-z]+$).*\.(clean|process)")
REPORT_SETTINGS = {
    "GIT_TRACE2_EVENT": "2",
    "GIT_TRACE2_CONFIG_PARAMS": "filter.*,core.repositoryformatversion",
}
"""Git then names these settings on standard error, which saves a run of `git config`."""
# Unlike plumbing, `log` obeys the user's settings, so each one that matters is overridden.
_LOG = (
    *("log", "--stdin", "-z", "--raw", "--format=%H %P", "--first-parent", "--no-diff-merges"),
    *("--no-abbrev", "--no-renames", "--no-relative", "--ignore-submodules=none", "--no-color"),
    *("--no-show-signature", "--no-notes", "--no-mailmap", "--no-decorate", "--encoding=none"),
)


class Line(NamedTuple):
    """The steps of a branch that HEAD lacks, with no merge among them."""

    head: str
    tip: str
    origin: str
    """The commit that they follow, which HEAD has."""
    touched: dict[str, Difference]
    """Each file that a step changed, at the origin and at the tip."""


class _Commit(NamedTuple):
    parents: list[str]
    changes: dict[str, Difference]


def read_lines(repository: Repository, bases: Mapping[str, Base], head: str) -> dict[str, Line]:
    """The line that leads to each of these tips, if there is one and the checkout is plain."""
    if not bases or may_be_sparse(repository):
        return {}
    limit = _MAX_STEPS * len(bases)
    done = repository.run(
        *(*_LOG, f"--max-count={limit}", "--"),
        input="".join(f"{each}\n" for each in (*bases, f"^{head}")).encode(),
        variables=NO_INDEX | REPORT_SETTINGS,
        check=False,
    )
    commits = {} if done.returncode else _parse_log(os.fsdecode(done.stdout))
    if done.returncode or len(commits) == limit or may_have_filters(done.stderr):
        return {}
    lines = (_line_to(head, tip, base, commits) for tip, base in bases.items())
    return {line.tip: line for line in lines if line}


def untaken_diff(repository: Repository, line: Line, *options: str) -> bytes | None:
    """The line's diff. None unless the user has left all of its files as they were.

    One run of git both compares HEAD with the origin and writes the diff.
    """
    if not line.touched:
        return b""
    pathspecs = as_pathspecs(line.touched)
    has_moved = line.head != line.origin
    old_files = {path: each.old for path, each in line.touched.items()}
    if (has_moved and not pathspecs) or not are_exactly(repository, old_files):
        return None
    # Git repeats a line that names no commit.
    script = f"{line.head} {line.origin}\n" * has_moved + f"-\n{line.tip} {line.origin}\n"
    arguments = (*options, "--stdin", "--no-commit-id", "--", *pathspecs)
    output = run_diff(repository, *arguments, input=script.encode()).stdout
    return output[2:] if output.startswith(b"-\n") else None


def pending_between(repository: Repository, line: Line) -> tuple[str, str] | None:
    """The two commits or trees between which the pending work lies. None if it is not plain."""
    moved = {}
    if line.touched and line.origin != line.head:
        pair = f"{line.head} {line.origin}"
        moved = dict(changes_in(repository, [pair], as_pathspecs(line.touched)))
    taken = taken_files(repository, line, moved)
    return None if taken is None else (with_entries(repository, line.origin, taken), line.tip)


def taken_files(
    repository: Repository, line: Line, moved: Mapping[str, Difference]
) -> dict[str, Version] | None:
    """The files that the user has as they are at the tip. None if the case is not plain.

    `moved` is what HEAD has changed since the line's origin.
    """
    taken = {path: moved[path].new for path in line.touched if path in moved}
    if any(version != line.touched[path].new for path, version in taken.items()):
        return None
    added = (path for path, each in line.touched.items() if each.new and not each.old)
    if None in taken.values() and any(path not in taken for path in added):
        return None  # The environment may have renamed what the user deleted or renamed.
    committed = {path: each.old for path, each in line.touched.items()} | taken
    return taken if are_exactly(repository, committed) else None


def may_be_sparse(repository: Repository) -> bool:
    """If so, a file that is missing may be in the index."""
    return (repository.git_folder / "info/sparse-checkout").exists()


def has_filters(repository: Repository) -> bool:
    return any(_FILTER.fullmatch(os.fsencode(key)) for key in repository.settings)


def may_have_filters(trace: bytes) -> bool:
    """Any repository has `core.repositoryformatversion`. Without it, git reported nothing."""
    names = re.findall(rb'"param":"(.*?)"[,}]', trace)
    return b"core.repositoryformatversion" not in names or any(map(_FILTER.fullmatch, names))


def _parse_log(text: str) -> dict[str, _Commit]:
    commits: dict[str, _Commit] = {}
    changes: dict[str, Difference] = {}
    fields = iter(text.split("\0")[:-1])
    for field in fields:
        if (header := field.lstrip("\n")).startswith(":"):
            changes[next(fields)] = parse_difference(header)
        else:
            commit, *parents = header.split()
            commits[commit] = _Commit(parents, changes := {})
    return commits


def _line_to(head: str, tip: str, base: Base, commits: Mapping[str, _Commit]) -> Line | None:
    touched: dict[str, Difference] = {}
    commit = tip
    while step := commits.get(commit):
        if commit in (base.commit, base.dirty) or len(step.parents) != 1:
            return None
        for path, changed in step.changes.items():
            touched[path] = Difference(changed.old, touched.get(path, changed).new)
        (commit,) = step.parents
    return Line(head, tip, commit, touched)
