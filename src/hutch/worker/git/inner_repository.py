"""Reading the .git inside an environment as untrusted data.

Git never opens it outside a container. Refs are parsed here. Objects are offered to git in a
scratch repository of the worker's own, as a server quarantines a push, so that no configuration,
hook or alternate from inside is read.
"""

import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hutch.errors import Error, Refused
from hutch.worker.git.bare import BareRepository, lines
from hutch.worker.git.origin import is_ref_name
from hutch.worker.git.private_git import BORROWED_OBJECTS
from hutch.worker.git.store import Store
from hutch.worker.layers.copier import Copier
from hutch.worker.layers.deltas import is_delta
from hutch.worker.layers.view import Found, View

_LARGEST_FILE = 16 << 20
_LOOSE = re.compile(r"[0-9a-f]{2}/(?:[0-9a-f]{38}|[0-9a-f]{62})")
_PACK = re.compile(r"pack/[\w-]+\.pack", re.ASCII)
_LOOSE_COMMIT = re.compile(rb"commit \d+\0tree [0-9a-f]+\n((?:parent [0-9a-f]+\n)*)")


class InnerRepository:
    def __init__(self, store: Store, view: View, folder: str) -> None:
        """`folder` is the git folder's path in `view`."""
        self.store = store
        self.view = view
        self.folder = folder.strip("/")

    def find(self, name: str) -> Found | None:
        """A regular file."""
        found = self.view.find(f"{self.folder}/{name}")
        return found if found and stat.S_ISREG(found.status.st_mode) else None

    def read(self, name: str) -> str:
        """A small text file. Empty if there is none."""
        if not (found := self.find(name)):
            return ""
        with found.open() as file:
            return os.fsdecode(file.read(min(found.status.st_size, _LARGEST_FILE)))

    @property
    def is_clone(self) -> bool:
        """False once the repository has been removed, or replaced by another."""
        return bool(self.head) and BORROWED_OBJECTS in self.read("objects/info/alternates")

    @cached_property
    def head_ref(self) -> str | None:
        """The current branch's full name."""
        found = re.fullmatch(r"ref: (refs/[^\0\n]{1,1000})\n?", self.read("HEAD"))
        return found[1] if found and is_ref_name(found[1]) else None

    @cached_property
    def head(self) -> str | None:
        return self.resolve(self.head_ref or "HEAD")

    @cached_property
    def heads(self) -> list[str]:
        """The commits that the files are made from: HEAD, and those of a merge under way."""
        merging = filter(self._is_id, self.read("MERGE_HEAD").split()[:64])
        return [self.head, *merging] if self.head else []

    @property
    def is_rebasing(self) -> bool:
        return any(
            self.view.find(f"{self.folder}/{name}") for name in ("rebase-merge", "rebase-apply")
        )

    def resolve(self, ref: str) -> str | None:
        with suppress(OSError):
            text = self.read(ref).strip() or self._packed_refs.get(ref, "")
            return text if self._is_id(text) else None
        return None

    def refs(self) -> dict[str, str]:
        walked = self.view.walk(f"{self.folder}/refs")
        loose = (path.removeprefix(f"{self.folder}/") for path, _ in walked)
        found = self._packed_refs | {ref: self.resolve(ref) or "" for ref in loose}
        return {ref: oid for ref, oid in sorted(found.items()) if self._is_id(oid)}

    def copy_index(self, folder: Path) -> None:
        for name, found in self.view.list(self.folder).items():
            is_index = name == "index" or name.startswith("sharedindex.")
            if is_index and stat.S_ISREG(found.status.st_mode):
                Copier().copy_contents(found.source, str(folder / name), found.status)

    def loose_parents(self, commit: str) -> list[str] | None:
        """None unless the commit is a loose object."""
        if found := self.find(f"objects/{commit[:2]}/{commit[2:]}"):
            with suppress(zlib.error), found.open() as file:
                start = zlib.decompressobj().decompress(file.read(4096), 4096)
                if header := _LOOSE_COMMIT.match(start):
                    return header[1].decode().split()[1::2]
        return None

    @cached_property
    def _packed_refs(self) -> dict[str, str]:
        listed = (line.partition(" ") for line in self.read("packed-refs").split("\n"))
        return {ref: oid for oid, _, ref in listed}

    def _is_id(self, text: str) -> bool:
        size = 64 if self.store.objects.algorithm == "sha256" else 40
        return len(text) == size and not text.strip("0123456789abcdef")


class Quarantine:
    """Scratch repositories with the objects that an environment can read, and no others."""

    def __init__(
        self,
        inner: InnerRepository,
        checkout: View,
        folder: Path,
        borrowed: BareRepository | None,
        hides: bool,
    ) -> None:
        """`checkout` shows the base layers. With `hides`, the history is not the user's."""
        self._inner = inner
        self._checkout = checkout
        self._folder = folder
        self._borrowed = borrowed
        self._hides = hides
        self.unverified = self._create("unverified")
        """Nothing has checked that these objects are what their names say."""
        for name, found in self._files(inner.view):
            target = self.unverified.objects / name
            if _LOOSE.fullmatch(name):
                target.parent.mkdir(exist_ok=True)
                if is_delta(*found):
                    Copier().copy_contents(found.source, str(target), found.status)
                else:
                    target.symlink_to(found.source)
            elif _PACK.fullmatch(name) and not target.exists():
                with suppress(Error), self.unverified.stream_to("index-pack", "--stdin") as sink:
                    sink.writelines(found.chunks())

    def commits(self, tips: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
        with _explained():
            return commits_between(self.unverified, tips, known)

    def verified(self, tips: Iterable[str], known: Iterable[str]) -> BareRepository:
        """A repository with these commits, hashed anew and checked as a server checks a push."""
        repository = self._create("verified")
        held = [f"^{oid}" for oid in repository.held(list(known))]
        tips = list(tips)
        with _explained():
            with repository.stream_to("index-pack", "--stdin", "--strict") as sink:
                sink.writelines(self.unverified.pack([*tips, *held]))
            check = ("rev-list", "--objects", "--quiet", "--stdin")
            repository.run(*check, input=lines([*(f"{tip}^{{commit}}" for tip in tips), *held]))
        return repository

    def _create(self, name: str) -> BareRepository:
        store, repository = self._inner.store, BareRepository(self._folder / name)
        repository.create(store.objects.algorithm, self._borrowed)
        if not self._hides and store.shallow:
            (repository.folder / "shallow").write_bytes(lines(store.shallow))
        # The worker wrote the checkout's packs itself.
        for path, found in self._files(self._checkout):
            if path.startswith("pack/"):
                (repository.objects / path).symlink_to(found.source)
        return repository

    def _files(self, view: View) -> Iterator[tuple[str, Found]]:
        top = f"{self._inner.folder}/objects"
        for path, found in view.walk(top):
            if stat.S_ISREG(found.status.st_mode):
                yield path.removeprefix(f"{top}/"), found


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Refused(
            f"the git history inside the environment cannot be used: {error}",
            hint="`git fsck` inside shows what is wrong. A plain merge needs only the files.",
        ) from None


def commits_between(
    repository: BareRepository, tips: Iterable[str], known: Iterable[str]
) -> dict[str, list[str]]:
    """What `tips` reach and `known` do not, oldest first, each with its parents."""
    options = ("--ignore-missing", "--parents", "--topo-order", "--reverse", "--stdin")
    revisions = lines([*tips, *(f"^{commit}" for commit in known)])
    listed = repository.run("rev-list", *options, input=revisions).decode()
    return {each: parents for each, *parents in map(str.split, listed.splitlines())}
