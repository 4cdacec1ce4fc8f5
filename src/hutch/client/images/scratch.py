"""Scratch space for an image transfer. It is in the state folder, since /tmp is often memory."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder(home: Path, key: str) -> Iterator[Path]:
    """An empty folder. It is locked by `key`, so two processes never download one image."""
    folder = home / "transfers" / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
