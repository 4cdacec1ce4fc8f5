"""Writing a file so that readers see the old contents or the new, even if the writer is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(
    path: Path,
    contents: bytes,
    *,
    parents: bool = False,
    keep_mode: bool = False,
    durably: bool = False,
) -> None:
    """Replace `path` with a file that holds `contents`.

    `parents` creates missing folders. `keep_mode` copies the permissions of the file that is
    replaced. `durably` syncs the contents before the rename, so that a power cut cannot leave an
    empty file.
    """
    with replacing(path, parents=parents) as temporary:
        # Not `open`, which makes three more system calls.
        file = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            if keep_mode:
                with suppress(FileNotFoundError):
                    os.fchmod(file, path.stat().st_mode & 0o777)
            remaining = memoryview(contents)
            while remaining:
                remaining = remaining[os.write(file, remaining) :]
            if durably:
                os.fsync(file)
        finally:
            os.close(file)


@contextmanager
def replacing(path: Path, *, parents: bool = False) -> Iterator[Path]:
    """Yield an unused name beside `path`, for a file that is streamed or made by another program.

    The file is renamed to `path` when the block ends, or removed if the block raises.
    """
    if parents:
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
