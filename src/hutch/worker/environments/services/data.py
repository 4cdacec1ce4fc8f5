"""What services keep: their own file systems and their volumes, each a stack of layers.

A snapshot holds them all in one table. The keys made here have a colon, unlike a service's name.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from hutch.core.config import Volume
from hutch.worker.images.store import Image
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.copier import copy_attributes, merge
from hutch.worker.layers.shrinking import shrink
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import View
from hutch.worker.sandbox.sandbox import Sandbox

VOLUME_FOLDER = "/data"
"""Where a volume's layers have its files. The top of an overlay keeps no owner or mode."""
_MOST_LINKS = 40


def volume_key(service: str, volume: Volume) -> str:
    return f"volume:{volume.name}" if volume.name else f"anonymous:{service}:{volume.to}"


def completion_key(service: str) -> str:
    """It has no layers, and says that a service which runs once has done so."""
    return f"completed:{service}"


def is_private_to(service: str, key: str) -> bool:
    return key == service or key.startswith(f"anonymous:{service}:")


class Data:
    """One mounted stack."""

    def __init__(self, store: LayerStore, sandbox: Sandbox, base_depth: int) -> None:
        self.sandbox = sandbox
        self.stack = sandbox.stack
        """As of the last capture."""
        self._store = store
        self._base_depth = base_depth
        self._compactor = Compactor(store)
        sandbox.counted_layers = self.stack[base_depth:]

    def capture(self, *, thorough: bool) -> None:
        self.sandbox.own_layers = self.stack[self._base_depth :]
        draft = self.sandbox.capture(thorough=thorough)
        depth, has_limit = self._base_depth, self.sandbox.has_limit
        if draft and shrink(
            self._store, draft, self.stack, depth, has_limit=has_limit, for_mount=False
        ):
            shorter = self._compactor.shortened(self.stack, self._base_depth)
            self.stack = (*shorter, self._store.seal(draft))

    def go_on_from(self, stack: Stack) -> None:
        self._compactor.abandon()
        self.stack = stack

    def close(self) -> None:
        self.sandbox.abandon()
        self._compactor.abandon()


def new_volume(store: LayerStore, places: Iterable[tuple[Image, str]]) -> Stack:
    """A volume's first layer, with the files of the first image that has any at its place.

    An empty folder still gives its owner and mode.
    """
    found = [(image, folder_in(store.view(image.layers), path)) for image, path in places]
    folders = [(image.layers, path) for image, path in found if path]
    filled = [(layers, path) for layers, path in folders if store.view(layers).list(path)]
    layers, path = next(iter(filled or folders), ((), ""))
    with store.building(key := f"volume {layers} {path}"):
        if not (stack := store.recall(key)):
            with store.draft() as draft:
                copy_folder(store.view(layers), path, Path(f"{draft}{VOLUME_FOLDER}"))
                store.remember(key, stack := (store.seal(draft),))
    return stack


def copy_folder(view: View, path: str, target: Path) -> None:
    target.mkdir()
    if path and (found := view.find(path)):
        merge([Path(each) for each in reversed(view.folders(path))], target, below=View([]))
        copy_attributes(found.source, str(target), found.status)


def folder_in(view: View, path: str) -> str | None:
    """The folder that an absolute path leads to, as in /var/run/postgresql, with no link left."""
    resolved, pending, links = list[str](), path.split("/"), 0
    while pending:
        if (name := pending.pop(0)) in ("", ".", ".."):
            resolved = resolved[:-1] if name == ".." else resolved
        elif not (found := view.find("/".join([*resolved, name]))):
            return None
        elif stat.S_ISDIR(found.status.st_mode):
            resolved.append(name)
        elif stat.S_ISLNK(found.status.st_mode) and (links := links + 1) <= _MOST_LINKS:
            target = os.readlink(found.source)
            resolved, pending = [] if target[0] == "/" else resolved, target.split("/") + pending
        else:
            return None
    return "/".join(resolved)
