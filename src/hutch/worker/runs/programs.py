"""Agents' programs: stored once, and hard-linked into each environment that runs them."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from hutch.errors import InvalidInput
from hutch.worker.system.disk import remove_tree

_KEPT_SECONDS = 7 * 86_400


class Programs:
    def __init__(self, state: Path) -> None:
        self._folder = state / "programs"

    def store(self, digest: str, packed: IO[bytes]) -> None:
        # Imported on first use, to keep the worker's start fast.
        import tarfile

        import zstandard

        self.collect(_KEPT_SECONDS)
        source = zstandard.ZstdDecompressor().stream_reader(packed)
        try:
            with (
                _atomic_folder(self._path(digest)) as temporary,
                tarfile.open(fileobj=source, mode="r|", bufsize=1 << 20) as archive,
            ):
                for entry in archive:
                    name = PurePosixPath(entry.name)
                    contents = archive.extractfile(entry) if entry.isreg() else None
                    if not contents or name.is_absolute() or ".." in name.parts:
                        raise InvalidInput(f"a program cannot hold {entry.name!r}")
                    with open(_make_parents(temporary, name), "xb") as file:
                        shutil.copyfileobj(contents, file, 1 << 20)
                        os.fchmod(file.fileno(), 0o755)
        except (tarfile.TarError, zstandard.ZstdError) as error:
            raise InvalidInput(f"the program's archive is broken: {error}") from None

    def place(self, digest: str, tools: Path) -> bool:
        """Link the program into an environment's tools folder. False if it is not stored."""
        stored = self._path(digest)
        if (tools / digest).exists():
            return True
        try:
            os.utime(stored)
            with _atomic_folder(tools / digest) as temporary:
                for file in stored.rglob("*"):
                    if file.is_file():
                        os.link(
                            file, _make_parents(temporary, PurePosixPath(file.relative_to(stored)))
                        )
        except FileNotFoundError:
            return False
        return True

    def collect(self, unused_seconds: float = 60) -> None:
        """Remove unused programs. Environments keep their own hard links to those they run."""
        with suppress(FileNotFoundError):
            for stored in self._folder.iterdir():
                wait = _KEPT_SECONDS if stored.name.startswith(".") else unused_seconds
                if time.time() - stored.stat().st_mtime > wait:
                    gone = stored.rename(stored.with_name(f".gone-{os.urandom(6).hex()}"))
                    remove_tree(gone)

    def _path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{8,64}", digest):
            raise InvalidInput(f"{digest!r} is not a program's digest")
        return self._folder / digest


@contextmanager
def _atomic_folder(target: Path) -> Iterator[Path]:
    """A folder that appears whole or not at all. If another call was quicker, its folder stays."""
    target.parent.mkdir(exist_ok=True)
    temporary = Path(tempfile.mkdtemp(prefix=".", dir=target.parent))
    try:
        yield temporary
        temporary.chmod(0o755)
        try:
            temporary.rename(target)
        except OSError:
            if not target.exists():
                raise
    finally:
        remove_tree(temporary)


def _make_parents(root: Path, name: PurePosixPath) -> Path:
    for folder in reversed(name.parents[:-1]):
        with suppress(FileExistsError):
            (root / folder).mkdir()
            (root / folder).chmod(0o755)
    return root / name
