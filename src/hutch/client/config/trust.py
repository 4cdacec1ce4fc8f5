"""What the user has agreed to in one repository's config.

The bounds on record follow each tightening by themselves, so that going back needs trust too.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hutch.client.config.bounds import loosenings, only_bounds
from hutch.client.config.grants import grants
from hutch.client.config.sources import Source, user_source
from hutch.core.config import Config
from hutch.core.text import printable
from hutch.errors import Untrusted
from hutch.util.files import save_file

if TYPE_CHECKING:
    from hutch.client.git.repository import Repository


class _Record(msgspec.Struct, frozen=True):
    digests: tuple[str, ...] = ()
    bounds: Config = Config()


class Trust:
    """The state of one reading of the config: accepting it accepts no later edit."""

    def __init__(self, repository: "Repository", home: Path, source: Source) -> None:
        config = source.config()
        self.source = source
        self.grants = grants(config, source.folder) + [
            f"variables: reads your ${name}" for name in dict.fromkeys(source.local_variables)
        ]
        if config.runner == "local" and user_source().config().runner not in (None, "local"):
            self.grants.append("runner: this machine, instead of your default")
        self._file = home / "trust" / f"{repository.id}.json"
        self._bounds = only_bounds(config)
        self._faults: list[str] = []
        try:
            self._record = msgspec.json.decode(self._file.read_bytes(), type=_Record)
        except FileNotFoundError:
            self._record = _Record()
        except msgspec.DecodeError:
            self._record = _Record()
            self._faults = ["every bound: the note of what you trusted is damaged"]

    def pending(self) -> list[str]:
        """A line for each thing that waits for the user's yes."""
        lines = [line for line in self.grants if _digest(line) not in self._record.digests]
        if self._record.bounds != Config():
            lines += loosenings(self._record.bounds, self._bounds)
        return [printable(line).replace("\n", "\\n") for line in self._faults + lines]

    def require(self) -> None:
        if pending := self.pending():
            subject = self.source.name or "the removal of the project's config"
            raise Untrusted(
                f"{subject} needs your trust:" + "".join(f"\n  {line}" for line in pending),
                hint="If you agree, run `hutch trust` in the repository.",
            )
        self.accept()

    def accept(self) -> None:
        self._save(_Record(tuple(map(_digest, self.grants)), self._bounds))

    def accept_only(self, lines: Iterable[str]) -> None:
        if not self._faults:
            self._save(_Record((*self._record.digests, *map(_digest, lines)), self._record.bounds))

    def revoke(self) -> None:
        if not self._faults:
            self._save(_Record((), self._record.bounds))

    def _save(self, record: _Record) -> None:
        if record != self._record or self._faults:
            save_file(self._file, msgspec.json.encode(record))
            self._record, self._faults = record, []


def _digest(line: str) -> str:
    return hashlib.sha256(ascii(line).encode()).hexdigest()
