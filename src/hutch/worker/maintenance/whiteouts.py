"""Hiding the whiteouts of layers that were stored before `make_whiteout` did so itself."""

import logging
import os
from pathlib import Path

from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import hide_whiteouts, is_whiteout

log = logging.getLogger(__name__)


def hide_stored_whiteouts(state: Path, store: LayerStore) -> None:
    """Reads every folder, once in a store's life. Call it before anything is mounted.

    No name, time of modification or checksum changes.
    """
    done = state / "whiteouts-hidden"
    if done.exists():
        return
    try:
        for layer in store.all():
            _hide_in(str(store.path(layer)))
        done.touch()
    except OSError:
        log.exception("deleted files may be listed until the next start")


def _hide_in(layer: str) -> None:
    pending = [layer]
    while pending:
        with os.scandir(folder := pending.pop()) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif not entry.is_file(follow_symlinks=False) and is_whiteout(os.lstat(entry)):
                    hide_whiteouts(folder)
