"""Keeping stacks shallow: each layer slows a mount, and a mount takes only so many."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hutch.worker.layers.copier import merge
from hutch.worker.layers.store import LayerStore, Stack

SHALLOW = 12
"""Layers above the floor that are left alone."""
CROWDED = 64
"""From here on, large layers are merged too."""
DEEPEST = 200
"""Here a step waits for the merge."""
_LARGE = 5000
_BYTES_OF_AN_ENTRY = 64 << 10

_merging = ThreadPoolExecutor(1)


def first_to_merge(weights: list[int]) -> int:
    """Where the run to merge starts. A layer is copied only along with as much again."""
    first, above = len(weights) - 2, 0
    for index in reversed(range(len(weights))):
        if weights[index] > _LARGE and len(weights) < CROWDED:
            return max(first, index + 1)
        if weights[index] <= above:
            first = min(first, index)
        above += weights[index]
    return first


class Compactor:
    """Merges the top of one stack in the background. Earlier steps keep their own layers."""

    def __init__(self, store: LayerStore) -> None:
        self._store = store
        self._underway: Future[tuple[Stack, int, Path] | None] | None = None

    def shortened(self, stack: Stack, floor: int) -> Stack:
        """A stack with the same contents, shorter if a merge has finished."""
        depth = len(stack) - floor
        if self._underway and (self._underway.done() or depth >= DEEPEST):
            underway, self._underway = self._underway, None
            if merged := underway.result():
                old, start, draft = merged
                if stack[: len(old)] == old:
                    return (*stack[:start], self._store.seal(draft), *stack[len(old) :])
                self._store.discard(draft)
        if not self._underway and depth >= SHALLOW:
            self._underway = _merging.submit(self._merge, stack, floor)
        return stack

    def abandon(self) -> None:
        if self._underway and not self._underway.cancel() and (merged := self._underway.result()):
            self._store.discard(merged[2])
        self._underway = None

    def _merge(self, stack: Stack, floor: int) -> tuple[Stack, int, Path] | None:
        sizes = map(self._store.size, stack[floor:])
        start = floor + first_to_merge([n + used // _BYTES_OF_AN_ENTRY for n, used in sizes])
        if len(stack) - start < 2:
            return None
        draft = self._store.make_draft()
        try:
            merge([self._store.path(layer) for layer in stack[start:]], draft)
        except OSError:
            self._store.discard(draft)
            return None
        return stack, start, draft
