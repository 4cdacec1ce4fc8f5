"""The images that a worker holds: one small file each, which names layers."""

import errno
import os
import re
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from hutch.errors import Damaged, InvalidInput, NotFound
from hutch.util.files import write_atomically
from hutch.wire.messages.images import ANONYMOUS, ImageInfo, ImageSettings
from hutch.worker.layers.copier import copy_files
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import Found

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_ID = re.compile(r"(sha256|sha512|host):[0-9a-f]{16,128}")
_HOST_KEPT_SECONDS = 86_400


class Image(ImageSettings, frozen=True, kw_only=True):
    id: str
    layers: Stack
    binds: tuple[str, ...] = ()
    """Folders of this machine, to be bound read-only at the same path."""

    @property
    def is_host(self) -> bool:
        return self.id.startswith("host:")


class ImageStore:
    def __init__(self, folder: Path, layers: LayerStore) -> None:
        folder.mkdir(exist_ok=True)
        self.layers = layers
        self._folder = folder
        self._names_file = folder / "names"
        self._names_lock = threading.Lock()
        self._cache: dict[str, Image] = {}
        """Every command asks for its image. Replaced after a change, so a late read is dropped."""

    def get(self, id: str) -> Image:
        cache = self._cache
        if image := cache.get(id) or self._read(id):
            return cache.setdefault(id, image)
        raise NotFound(f"the worker does not hold the image {id}", hint="Create it again.")

    def find(self, name: str) -> Image | None:
        """The image with this id or name, if the worker has it and all its layers."""
        image = self._read(self._names().get(name, name))
        return image if image and self.layers.has(image.layers) else None

    def stacks(self) -> list[Stack]:
        """What must not be collected. An old host image is only a cache."""
        oldest = time.time() - _HOST_KEPT_SECONDS
        return [image.layers for image, used in self._all() if not image.is_host or used > oldest]

    def save(self, image: Image) -> None:
        if not _ID.fullmatch(image.id):
            raise InvalidInput(f"{image.id!r} is not an image's id")
        write_atomically(self._file(image.id), msgspec.json.encode(image))
        self._cache = {}

    def touch(self, image: Image) -> None:
        os.utime(self._file(image.id))

    def add(
        self,
        id: str,
        name: str,
        digests: Sequence[str],
        settings: ImageSettings,
        *,
        replaces: bool = False,
    ) -> None:
        """Make an image of unpacked layers."""
        stack: Stack = ()
        for digest in digests:
            if (layer := self.unpacked(digest)) is None:
                raise NotFound(f"the worker lacks the layer {digest}", hint="Try again.")
            # overlayfs refuses a folder twice, and the top copy of a layer hides the rest.
            links = self.layers.recall_details(f"blob {digest}", dict[str, str])
            try:
                linked = self._make_links(stack, layer, links) if links else ()
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise Damaged(f"the image's hard links cannot be made: {error.strerror}") from None
            stack = (*(each for each in stack if each not in layer), *layer, *linked)
        settings = replace(settings, env={"PATH": SYSTEM_PATH} | settings.env)
        if (held := self.find(id)) is None or replaces:
            self.save(Image(id=id, layers=stack, **asdict(settings)))
        elif held.devcontainer is None:  # An earlier release kept none of these.
            added = ("devcontainer", "ports", "healthcheck")
            self.save(replace(held, **{key: getattr(settings, key) for key in added}))
        with self._names_lock:
            names = self._names() | {name: id}
            if names.get(name + ANONYMOUS, id) != id:  # The tag has moved, for agents too.
                del names[name + ANONYMOUS]
            self._write_names(names)

    def is_made_of(self, id: str, digests: Sequence[str]) -> bool:
        held, stacks = self.find(id), [*map(self.unpacked, digests)]
        layers = set(held.layers if held else ())
        return bool(stacks) and all(each and layers.issuperset(each) for each in stacks)

    def forget_name(self, name: str) -> None:
        with self._names_lock:
            gone = name, name + ANONYMOUS
            self._write_names({key: id for key, id in self._names().items() if key not in gone})

    def missing(self, digests: Sequence[str], *, anonymous: bool) -> list[str]:
        held = {digest: stack for digest in digests if (stack := self.unpacked(digest)) is not None}
        if anonymous:
            # Any registry can name a private layer's digest in a manifest of its own.
            images = (
                self._read(id) for name, id in self._names().items() if name.endswith(ANONYMOUS)
            )
            public = {layer for image in images if image for layer in image.layers}
            held = {digest: stack for digest, stack in held.items() if public.issuperset(stack)}
        return [digest for digest in digests if digest not in held]

    def unpacked(self, digest: str) -> Stack | None:
        return self.layers.recall(f"blob {digest}")

    def save_unpacked(self, digest: str, draft: Path, lower_links: dict[str, str]) -> None:
        with self.layers.building(f"blob {digest}"):
            if self.unpacked(digest) is None:
                self.layers.remember(f"blob {digest}", (self.layers.seal(draft),), lower_links)

    def remove(self, id: str) -> None:
        """The next garbage collection removes its layers."""
        self._file(self.get(id).id).unlink()
        self._cache = {}
        with self._names_lock:
            self._write_names({name: to for name, to in self._names().items() if to != id})

    def describe(self) -> list[ImageInfo]:
        names = self._names()
        found = [
            ImageInfo(
                id=image.id,
                names=tuple({name.partition("\n")[0] for name in names if names[name] == image.id}),
                size=sum(self.layers.size(layer).bytes for layer in image.layers),
                added=datetime.fromtimestamp(added, UTC),
            )
            for image, added in self._all()
            if not image.is_host
        ]
        return sorted(found, key=lambda info: info.added, reverse=True)

    def _make_links(self, below: Stack, layer: Stack, links: dict[str, str]) -> Stack:
        """One more layer, with the hard links that `layer` has to files `below` it."""
        before, after = self.layers.view(below), self.layers.view((*below, *layer))
        files: dict[str, Found] = {}
        for path, target in links.items():
            found = before.find(target)
            if found is None or stat.S_ISDIR(found.status.st_mode):
                raise Damaged(f"the image's {path!r} is a hard link to {target!r}, which it lacks")
            if after.folders(os.path.dirname(path)) and not self.layers.view(layer).folders(path):
                files[path] = found
            if after.find(target) == found and target not in links:
                files[target] = found
        with self.layers.draft() as draft:
            copy_files(after, files, draft)
            return (self.layers.seal(draft),)

    def _all(self) -> Iterator[tuple[Image, float]]:
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                if image := self._read(file.stem.replace("-", ":")):
                    yield image, file.stat().st_mtime

    def _file(self, id: str) -> Path:
        return self._folder / f"{id.replace(':', '-')}.json"

    def _read(self, id: str) -> Image | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if _ID.fullmatch(id):
                return msgspec.json.decode(self._file(id).read_bytes(), type=Image)
        return None

    def _names(self) -> dict[str, str]:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._names_file.read_bytes(), type=dict[str, str])
        return {}

    def _write_names(self, names: dict[str, str]) -> None:
        write_atomically(self._names_file, msgspec.json.encode(names))
