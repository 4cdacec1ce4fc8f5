"""One project's git data on a worker.

`base.git` holds the history that the user sent. `work.git` has it as an alternate, and holds
branches, records and uncommitted work. An environment reads neither, but a folder under `shared`.
Only those that earlier releases created read `base.git`.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from hutch.util.files import write_atomically
from hutch.util.threads import try_locks
from hutch.wire.messages.git import KnownCommits, MissingContent, RefNamespace
from hutch.worker.git.bare import BareRepository, lines
from hutch.worker.git.lfs import LONGEST_POINTER, LargeFiles, digest_in
from hutch.worker.git.objects import Objects
from hutch.worker.git.shared_objects import SharedObjects
from hutch.worker.git.trees import Trees
from hutch.worker.git.visible_trees import VisibleTrees
from hutch.worker.layers.inode_pool import InodePool

_MOST_ADVERTISED = 64


class Store:
    def __init__(self, folder: Path, inode_pool: InodePool) -> None:
        self.folder = folder
        self.base = BareRepository(folder / "base.git")
        self.work = BareRepository(folder / "work.git")
        self.objects = Objects(self.work, inode_pool)
        self.trees = Trees(self.objects)
        self.visible_trees = VisibleTrees(
            self.trees, lambda oid: self.work.ref(f"refs/submodule/{oid}")
        )
        self.large_files = LargeFiles(folder / "lfs")
        self.no_objects = folder / "no-objects"
        """Its mtime starts the lease. Earlier releases mounted it where files are hidden."""
        self.receiving = threading.RLock()
        self._garbage_mark = folder / "has-garbage"
        self._leases: set[object] = set()
        self._leasing = threading.Lock()

    def prepare(self, oid: str) -> None:
        """Create the repositories if need be, with the hash algorithm that `oid` was made by."""
        if self.work.exists():
            return
        with self.receiving:
            algorithm = "sha256" if len(oid) == 64 else "sha1"
            if not self.work.exists():
                self.base.create(algorithm)
                self.no_objects.mkdir(exist_ok=True)
                self.work.create(algorithm, alternate=self.base)

    def shared(self, name: str) -> SharedObjects:
        return SharedObjects(self.folder / "shared" / name, self.work)

    def all_shared(self) -> list[SharedObjects]:
        return [each for each in map(self.shared, _names(self.folder / "shared")) if each.exists()]

    def share(self, target: SharedObjects, commits: Iterable[str]) -> None:
        """Let the readers of `target` have these commits, with their history and submodules."""
        with self.receiving:
            commits = list(dict.fromkeys(commits))
            first = self.shared("first")
            if commits and not target.tips() and (tips := first.tips()):
                excluded = (f"^{commit}" for commit in commits)
                if tips[0] in commits or not self.work.run("rev-list", "-1", tips[0], *excluded):
                    target.link(first, tips)
            self.mend_shared([target])
            target.add([*commits, *self.submodule_commits(commits)], self.submodule_shallow)

    def share_submodules(self, target: SharedObjects, commit: str) -> None:
        with self.receiving:
            target.add(self.submodule_commits([commit]), self.submodule_shallow)

    def mend_shared(self, parts: Iterable[SharedObjects] | None = None) -> None:
        for each in parts or self.all_shared():
            each.mend(self.submodule_shallow)

    def submodule_commits(self, commits: Iterable[str]) -> list[str]:
        """Those that the commits point to, and that have been uploaded."""
        trees = map(self.objects.tree_of, commits if self.has_submodules else ())
        found = {oid for tree in trees for _, oid, _ in self.visible_trees.submodules(tree)}
        return sorted(self.base.held(found))

    @property
    def excludes(self) -> bytes:
        return _contents(self.folder / "exclude")

    def set_excludes(self, excludes: bytes) -> None:
        if excludes != self.excludes:
            write_atomically(self.folder / "exclude", excludes)

    @property
    def shallow(self) -> list[str]:
        return _contents(self.base.folder / "shallow").decode().split()

    def known_commits(self, commit: str, dirty: str | None) -> KnownCommits:
        """Tell a client what it need not upload, and renew the lease on that."""
        self.prepare(commit)
        os.utime(self.no_objects)
        has_commit = self._has_ref(self.base, f"refs/base/{commit}")
        has_dirty = dirty is None or self._renew_lease(dirty)
        bases = [] if has_commit and has_dirty else self.bases()
        return KnownCommits(
            has_commit=has_commit, has_dirty=has_dirty, bases=bases, shallow=self.shallow
        )

    def _renew_lease(self, commit: str) -> bool:
        """Returns whether that upload is still held."""
        with self.receiving:
            if is_held := self._has_ref(self.work, ref := f"refs/work/{commit}"):
                self.work.set_ref(ref, commit)
            return is_held

    def release_upload_lease(self) -> None:
        """From here on, only environments keep the store from being collected."""
        os.utime(self.no_objects, (0, 0))

    def bases(self) -> list[str]:
        """The uploaded commits that are intact, newest first."""
        newest = (ref.name for ref in self.base.refs("refs/base")[:_MOST_ADVERTISED])
        return [commit for commit in newest if self._has_ref(self.base, f"refs/base/{commit}")]

    def all_bases(self) -> list[str]:
        return _names(self.base.folder / "refs/base")

    def filtered_commits(self) -> dict[str, str]:
        """The commits that stand for the user's where files are hidden, each with the real one."""
        folder = self.folder / "filtered"
        return {commit: (folder / commit).read_text() for commit in _names(folder)}

    def add_filtered_commit(self, commit: str, real: str) -> None:
        write_atomically(self.folder / "filtered" / commit, real.encode(), parents=True)

    def receive(
        self,
        namespace: RefNamespace,
        tip: str | None,
        index_size: int,
        chunks: Iterable[bytes],
        *,
        gitlink: str | None = None,
        shallow: Sequence[str] = (),
    ) -> None:
        if tip:
            self.prepare(tip)
        repository = self.work if namespace == "work" else self.base
        with self.receiving:
            is_first = namespace == "base" and not os.listdir(self.base.objects / "pack")
            repository.add_pack(index_size, chunks)
            if tip is None:
                return
            self.objects.read(tip)
            if namespace == "submodule":
                boundary = {*self.submodule_shallow, *self.base.held(shallow)}
                write_atomically(self.folder / "submodule-shallow", lines(sorted(boundary)))
            else:
                for each in {repository, self.work}:
                    self._mark_shallow(each, shallow)
            holder = self.base if namespace == "base" else self.work
            holder.set_ref(f"refs/{namespace}/{gitlink or tip}", tip)
            if is_first and not self.shared("first").exists():
                # This pack is the history of one commit and nothing else, so it needs no copy.
                self.shared("first").link(self.base, [tip])
            self.mend_shared()

    @property
    def has_submodules(self) -> bool:
        return (self.work.folder / "refs/submodule").exists()

    @property
    def submodule_shallow(self) -> list[str]:
        """Apart from `shallow`, so that a shallow submodule does not make its parent look so."""
        return _contents(self.folder / "submodule-shallow").decode().split()

    def missing_content(self, commit: str) -> MissingContent:
        """The submodules and Git LFS files of a commit that have not been uploaded."""
        tree = self.objects.tree_of(commit)
        large_files = self.visible_trees.large_files(self.visible_trees.with_submodules(tree))
        submodules = {
            path: oid
            for path, oid, files in self.visible_trees.submodules(tree)
            if not (files and self.objects.has(oid))
        }
        uploaded = self.base.held(_names(self.work.folder / "refs/submodule") if submodules else [])
        return MissingContent(
            submodules,
            {path: oid for path, oid in large_files.items() if not self.large_files.has(oid)},
            KnownCommits(
                has_commit=False, has_dirty=False, bases=[*uploaded], shallow=self.submodule_shallow
            ),
        )

    def revisions(self, wanted: Iterable[str], known: Iterable[str]) -> list[str]:
        """Arguments for `git rev-list` that select `wanted` without what `known` reaches."""
        return [*wanted, *(f"^{oid}" for oid in set(known) if self.objects.has(oid))]

    def large_files_in(self, revisions: Iterable[str]) -> Iterator[str]:
        if not self.large_files.folder.exists():
            return
        options = (f"--filter=blob:limit={LONGEST_POINTER}", "--no-object-names", "--stdin")
        for oid in self.work.run("rev-list", "--objects", *options, input=lines(revisions)).split():
            digest = digest_in(self.objects.read(oid.decode()))
            if digest and self.large_files.has(digest):
                yield digest

    @contextmanager
    def lease(self) -> Iterator[None]:
        """During the block, no object is dropped, not even one that no ref leads to."""
        with self._leasing:
            self._leases.add(lease := object())
        try:
            yield
        finally:
            self._leases.remove(lease)

    @contextmanager
    def unless_leased(self) -> Iterator[bool]:
        """Yields whether no lease or upload is under way. If so, none begins during the block."""
        with self._leasing, try_locks(self.receiving) as is_free:
            yield is_free and not self._leases

    def mark_garbage(self) -> None:
        """Note that some objects may no longer be needed."""
        with suppress(OSError):  # Deleting must work on a full disk.
            self._garbage_mark.touch()

    def garbage_marked(self) -> int | None:
        """When that was last noted, unless a collection has followed."""
        with suppress(FileNotFoundError):
            return self._garbage_mark.stat().st_mtime_ns
        return None

    def unmark_garbage(self, marked: int | None) -> None:
        if marked == self.garbage_marked():
            self._garbage_mark.unlink(missing_ok=True)

    def _has_ref(self, repository: BareRepository, ref: str) -> bool:
        """After a power cut, a ref or its pack may be empty. The client then sends it again."""
        oid = repository.ref(ref)
        return oid is not None and self.objects.has(oid)

    def _mark_shallow(self, repository: BareRepository, commits: Iterable[str]) -> None:
        """Add those of `commits` that lack a parent to the repository's `shallow` file."""
        parents = {
            each: self.objects.parents_of(each) for each in commits if self.objects.has(each)
        }
        if not parents:
            return
        query = lines(chain(parents, *parents.values()))
        held = set(
            repository.run("cat-file", "--batch-check=%(objectname)", input=query)
            .decode()
            .split("\n")
        )
        if shallow := {oid for oid in parents if oid in held and not held.issuperset(parents[oid])}:
            path = repository.folder / "shallow"
            write_atomically(path, lines(sorted(shallow.union(_contents(path).decode().split()))))


def _names(folder: Path) -> list[str]:
    """Without those of temporary files."""
    return [name for name in os.listdir(folder) if name.isalnum()] if folder.exists() else []


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
