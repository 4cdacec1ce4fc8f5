"""A stack, mounted."""

import errno
import itertools
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hutch.core.text import path_text
from hutch.errors import ConfigError, InvalidInput, Refused, Unavailable
from hutch.worker.layers.copier import Copier, copy_folder_attributes, make_folders
from hutch.worker.layers.deltas import size_when_whole
from hutch.worker.layers.link_copies import LinkCopies
from hutch.worker.layers.link_joiner import LinkJoiner
from hutch.worker.layers.root import Root, explained
from hutch.worker.layers.store import LayerStore, Stack, missing_layer
from hutch.worker.layers.view import Found
from hutch.worker.system import linux
from hutch.worker.system.mounts import PRIVATE
from hutch.worker.system.reserve import Space

_numbers = itertools.count()


@dataclass(frozen=True)
class Bind:
    target: str
    source: str | Path | Callable[[], int] | None = None
    """A path of the worker's, or a maker of a finished mount. None makes the target read-only."""
    writable: bool = False
    watched: str | None = None
    """The source's path, if the user may replace it while it is mounted."""


class Overlay:
    """With an `upper` folder it takes writes; the folder is the caller's to seal or drop."""

    def __init__(
        self, store: LayerStore, stack: Stack, binds: Sequence[Bind] = (), upper: Path | None = None
    ) -> None:
        self.stack = stack
        self.path = PRIVATE / f"root-{next(_numbers)}"
        covered = [bind.target for bind in binds]
        try:
            self._links = LinkCopies(store, stack, upper, covered) if upper else None
        except FileNotFoundError:
            raise missing_layer() from None
        self.joiner: LinkJoiner | None = None
        """There is one if there is an upper folder."""
        self._watched = {bind.watched: _identity(bind.watched) for bind in binds if bind.watched}
        with ExitStack() as undo:
            self.path.mkdir()
            undo.callback(self.path.rmdir)
            try:
                whole = _whole_files(store, stack, undo)
            except (OSError, Refused):
                if upper:
                    raise
                whole = []  # On a full disk, all other files can still be read.
            # Layers are named from the working folder: the options must fit in one page.
            lower = (*stack, *(os.path.relpath(each, store.folder) for each in whole))
            options = f"userxattr,lowerdir={':'.join(reversed(lower))}"
            if upper:
                work = store.make_draft()
                undo.callback(store.discard, work)
                # Without `volatile`, every unmount would sync the whole file system.
                options += f",upperdir={upper},workdir={work},volatile"
            try:
                linux.mount("hutch", self.path, "overlay", linux.MS_NODEV, options)
            except OSError as error:
                raise _explained(error, store, stack) from None
            undo.callback(linux.unmount, self.path)
            # With no room for its work folder, an overlay is mounted read-only, and stays so.
            if upper and os.statvfs(self.path).f_flag & os.ST_RDONLY:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self.root = Root(os.open(self.path, os.O_PATH))
            undo.callback(self.root.close)
            if upper and self._links:
                has_links = not self._links.has_all
                self.joiner = LinkJoiner(store, stack, upper, self.path, self.root, has_links)
                self.root.before_write = self.joiner.join if has_links else None
                undo.callback(self.joiner.close)
                for path in self._links.files:
                    self.joiner.note_linked(path)
            for bind in binds:
                self._attach(bind, can_write=upper is not None)
            self._undo = undo.pop_all()
        self._is_mounted = True

    def close(self) -> None:
        if self._links and self._is_mounted:
            self._links.check()  # For the last time, since files may now be moved out of `upper`.
        self._is_mounted = False
        self._undo.close()

    def finish_draft(self, draft: Path) -> None:
        """Call it on the upper folder, or on each copy of its changes, before that is sealed."""
        assert self._links, "the overlay has no upper folder"
        if self._is_mounted:
            self._links.check()
        self._links.drop_unchanged(draft)

    @property
    def copied_bytes(self) -> int:
        """What the upper folder held before anything was written."""
        return self._links.size if self._links else 0

    def unchanged_copies(self) -> set[str]:
        """What is in the upper folder without being a change, as `/path`."""
        return {f"/{path}" for path in self._links.check()} if self._links else set()

    def has_stale_binds(self) -> bool:
        """A bind holds on to its file, even once an editor has renamed another into its place."""
        return any(_identity(path) != identity for path, identity in self._watched.items())

    def without_binds(self) -> Root:
        return Root(linux.clone_tree(self.path, recursive=False))

    def attach(self, bind: Bind) -> None:
        """Add a bind to an overlay that has an upper folder, before anything runs on it."""
        self._attach(bind, can_write=True)

    def _attach(self, bind: Bind, can_write: bool) -> None:
        with ExitStack() as open_now:
            if bind.source is None:
                # What is missing, or is a link, has nothing to be mounted on.
                with suppress(OSError):
                    target = self.root.open(bind.target, os.O_PATH, linux.RESOLVE_NO_SYMLINKS)
                    open_now.callback(os.close, target)
                    with linux.descriptor(linux.clone_tree(target)) as tree:
                        linux.restrict_tree(tree, writable=False)
                        linux.attach_tree(tree, target)
                return
            tree = open_now.enter_context(linux.descriptor(_tree(bind.source, bind.writable)))
            try:
                target = self.root.open(bind.target, os.O_PATH)
            except FileNotFoundError:
                if not can_write:
                    return
                target = self._make_mount_point(bind.target, os.fstat(tree).st_mode)
            open_now.callback(os.close, target)
            linux.attach_tree(tree, target)

    def _make_mount_point(self, path: str, mode: int) -> int:
        try:
            with explained(path):
                return self.root.make_mount_point(path, mode)
        except (InvalidInput, Refused) as error:
            raise ConfigError(
                f"nothing can be mounted at {path}: {error.message}",
                hint="Choose another `to` in `mounts`. On the host image, /usr and /opt are "
                "read-only.",
            ) from None


def _whole_files(store: LayerStore, stack: Stack, undo: ExitStack) -> list[Path]:
    """Folders to put on top of a stack, which cover its deltas with whole files."""
    view, folders = store.view(stack, cached=True), []
    if not (shown := view.deltas()):
        return []
    for path, (found, header) in shown.items():
        folders.append(store.whole_copies.acquire(header, partial(_assemble, path, found)))
        undo.callback(store.whole_copies.release, header)
    # A folder shows the attributes of its topmost part, which differ from stack to stack.
    top = store.make_draft()
    undo.callback(store.discard, top)
    copy_folder_attributes(view, make_folders(shown, top), top)
    return [*folders, top]


def _assemble(path: str, delta: Found, target: str) -> None:
    if (space := Space.of(delta.source)).lacks_room_for(size_when_whole(*delta)):
        raise space.refusal(f"a whole copy of /{path_text(path)}")
    Copier().copy(delta.source, target, delta.status)


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _tree(source: str | Path | Callable[[], int], writable: bool) -> int:
    if callable(source):
        return source()
    tree = linux.clone_tree(source)
    try:
        linux.restrict_tree(tree, writable=writable)
    except OSError:
        os.close(tree)
        raise
    return tree


def _explained(error: OSError, store: LayerStore, stack: Stack) -> Exception:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return error
    if not store.has(stack):
        return missing_layer()
    return Unavailable(
        f"cannot mount an overlay file system in the state folder ({error.strerror})",
        hint="Hutch needs Linux 5.12 or later, and HUTCH_HOME on a local file system such as ext4, "
        "XFS or Btrfs. In a container, put it on a volume.",
    )
