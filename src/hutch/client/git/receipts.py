"""What Hutch notes about a hand-over. A note counts only while the repository bears it out.

It settles two things that content cannot. One is whether a file of the user's came from the
environment, which has since undone it. The other is whether the user reworked it, or resolved
a conflict with it, before they committed.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from hutch.client.git.file_merges import Version
from hutch.client.git.refs import APPLIED, applied_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import changes_in, entries_at

TRAILER = "Hutch-Environment"

_APPLIED, _CONFLICT = "hutch: applied ", "hutch: conflicts with "
_MAX_REFLOG = 5000


def receipt(repository: Repository, env: str, tip: str, tree: str) -> dict[str, str]:
    """The ref to set once the user has been given `tree`."""
    return {applied_ref(env): repository.internal_commit(tree, tip, message="Taken")}


def given_trees(repository: Repository, env: str, steps: Collection[str]) -> list[str]:
    """What was last given of the environment, and of others that share these commits with it."""
    listed = repository.git("for-each-ref", "--format=%(refname) %(tree) %(parent)", APPLIED)
    rows = (line.split() for line in listed.split("\n") if line)
    return [row[1] for row in rows if row[0] == applied_ref(env) or row[-1] in steps]


def naming(repository: Repository, env: str, *revisions: str) -> list[str]:
    """The commits whose message says that they hold the environment's work."""
    pattern = f"--grep=^ *{TRAILER}: {env.replace('.', '[.]')}[[:space:]]*$"
    return repository.git("rev-list", "--basic-regexp", pattern, *revisions, "--").split()


def note_staged(repository: Repository, head: str, tree: str, *, conflicts: bool) -> None:
    """The next entry in HEAD's reflog then tells whether the user committed or gave up."""
    message = (_CONFLICT if conflicts else _APPLIED) + tree
    repository.run("update-ref", "-m", message, "HEAD", head, head, check=False)


def reworked(
    repository: Repository, env: str, head: str, paths: Collection[str]
) -> dict[str, dict[Version, Version]]:
    """For each file, the versions that the user made of one of the environment's, and of which."""
    options = ("--no-show-signature", f"--max-count={_MAX_REFLOG}", "--format=%H %gs")
    reflog = repository.git("reflog", "show", *options, "HEAD", "--", check=False).split("\n")
    found: dict[str, dict[Version, Version]] = defaultdict(dict)
    for (commit, action), (_, note) in pairwise(line.partition(" ")[::2] for line in reflog):
        if not (note.startswith((_CONFLICT, _APPLIED)) and action.startswith("commit")):
            continue
        changed = {path: each for path, each in changes_in(repository, [commit]) if path in paths}
        ours, tree = {path: each.new for path, each in changed.items()}, note.split()[-1]
        if naming(repository, env, "--no-walk", commit) and repository.is_ancestor(commit, head):
            ours = entries_at(repository, commit, paths)  # The user may have kept their own side.
        if not ours or repository.run("cat-file", "-e", tree, check=False).returncode:
            continue
        for path, theirs in entries_at(repository, tree, ours).items():
            if note.startswith(_CONFLICT) or (
                path in changed and _is_made_from(repository, *changed[path], theirs)
            ):
                found[path].setdefault(ours[path], theirs)
    return found


def _is_made_from(repository: Repository, old: Version, new: Version, theirs: Version) -> bool:
    """`git restore` undoes an apply without a trace in the reflog, so the lines must agree too."""
    before, after, given = (
        set(repository.run("cat-file", "blob", each.oid, check=False).stdout.split(b"\n"))
        if each
        else set()
        for each in (old, new, theirs)
    )
    added = {line for line in given - before if line.strip()}
    had_conflict = any(line.startswith(b"<<<<<<< ") for line in added)
    return had_conflict or 2 * len(added & after) > len(added)
