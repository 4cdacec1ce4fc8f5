"""Dropping the git objects and Git LFS files that no ref of a project leads to.

What is kept is first copied into a pack while steps go on. They then wait only while the little
that they have added is packed too, and the old files are removed.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from hutch.worker.git import repack
from hutch.worker.git.bare import lines
from hutch.worker.git.store import Store
from hutch.worker.system.disk import remove_tree, syncing_packs

_MOST_PACK_FILES = 32
_UPLOAD_LEASE_SECONDS = 3600
"""How long a client's upload is kept while no environment uses it.

The upload and the creation are separate calls, and the client may never make the second.
"""


def may_have_garbage(store: Store) -> bool:
    return bool(store.garbage_marked() or _expired_uploads(store))


def remove_if_unused(store: Store) -> bool:
    """Remove a project that has no branch and no upload. Call it within `unless_leased`."""
    if store.work.refs("refs/heads") or not _lease_has_expired(store.no_objects):
        return False
    store.objects.close()
    (store.work.folder / "HEAD").unlink()
    remove_tree(store.folder)
    return True


class Collection:
    """Call `finish` or `abandon` next. Nothing else may pack the project's objects meanwhile."""

    def __init__(self, store: Store) -> None:
        self._store, work = store, store.work
        self._marked = store.garbage_marked()
        with store.receiving:
            for ref in _expired_uploads(store):
                ref.unlink()
            options = ("-d", "-q", "-n", "--no-write-bitmap-index", "--geometric=2")
            for each in (store.base, *store.all_shared()):
                if len(os.listdir(each.objects / "pack")) > _MOST_PACK_FILES:
                    each.run(*syncing_packs(), "repack", *options)
            # Below a shallow boundary, only `work.git` may have a commit.
            uploaded = [] if store.shallow else store.bases()
        self._tips, self._bases = list(work.held(self._present_tips())), store.bases()
        self._known = [f"^{each}" for each in (*self._tips, *uploaded)]
        self._large_files = set(store.large_files_in([*self._tips, *self._bases]))
        before = repack.packs(work)
        self._kept = self._pack([*self._tips, *(f"^{each}" for each in uploaded)])
        self._new = self._kept - before

    def finish(self) -> None:
        """Call it within `unless_leased`, with current refs, while no step writes objects."""
        store, work = self._store, self._store.work
        kept = self._kept | self._pack(self._known, "--all")
        self._new = set()  # From here on it may have the only copies.
        for each in repack.packs(work) - kept:
            repack.remove_pack(each)
        for _, path in repack.loose_objects(work):
            os.unlink(path)
        for leftover in work.objects.glob("*/tmp_*"):  # Of a git that was killed.
            leftover.unlink()
        store.objects.close()
        self._collect_large_files()
        store.unmark_garbage(self._marked)

    def abandon(self) -> None:
        """Give back the room that the copy took."""
        for each in self._new:
            repack.remove_pack(each)

    def _pack(self, revisions: list[str], *more: str) -> set[Path]:
        work = self._store.work
        options = ("--revs", "--local", "--non-empty", *more)
        return repack.pack_objects(work, lines(revisions), *options)

    def _present_tips(self) -> set[str]:
        tips = set()
        for ref in self._store.work.refs("refs"):
            with suppress(FileNotFoundError):
                tips.add(ref.read_text(errors="replace").strip())
        return set(filter(str.isalnum, tips))

    def _collect_large_files(self) -> None:
        store = self._store
        if store.large_files.folder.exists():
            added = store.revisions(
                [*self._present_tips(), *store.bases()], [*self._tips, *self._bases]
            )
            kept = self._large_files.union(store.large_files_in(added))
            for file in store.large_files.folder.iterdir():
                if file.name not in kept and _lease_has_expired(file):
                    file.unlink()


def _expired_uploads(store: Store) -> list[Path]:
    return list(filter(_lease_has_expired, store.work.refs("refs/work")))


def _lease_has_expired(path: Path) -> bool:
    return path.stat().st_mtime < time.time() - _UPLOAD_LEASE_SECONDS
