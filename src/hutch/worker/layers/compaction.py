"""Keeping stacks shallow: each layer slows a mount, and a mount takes only so many."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hutch.errors import Damaged
from hutch.worker.layers.copier import DeltaKeeper, copy_files, merge
from hutch.worker.layers.delta_writer import MOST_DELTAS
from hutch.worker.layers.store import LayerStore, Stack

_MERGE_DEPTH = 12
"""With this many layers above the base layers, merging begins."""
_OVERDUE_DEPTH = 24
"""A stack that is this deep when it is first seen is merged at once."""
_MERGE_LARGE_DEPTH = 64
"""From here on, large layers are merged too."""
_MAX_DEPTH = 200
"""Here a step waits for the merge."""
_LARGE_WEIGHT = 5000
_BYTES_PER_ENTRY = 64 << 10

_merging = ThreadPoolExecutor(1)


def first_to_merge(weights: list[int]) -> int:
    """The index from which to merge. A layer is merged only with at least its own weight."""
    first, above = len(weights) - 2, 0
    for index in reversed(range(len(weights))):
        if weights[index] > _LARGE_WEIGHT and len(weights) < _MERGE_LARGE_DEPTH:
            return max(first, index + 1)
        if weights[index] <= above:
            first = min(first, index)
        above += weights[index]
    return first


class Compactor:
    """Merges the top of one stack in the background. Earlier steps keep their own layers."""

    def __init__(self, store: LayerStore) -> None:
        self._store = store
        self._pending: Future[tuple[Stack, int, Path] | None] | None = None
        self._is_new = True

    def shortened(self, stack: Stack, base_depth: int) -> Stack:
        """A stack with the same contents, shorter if a merge has finished."""
        return self._with_few_deltas(self._merged(stack, base_depth))

    def _with_few_deltas(self, stack: Stack) -> Stack:
        """If there are too many, those that changed longest ago are stored whole."""
        view = self._store.view(stack, cached=True)
        if len(shown := view.deltas()) > MOST_DELTAS:
            paths = sorted(shown, key=lambda path: shown[path][0].status.st_mtime_ns)
            with suppress(Damaged, OSError), self._store.draft() as draft:
                copy_files(view, {it: shown[it][0] for it in paths[: -MOST_DELTAS // 2]}, draft)
                return (*stack, self._store.seal(draft))
        return stack

    def _merged(self, stack: Stack, base_depth: int) -> Stack:
        depth = len(stack) - base_depth
        is_new, self._is_new = self._is_new, False
        if self._pending and (self._pending.done() or depth >= _MAX_DEPTH):
            pending, self._pending = self._pending, None
            if shorter := self._adopt(stack, pending.result()):
                return shorter
        # A fork, a restart or a rewind after every step leaves no background merge to adopt.
        if depth >= (_OVERDUE_DEPTH if is_new else _MAX_DEPTH):
            return self._adopt(stack, self._merge(stack, base_depth)) or stack
        if not self._pending and depth >= _MERGE_DEPTH:
            self._pending = _merging.submit(self._merge, stack, base_depth)
        return stack

    def abandon(self) -> None:
        if self._pending and not self._pending.cancel() and (merged := self._pending.result()):
            self._store.discard(merged[2])
        self._pending = None

    def _adopt(self, stack: Stack, merged: tuple[Stack, int, Path] | None) -> Stack | None:
        if merged:
            old, start, draft = merged
            if stack[: len(old)] == old:
                return (*stack[:start], self._store.seal(draft), *stack[len(old) :])
            self._store.discard(draft)
        return None

    def _merge(self, stack: Stack, base_depth: int) -> tuple[Stack, int, Path] | None:
        sizes = map(self._store.size, stack[base_depth:])
        start = base_depth + first_to_merge([n + used // _BYTES_PER_ENTRY for n, used in sizes])
        if len(stack) - start < 2:
            return None
        draft = self._store.make_draft()
        try:
            layers = [self._store.path(layer) for layer in stack[start:]]
            merge(layers, draft, below=self._store.view(stack[:start]), copier=DeltaKeeper(draft))
        except OSError:
            self._store.discard(draft)
            return None
        return stack, start, draft
