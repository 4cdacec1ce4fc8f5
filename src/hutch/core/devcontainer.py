"""What a dev container adds to a config beyond its keys (containers.dev)."""

from typing import Literal

from msgspec import Struct

Probe = Literal["none", "loginShell", "interactiveShell", "loginInteractiveShell"]

IN_PARALLEL = "# In parallel: "
"""Begins the script that stands for an object of commands. Their names follow on that line."""


def shown(script: str) -> str:
    """A lifecycle command as a message names it."""
    if not script.startswith(IN_PARALLEL):
        return script
    return script.partition("\n")[0].removeprefix(IN_PARALLEL) + " (in parallel)"


class _Stored(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Feature(_Stored, frozen=True, kw_only=True):
    """A feature that is ready to install."""

    reference: str
    """A name in a registry, a URL, or `./` and a folder's path from the repository's top."""
    digest: str
    """Of its manifest or its archive. The worker holds its files as an image with this id."""
    arguments: dict[str, str] = {}
    """The variables that only its `install.sh` gets."""
    env: dict[str, str] = {}
    """Its `containerEnv` on top of that of the features before it, in the form of `env`."""


class StartCommand(_Stored, frozen=True, kw_only=True):
    kind: Literal["entrypoint", "command", "postStartCommand", "postAttachCommand"]
    """A feature has an `entrypoint`, and the container has a `command`."""
    script: str
    user: str | None = None


class Declared(_Stored, frozen=True, kw_only=True):
    """What the file says that must be merged with the image's label and with the features."""

    phase_ends: tuple[int, int] = (0, 0)
    """Where `onCreateCommand` and `updateContentCommand` end in `install`."""
    container_user: str | None = None
    remote_user: str | None = None
    fallback_user: str | None = None
    """The user that a compose file or `runArgs` gives."""
    override_command: bool | None = None
    is_compose: bool = False
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    workdir: str | None = None
    """Where the command of a compose service starts."""
    install_order: tuple[str, ...] = ()
    locked: dict[str, str] = {}
    """The digest that the lock file gives each feature."""
    requirements: dict[str, int] = {}
    """`hostRequirements`: `cpus`, and `memory` and `storage` in bytes."""


class Added(_Stored, frozen=True, kw_only=True):
    """What the image and the features have added to other keys."""

    install: tuple[str, ...] = ()
    env: dict[str, tuple[str, str | None]] = {}
    """Each variable's merged value, and the one that was declared."""


class DevContainer(_Stored, frozen=True, kw_only=True):
    declared: Declared = Declared()
    added: Added | None = None
    """None until the image's label and the features have been merged in."""
    features: tuple[Feature, ...] = ()
    """In the order of their installation."""
    start: tuple[StartCommand, ...] = ()
    probe: Probe | None = None
    folders: tuple[str, ...] = ()
    """Folders that stand in for volumes."""
    links: dict[str, str] = {}
    """Paths that lead to a part of the workspace, each with that part's path from its top."""
    sockets: tuple[str, ...] = ()
    """Where it mounts the socket of a Docker engine."""
