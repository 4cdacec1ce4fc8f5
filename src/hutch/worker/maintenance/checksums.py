"""What each layer held when it was first read whole. They are taken between steps."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.util.files import write_atomically
from hutch.worker.layers.deltas import count_in, is_delta
from hutch.worker.layers.store import LayerStore, serial_of
from hutch.worker.layers.view import is_opaque
from hutch.worker.system.linux import descriptor

Pause = Callable[[], object]
"""Called between any two reads, to let steps go first."""

_BLOCK = 1 << 20


class Checksums:
    def __init__(self, state: Path, layers: LayerStore) -> None:
        self._path = state / "checksums.json"
        self._layers = layers

    def read(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, str])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def compute(self, pause: Pause = lambda: None) -> dict[str, str]:
        """The checksums of the layers that have none yet."""
        taken = {}
        for layer in sorted(self._layers.all() - set(self.read()), key=serial_of):
            with suppress(OSError):  # It has been removed meanwhile.
                taken[layer] = checksum(self._layers.path(layer), pause)
        return taken

    def save(self, taken: dict[str, str]) -> None:
        """Add these, and drop those of removed layers. Call it under the maintenance lock."""
        held, known = self._layers.all(), self.read()
        kept = {layer: digest for layer, digest in (known | taken).items() if layer in held}
        if kept != known:
            write_atomically(self._path, msgspec.json.encode(kept))

    def changed(self) -> dict[str, str]:
        """The layers that differ from their checksum, each with its present one."""
        found = {}
        for layer, digest in self.read().items():
            try:
                now = checksum(self._layers.path(layer))
            except OSError:
                now = "unreadable"
            if now != digest and self._layers.has([layer]):
                found[layer] = now
        return found


def checksum(layer: Path, pause: Pause = lambda: None) -> str:
    """Of names, modes and contents. A copy of the store may have other owners, times and holes."""
    digest, pending, has_deltas = hashlib.sha256(), [""], count_in(layer)
    while pending:
        folder = pending.pop()
        for name in sorted(os.listdir(f"{layer}{folder}")):
            pause()
            status = os.lstat(source := f"{layer}{folder}/{name}")
            digest.update(os.fsencode(f"{folder}/{name}\0{status.st_mode}\0"))
            if stat.S_ISDIR(status.st_mode):
                digest.update(bytes([is_opaque(source)]))
                pending.append(f"{folder}/{name}")
            elif stat.S_ISLNK(status.st_mode):
                digest.update(os.fsencode(os.readlink(source)) + b"\0")
            elif stat.S_ISREG(status.st_mode):
                digest.update(b"%d\0" % status.st_size)
                digest.update(b"delta" if has_deltas and is_delta(source, status) else b"")
                for position, block in _filled_blocks(source, status.st_size, pause):
                    digest.update(b"%d\0" % position)
                    digest.update(block)
    return digest.hexdigest()[:32]


def _filled_blocks(path: str, size: int, pause: Pause) -> Iterator[tuple[int, bytes]]:
    with descriptor(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        position = 0
        while position < size:
            try:
                position = os.lseek(file, position, os.SEEK_DATA) // _BLOCK * _BLOCK
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            if (block := os.pread(file, _BLOCK, position)) != bytes(len(block)):
                yield position, block
            position += _BLOCK
            pause()
