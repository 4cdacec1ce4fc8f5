"""The runners that the user has added, each a small file in the state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from hutch.errors import Damaged
from hutch.util.files import write_atomically


class RunnerSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    base_image: str | None = None
    workers: int = 1
    cpus: str = "1"
    memory: str = "2Gi"
    disk: str = "20Gi"
    storage_class: str | None = None
    variables: dict[str, str] = {}
    """The variables that locate the runner, saved because an agent may start Hutch without them."""

    def worker_names(self) -> list[str]:
        if not self.name.startswith("kubernetes:"):
            return [self.name]
        return [f"{self.name}#{number}" for number in range(self.workers)]


class RunnerCatalog:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "runners"

    def all(self) -> list[RunnerSettings]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda each: each.name)

    def get(self, name: str) -> RunnerSettings | None:
        return next((each for each in self.all() if each.name == name), None)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Keeps two agents that start at once from both setting a runner up."""
        self._make_folder()
        with open(self._path(name).with_suffix(".lock"), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def save(self, settings: RunnerSettings) -> None:
        self._make_folder()
        write_atomically(self._path(settings.name), msgspec.json.encode(settings), keep_mode=True)

    def forget(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _make_folder(self) -> None:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{short_digest(name)}.json"


def short_digest(text: str) -> str:
    """A hash that can be part of the name of a file or a container."""
    import hashlib  # Slow to import, and the local runner never needs it.

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _read(path: Path) -> RunnerSettings:
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunnerSettings)
    except msgspec.DecodeError as error:
        raise Damaged(
            f"{path} is unreadable: {error}", hint="Remove it, and add that runner again."
        ) from None
