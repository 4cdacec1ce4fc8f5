"""The blocks that a state folder takes, and what takes them."""

import json
import os
import stat
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import scratch

MB = 1 << 20


@contextmanager
def scratch_with_upkeep(seconds):
    """`scratch`, whose worker does its upkeep this often instead of every 30 s."""
    with patch.dict(os.environ, HUTCH_UPKEEP_SECONDS=str(seconds)), scratch() as folder:
        yield folder


def wait_for_upkeep():
    """Garbage is collected at every fourth interval. This waits for two such turns."""
    time.sleep(9 * float(os.environ["HUTCH_UPKEEP_SECONDS"]))


def state_folder():
    return Path(os.environ["HUTCH_HOME"])


def disk_use(folder=None):
    return sum(used for _, _, used in _entries(folder or state_folder()))


def disk_by_kind(kinds):
    """The state folder's bytes by kind. `kinds` maps a part of a path in a layer to its kind."""
    worker = state_folder() / "worker"
    images = _layers_named_in(worker.glob("images/*.json"), "layers")
    cached = _layers_named_in(worker.glob("cache/*"), "stack")

    def kind_of(path, is_folder):
        match path.relative_to(worker).parts if path.is_relative_to(worker) else None:
            case None:
                return "the client's files"
            case ["layers", name, *_] if name in images:
                return "images"
            case ["layers", name, *_] if name in cached:
                return "layers: the checkout, and services as they first started"
            case ["layers", *_] if is_folder:
                return "layers of steps: folders"
            case ["layers", *_]:
                found = (kind for part, kind in kinds.items() if part in str(path))
                return f"layers of steps: {next(found, 'other files')}"
            case ["history", *_]:
                return "git history"
            case ["environments", *_]:
                return "journals and logs"
            case ["scratch", *_]:
                return "scratch: the upper folders of what is running"
            case _:
                return "the worker's other files"

    totals = Counter()
    for path, is_folder, used in _entries(state_folder()):
        totals[kind_of(Path(path), is_folder)] += used
    return totals


def _layers_named_in(files, key):
    return {layer for file in files for layer in json.loads(file.read_bytes())[key]}


def _entries(top):
    """As `du` counts, with each inode once, but files may vanish meanwhile."""
    seen, folders = set(), [top]
    while folders:
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(folders.pop())):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if is_folder := stat.S_ISDIR(status.st_mode):
                        folders.append(entry.path)
                    if status.st_ino not in seen:
                        seen.add(status.st_ino)
                        yield entry.path, is_folder, status.st_blocks * 512
