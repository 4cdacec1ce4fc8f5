"""What is stored about an environment: its metadata, and a journal with a line for each step.

A field with `name=` is stored under that name, which the format of the store fixes.
"""

import threading
from datetime import datetime
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from hutch.core.checks import LastCheck
from hutch.core.config import Config, Service
from hutch.core.devcontainer import Feature
from hutch.core.environments import Base, Identity
from hutch.errors import Damaged, NotFound
from hutch.util.files import write_atomically
from hutch.worker.environments.segments import SegmentedLog
from hutch.worker.layers.store import Stack


class Recipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part of the config that steps can change, and that a rewind puts back."""

    image: str
    image_name: str | None = None
    features: tuple[Feature, ...] = ()
    setup: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    services: dict[str, Service] = {}
    service_images: dict[str, str] = {}
    base_depth: int = field(default=0, name="floor")
    """How many layers are base layers: the image, set-up and checkout that environments share."""


class SecretPlace(Struct, frozen=True, array_like=True):
    """Where a step wrote a secret. The digest tells which version of the file has it."""

    path: bytes
    start: int
    length: int
    digest: bytes


class Metadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    project: str
    title: str
    created: datetime
    base: Base
    author: Identity
    config: Config
    recipes: tuple[Recipe, ...] = ()
    """Every recipe that the environment has had. A snapshot names one by its index."""
    objects: str = ""
    """The folder of git objects that the repository inside uses as an alternate."""
    protected: tuple[str, ...] = ()
    """The files and folders that `files.read_only` matched at the start."""
    included_secrets: dict[str, str] | None = None
    """The credentials in the `files.include` files, with their origins. None if not looked for."""
    secret_places: tuple[SecretPlace, ...] = ()
    services_name_secrets: bool = False
    """False if an earlier release made the environment, whose services count on every secret."""
    parent: str | None = None
    temporary: bool = False
    checks_of: str | None = None
    """The environment whose checks this one runs. No request can name it."""
    untrusted: bool = False
    trusted_step: int | None = None
    """While pulled steps wait for trust in an environment that had it: the step before them."""
    paused: bool = False
    assigned: bool = False
    finished: bool = False
    failure: str | None = None
    last_check: LastCheck | None = None
    last_notified: int = field(default=0, name="told")
    """The agent has been given the notices of all steps up to this one."""
    needs_install: bool = False
    """`install` is due whatever the commits say, as after a new config or a failed run."""
    install_failures: dict[int, str | None] = {}
    """From each of these steps on, how `install` failed in a build that was kept, if it did."""
    installed_commit: str | None = None
    """The branch's commit when `install` last succeeded. None stands for the branch's start."""
    installed_source: tuple[bytes, ...] = ()
    """The tracked files and folders that `install` has made copies or bytecode of."""
    installed_step: int = 0
    """The files of earlier steps are from before `install` last ran."""
    pause_message: int = 0
    """The step of the newest message that the agent had not been given during a pause."""
    thinned_unasked: int = 0
    """How many steps Hutch has thinned by itself since a step's result last said so."""

    @property
    def install_failure(self) -> str | None:
        return self.install_failure_at(max(self.install_failures, default=0))

    def install_failure_at(self, step: int) -> str | None:
        earlier = (each for each in self.install_failures if each <= step)
        return self.install_failures.get(max(earlier, default=step))

    def with_install_failure(self, step: int, failure: str | None) -> dict[int, str | None]:
        """`install_failures` for a history whose last step is this one."""
        kept = {each: text for each, text in self.install_failures.items() if each < step}
        return kept if failure == self.install_failure_at(step - 1) else kept | {step: failure}

    def config_with(self, recipe: Recipe) -> Config:
        return replace(
            self.config,
            image=recipe.image_name,
            container=replace(self.config.container, features=recipe.features),
            setup=recipe.setup,
            env=recipe.variables,
            services=recipe.services,
        )


class ShellState(Struct, frozen=True, omit_defaults=True):
    """How a persistent command starts, where that differs from a fresh one."""

    folder: bytes = b""
    variables: dict[str, bytes | None] = {}
    """None is one that was unset. A name between NULs stands for that secret's value."""
    definitions: bytes = b""
    """Bash's functions, such as the `deactivate` of a virtual environment, as a script."""


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An environment's files, commit, service data and recipe: what a step builds on."""

    commit: str
    layers: Stack = ()
    """Empty once the step has been thinned out."""
    services: dict[str, Stack] = {}
    recipe: int = 0
    shell: ShellState = ShellState()
    has_conflicts: bool = False
    """Whether git inside has a conflict open. Only the layers tell which, and they may go."""


class State(Snapshot, frozen=True, kw_only=True, omit_defaults=True):
    """An environment after one step. This is one line of the journal."""

    step: int
    time: datetime
    record: str
    """The commit that holds the records up to this step."""
    own_layer: str | None = field(default=None, name="own")
    """The layer with just this step's changes."""
    call_id: str = field(default="", name="call")
    has_notice: bool = field(default=False, name="news")
    """A person said or changed something, which the agent should learn of."""
    words: str | None = None
    """What the step makes the agent's last words. None if it leaves them as they were."""

    def thinned(self) -> Self:
        return replace(self, layers=(), own_layer=None, services={})

    def all_layers(self) -> set[str]:
        held = {*self.layers, *(layer for stack in self.services.values() for layer in stack)}
        return held | {self.own_layer} if self.own_layer else held


_state_decoder = msgspec.json.Decoder(State)


class Journal(SegmentedLog[State]):
    """An environment exists while its metadata and the tail of its steps do."""

    def __init__(self, folder: Path) -> None:
        self.steps_file = folder / "steps.jsonl"
        super().__init__(self.steps_file, _state_decoder)
        self._metadata_file = folder / "environment.json"
        self._is_deleted = False
        self._deleting = threading.Lock()

    def exists(self) -> bool:
        return self._metadata_file.exists() and self.steps_file.exists()

    def delete(self) -> None:
        """From here on the environment is gone, and the next start removes what is left of it."""
        with self._deleting:
            self._metadata_file.unlink(missing_ok=True)
            self._is_deleted = True

    def read_metadata(self) -> Metadata:
        try:
            return msgspec.json.decode(self._metadata_file.read_bytes(), type=Metadata)
        except msgspec.DecodeError as error:
            raise Damaged(f"{self._metadata_file.name} is damaged: {error}") from None

    def write_metadata(self, metadata: Metadata) -> None:
        with self._deleting:
            if self._is_deleted:
                raise deleted_error(metadata.id)
            write_atomically(self._metadata_file, msgspec.json.encode(metadata))


def deleted_error(id: str) -> NotFound:
    return NotFound(f"the environment {id} was deleted")
