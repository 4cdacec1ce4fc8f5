"""The ports that the user has chosen for each environment. Only the link changes them.

They are kept on the user's side, since no worker may decide what listens on which of their ports.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hutch.core.names import check_name
from hutch.util.files import write_atomically


class PortChoices(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    created: datetime | None = None
    """Tells the environment from an earlier one with its id."""
    numbers: dict[int, int] = {}
    """For a port inside, the number that it has on this machine whenever it is forwarded."""
    added: tuple[int, ...] = ()
    """Forwarded although no command or service asks for it."""
    removed: tuple[int, ...] = ()
    """Not forwarded although one does."""

    def forwarded(self, declared: Iterable[int]) -> list[int]:
        removed = set(self.removed)
        return [port for port in dict.fromkeys((*self.added, *declared)) if port not in removed]

    def choosing(self, ports: Mapping[int, int | None], add: Iterable[int]) -> "PortChoices":
        numbers = {port: number for port, number in ports.items() if number}
        return replace(
            self,
            numbers=self.without_numbers(numbers.values()).numbers | numbers,
            added=tuple(dict.fromkeys((*self.added, *add))),
            removed=tuple(port for port in self.removed if port not in ports),
        )

    def removing(self, ports: Iterable[int]) -> "PortChoices":
        gone = dict.fromkeys((*self.removed, *ports))
        return replace(
            self,
            numbers={port: number for port, number in self.numbers.items() if port not in gone},
            added=tuple(port for port in self.added if port not in gone),
            removed=tuple(gone),
        )

    def without_numbers(self, taken: Iterable[int]) -> "PortChoices":
        taken = set(taken)
        return replace(self, numbers={k: v for k, v in self.numbers.items() if v not in taken})


def choices_file(home: Path, project: str, env: str) -> Path:
    # Both names can come from a worker, so neither goes into the path unchecked.
    return home / "ports" / f"{check_name(env)}.{project.encode().hex()[:160]}.json"


def read_choices(file: Path) -> PortChoices:
    try:
        return msgspec.json.decode(file.read_bytes(), type=PortChoices)
    except (FileNotFoundError, msgspec.DecodeError):
        return PortChoices()


def write_choices(file: Path, choices: PortChoices) -> None:
    """A number is taken from any environment that chose it earlier and is not using it."""
    for other in file.parent.glob("*.json"):
        before = read_choices(other)
        if other != file and (now := before.without_numbers(choices.numbers.values())) != before:
            write_atomically(other, msgspec.json.encode(now))
    write_atomically(file, msgspec.json.encode(choices), parents=True)
