"""The commits that were made inside an environment, checked before they leave it."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from hutch.core.patterns import Patterns
from hutch.core.record_format import LARGEST_FILE
from hutch.core.scrubbing import adds_secret, distinct_finder
from hutch.core.text import one_line, path_text, size_text
from hutch.errors import Refused
from hutch.worker.git.bare import BareRepository
from hutch.worker.git.clone import Clone
from hutch.worker.git.ignores import is_reserved
from hutch.worker.git.inner_repository import commits_between
from hutch.worker.git.lfs import digest_in
from hutch.worker.git.objects import Objects
from hutch.worker.git.trees import LINK, SUBMODULE, Difference, Trees

_UNCOMMITTED_WORK = b"\nauthor Hutch <hutch@localhost> "
"""Marks the user's uncommitted work, also after a rebase has given its commit another id."""


class OwnCommits:
    def __init__(self, clone: Clone, secrets: Sequence[bytes]) -> None:
        self.commits: list[str] = []
        """Oldest first, without merges."""
        self.large_files: list[str] = []
        self._clone = clone
        self._secrets = secrets
        self._too_large: set[str] = set()
        files = clone.config.files
        self._protected = Patterns(files.hidden + files.read_only)
        self._included = Patterns(files.include)

    def pack(self) -> Iterator[bytes]:
        """Check the commits, then give them as a pack. The attributes are filled in by then."""
        clone = self._clone
        if not (clone.git.is_clone and (head := clone.git.head)):
            return
        with clone.quarantine() as quarantine:
            if not quarantine.commits([head], clone.user_commits):
                return
            repository = quarantine.verified([head], clone.user_commits)
            joins = self.check(repository)
            # Where files are hidden, the user has never seen the commits that these build on.
            known = () if clone.config.files.hidden else joins
            yield from repository.pack([head, *(f"^{commit}" for commit in known)])

    def check(self, repository: BareRepository) -> set[str]:
        """Check the commits in a verified repository. Returns the user's that they build on."""
        clone, heads = self._clone, self._clone.git.heads[:1]
        own = commits_between(repository, heads, clone.user_commits)
        joins = {parent for parents in own.values() for parent in parents} - own.keys()
        self._too_large = _too_large(repository, heads[0], joins) if own else set()
        with closing(Objects(repository, clone.layers.inode_pool)) as objects:
            trees = Trees(objects)
            for commit, parents in own.items():
                self._check(trees, commit, parents)
        return joins

    def _check(self, trees: Trees, commit: str, parents: list[str]) -> None:
        objects = trees.objects
        text = objects.read(commit)
        if self._has_secret(text.partition(b"\n\n")[2]):
            raise _refusal(commit, "has a secret in its message")
        if len(parents) > 1:
            return
        store, dirty = self._clone.store, self._clone.base.dirty
        users = store.objects.tree_of(dirty) if dirty and _UNCOMMITTED_WORK in text else None
        if not parents:
            raise _refusal(commit, "starts a history that is unrelated to the user's")
        for change in trees.changed_files(objects.tree_of(parents[0]), objects.tree_of(commit)):
            # Anybody can write that mark, so it excuses only what the user's work really has.
            if users and store.trees.find(users, change.path) == change.new:
                continue
            if not change.old and self._has_secret(change.path):
                raise _refusal(commit, "has a secret in a file's name")
            if fault := self._fault(objects, change):
                raise _refusal(commit, f"changes {one_line(path_text(change.path), 200)}, {fault}")
        if not users:
            self.commits.append(commit)

    def _fault(self, objects: Objects, change: Difference) -> str | None:
        path, old, new = change
        if self._protected.matches(path):
            return "which is hidden or read-only"
        if new is None or new.mode == SUBMODULE:
            return None
        if is_reserved(path, is_link=new.mode == LINK):
            return "a name that git reserves"
        if old is None and self._included.matches(path):
            return "which `files.include` keeps out of git"
        if new.oid in self._too_large:
            return f"which is larger than {size_text(LARGEST_FILE)}"
        data = objects.read(new.oid)
        if digest := digest_in(data):
            if self._clone.store.large_files.has(digest):
                self.large_files.append(digest)
            elif not old or old.oid != new.oid:
                return "a Git LFS file whose contents were not kept"

        def read_old() -> bytes:
            return objects.read(old.oid) if old and old.mode != SUBMODULE else b""

        return "which holds a secret" if adds_secret(self._secrets, data, read_old) else None

    def _has_secret(self, data: bytes) -> bool:
        return distinct_finder(self._secrets).is_in(data)


def _too_large(repository: BareRepository, head: str, known: set[str]) -> set[str]:
    """Git finds these without reading them."""
    options = (f"--filter=blob:limit={LARGEST_FILE + 1}", "--filter-print-omitted", "--quiet")
    listed = repository.run("rev-list", "--objects", *options, head, "--not", *known).decode()
    return {line[1:] for line in listed.split() if line.startswith("~")}


def _refusal(commit: str, fault: str) -> Refused:
    return Refused(
        f"the commit {commit[:12]}, made inside the environment, {fault}",
        hint="Nothing was changed. Rewrite that commit inside, or leave out --rebase or --commits.",
    )
