"""Empty files, made between steps: finding a free inode can mean waiting for the disk."""

import os
from contextlib import suppress

from hutch.worker.layers.store import LayerStore

_STOCK = 32


class Blanks:
    """They lie among the drafts, so a crash leaves nothing in a repository."""

    def __init__(self, layers: LayerStore) -> None:
        self._layers = layers
        self._stock: list[str] = []
        self._is_ordered = False

    def take(self) -> str:
        """The path of a file to fill and move away. With the stock used up, it is not there yet."""
        if not self._is_ordered:
            self._is_ordered = True
            self._layers.later(self._restock)
        try:
            return self._stock.pop()
        except IndexError:
            return self._new_name()

    def _restock(self) -> None:
        self._is_ordered = False
        with suppress(OSError):
            while len(self._stock) < _STOCK:
                os.close(os.open(path := self._new_name(), os.O_CREAT, 0o666))
                self._stock.append(path)

    def _new_name(self) -> str:
        return f"{self._layers.scratch}/blank-{os.urandom(8).hex()}"
