"""Looking for secrets in the commits of an environment's branch."""

from collections.abc import Iterator, Mapping

from hutch.core.scrubbing import distinct_finder
from hutch.wire.messages.sharing import HeldSecret
from hutch.worker.git.lfs import digest_in
from hutch.worker.git.store import Store
from hutch.worker.git.trees import FILE, LINK, PROGRAM, Entry


class SecretSearch:
    """A secret that the user's version of a file holds already does not count."""

    def __init__(self, store: Store, names: Mapping[bytes, str], base: str) -> None:
        self._store, self._objects, self._trees = store, store.objects, store.trees
        self._names, self._base = names, base
        self._all = distinct_finder(names)
        self._in_blobs: dict[str, set[bytes]] = {}

    def up_to(self, tip: str) -> list[HeldSecret]:
        if not self._all:
            return []
        found = dict.fromkeys(self._added(tip, [self._base], is_current=True))
        listed = self._store.work.run("rev-list", "--first-parent", tip, f"^{self._base}")
        for commit in listed.decode().split():
            parents = self._objects.parents_of(commit) or [self._base]
            found |= dict.fromkeys(self._added(commit, parents, is_current=False))
            for secret in self._in(self._objects.read(commit).partition(b"\n\n")[2]):
                found[HeldSecret(name=self._names[secret], path=None, is_current=False)] = None
        return list(found)

    def _added(self, commit: str, parents: list[str], *, is_current: bool) -> Iterator[HeldSecret]:
        first, *others = map(self._objects.tree_of, parents)
        for path, old, new in self._trees.changed_files(first, self._objects.tree_of(commit)):
            if new and (held := self._in_file(path, new)):
                for earlier in filter(None, (old, *(self._trees.find(it, path) for it in others))):
                    held -= self._in_file(path, earlier)
                shown = self._all.scrub(path)
                for secret in sorted(held):
                    yield HeldSecret(name=self._names[secret], path=shown, is_current=is_current)

    def _in_file(self, path: bytes, entry: Entry) -> set[bytes]:
        if entry.mode in (FILE, PROGRAM, LINK) and entry.oid not in self._in_blobs:
            data, large_files = self._objects.read(entry.oid), self._store.large_files
            digest = digest_in(data)
            chunks = large_files.read(digest) if digest and large_files.has(digest) else [data]
            windows = (window for _, window in self._all.windows(chunks))
            self._in_blobs[entry.oid] = set[bytes]().union(*map(self._in, windows))
        return self._in(path) | self._in_blobs.get(entry.oid, set())

    def _in(self, data: bytes) -> set[bytes]:
        if not self._all.is_in(data):
            return set()
        return {each for each in self._names if distinct_finder([each]).is_in(data)}
