"""What is stored about an environment. A step exists once its line is in the journal."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.core.config import Config, Service
from hutch.core.environments import Base, Identity
from hutch.errors import Damaged
from hutch.worker.layers.store import Stack
from hutch.worker.system.disk import write_atomically
from hutch.worker.system.linux import descriptor, write_all


class Recipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part of the config that steps can change, and that a rewind puts back."""

    image: str
    image_name: str | None = None
    setup: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    services: dict[str, Service] = {}
    service_images: dict[str, str] = {}
    floor: int = 0
    """How many layers, up to the checkout, are shared with other environments."""


class Metadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    project: str
    title: str
    created: datetime
    base: Base
    author: Identity
    config: Config
    recipes: tuple[Recipe, ...] = ()
    objects: str = ""
    """What git inside borrows from."""
    protected: tuple[str, ...] = ()
    """The files and folders that `files.read_only` matched at the start."""
    parent: str | None = None
    temporary: bool = False
    untrusted: bool = False
    paused: bool = False
    finished: bool = False
    failure: str | None = None
    told: int = 0
    """The last step of which the agent has heard."""


class State(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An environment after one step."""

    step: int
    time: datetime
    commit: str
    record: str
    layers: Stack = ()
    """Empty once the step has been thinned out."""
    own: str | None = None
    """The layer with just this step's changes."""
    services: dict[str, Stack] = {}
    recipe: int = 0
    call: str = ""
    news: bool = False
    """A person said or changed something."""

    def thinned(self) -> "State":
        return replace(self, layers=(), own=None, services={})

    def all_layers(self) -> set[str]:
        held = {*self.layers, *(layer for stack in self.services.values() for layer in stack)}
        return held | {self.own} if self.own else held


_states = msgspec.json.Decoder(State)


class Journal:
    def __init__(self, folder: Path) -> None:
        self._facts = folder / "environment.json"
        self._steps = folder / "steps.jsonl"
        self._begun = folder / "begun"

    def exists(self) -> bool:
        return self._facts.exists() and self._steps.exists()

    def retire(self) -> None:
        """From here on the environment is gone, and the next start clears away what is left."""
        self._facts.unlink(missing_ok=True)

    def read_facts(self) -> Metadata:
        try:
            return msgspec.json.decode(self._facts.read_bytes(), type=Metadata)
        except msgspec.DecodeError as error:
            raise Damaged(f"{self._facts.name} is damaged: {error}") from None

    def write_facts(self, facts: Metadata) -> None:
        write_atomically(self._facts, msgspec.json.encode(facts))

    def read(self) -> list[State]:
        """The steps, without a last line that a crash cut short."""
        contents = self._steps.read_bytes()
        try:
            return _states.decode_lines(contents[: contents.rfind(b"\n") + 1])
        except msgspec.DecodeError:
            states = []
            for line in contents.splitlines():
                try:
                    states.append(_states.decode(line))
                except msgspec.DecodeError:
                    continue
            return states

    def append(self, state: State) -> None:
        line = msgspec.json.encode(state) + b"\n"
        with descriptor(os.open(self._steps, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)) as file:
            size = os.fstat(file).st_size
            if size and os.pread(file, 1, size - 1) != b"\n":
                line = b"\n" + line
            try:
                write_all(file, line)
            except OSError:
                os.ftruncate(file, size)
                raise

    def note_begun(self, call: str) -> None:
        """Before a command starts, so that no crash lets a retry of the call start it again."""
        with descriptor(os.open(self._begun, os.O_WRONLY | os.O_CREAT, 0o600)) as file:
            write_all(file, f"{call}\n".encode())

    def last_begun(self) -> str:
        with suppress(FileNotFoundError):
            return self._begun.read_text(errors="replace").partition("\n")[0]
        return ""

    def rewrite(self, states: Iterable[State]) -> None:
        write_atomically(self._steps, msgspec.json.Encoder().encode_lines(states))
