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

KEPT_SECONDS = 7 * 86_400


class Programs:
    def __init__(self, state: Path) -> None:
        self._folder = state / "programs"

    def store(self, digest: str, packed: IO[bytes]) -> None:
        import tarfile

        import zstandard

        self.collect(KEPT_SECONDS)
        source = zstandard.ZstdDecompressor().stream_reader(packed)
        try:
            with (
                _drafted(self._path(digest)) as draft,
                tarfile.open(fileobj=source, mode="r|", bufsize=1 << 20) as archive,
            ):
                for entry in archive:
                    name = PurePosixPath(entry.name)
                    contents = archive.extractfile(entry) if entry.isreg() else None
                    if not contents or name.is_absolute() or ".." in name.parts:
                        raise InvalidInput(f"a program cannot hold {entry.name!r}")
                    with open(_make_way(draft, name), "xb") as file:
                        shutil.copyfileobj(contents, file, 1 << 20)
                        os.fchmod(file.fileno(), 0o755)
        except (tarfile.TarError, zstandard.ZstdError) as error:
            raise InvalidInput(f"the program's archive is broken: {error}") from None

    def place(self, digest: str, tools: Path) -> bool:
        stored = self._path(digest)
        if (tools / digest).exists():
            return True
        try:
            os.utime(stored)
            with _drafted(tools / digest) as draft:
                for file in stored.rglob("*"):
                    if file.is_file():
                        os.link(file, _make_way(draft, PurePosixPath(file.relative_to(stored))))
        except FileNotFoundError:
            return False
        return True

    def collect(self, unused_seconds: float = 60) -> None:
        """Environments keep their own links, so nothing that runs is harmed."""
        with suppress(FileNotFoundError):
            for stored in self._folder.iterdir():
                wait = KEPT_SECONDS if stored.name.startswith(".") else unused_seconds
                if time.time() - stored.stat().st_mtime > wait:
                    gone = stored.rename(stored.with_name(f".gone-{os.urandom(6).hex()}"))
                    remove_tree(gone)

    def _path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{8,64}", digest):
            raise InvalidInput(f"{digest!r} is not a program's digest")
        return self._folder / digest


@contextmanager
def _drafted(target: Path) -> Iterator[Path]:
    """A folder that appears whole or not at all. If another call was quicker, its folder stays."""
    target.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".", dir=target.parent))
    try:
        yield draft
        draft.chmod(0o755)
        try:
            draft.rename(target)
        except OSError:
            if not target.exists():
                raise
    finally:
        remove_tree(draft)


def _make_way(root: Path, name: PurePosixPath) -> Path:
    for folder in reversed(name.parents[:-1]):
        with suppress(FileExistsError):
            (root / folder).mkdir()
            (root / folder).chmod(0o755)
    return root / name
