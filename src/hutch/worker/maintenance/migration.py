"""Bringing a store of an earlier format to the present one.

Each part can be repeated, and leaves a store that this release can open wherever it is cut short.
"""

import logging
import os

from hutch.worker.environments.journal import Journal
from hutch.worker.layers.view import hide_whiteouts, is_whiteout
from hutch.worker.maintenance.stamp import Stamp
from hutch.worker.worker import Worker

log = logging.getLogger(__name__)


def migrate(worker: Worker, stamp: Stamp) -> None:
    """Call it before anything is mounted. No name, time of modification or checksum changes."""
    if stamp.complete_format < 2:
        stamp.begin_migration()
        try:
            for layer in worker.layers.all():
                _hide_in(str(worker.layers.path(layer)))
        except OSError:
            log.exception("deleted files may be listed until the next start")
            return
        for folder in worker.environments.folder.glob("*/*"):
            Journal(folder).split()
        stamp.end_migration()


def _hide_in(layer: str) -> None:
    """In format 1, a deleted file could still be listed."""
    pending = [layer]
    while pending:
        with os.scandir(folder := pending.pop()) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif not entry.is_file(follow_symlinks=False) and is_whiteout(os.lstat(entry)):
                    hide_whiteouts(folder)
