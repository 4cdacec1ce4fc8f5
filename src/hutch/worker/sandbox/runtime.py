"""What a sandbox needs from a container runtime."""

import array
import fcntl
import termios
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from hutch.core.records import Process
from hutch.core.streams import Stream
from hutch.wire.messages.commands import WindowSize
from hutch.worker.layers.link_joiner import LinkJoiner

HOSTNAME = "hutch"
SHELL = "/bin/sh"
INIT = "/.hutch/init"
"""Where a container's file system must hold `Runtime.init`."""


@dataclass(frozen=True)
class User:
    uid: int = 0
    gid: int = 0
    groups: tuple[int, ...] = ()
    name: str = "root"
    home: str = "/root"

    @property
    def ids(self) -> tuple[int, int]:
        return self.uid, self.gid


@dataclass(frozen=True)
class Program:
    argv: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    cwd: str = "/"
    user: User = User()
    terminal: WindowSize | None = None
    has_input: bool = False
    rlimits: dict[int, int] = field(default_factory=dict)
    has_input_socket: bool = False
    """Its standard input is a socket, on which it can answer."""


class Nesting(IntEnum):
    """What a container's processes may make of their own. Each level includes those before it."""

    NONE = 0
    NAMESPACES = 1
    MOUNTS = 2
    CONTAINERS = 3
    """For an engine, which has every capability over the container's mounts and network."""


@dataclass(frozen=True)
class ContainerSettings:
    """What a service can choose about its container."""

    hostname: str = HOSTNAME
    shm_bytes: int = 1 << 30
    overrides_permissions: bool = False
    """Whether a user who is not root can write files as root could. Read-only mounts still hold."""


@dataclass(frozen=True)
class Isolation:
    """The file system, network and cgroups that a container is confined to."""

    root: Path
    network: str
    """The path of a network namespace."""
    is_in_lower_layer: Callable[[str], bool]
    """Whether a folder, given relative to the root, has a part that is not in the upper layer."""
    cgroups: Sequence[Path] = ()
    """The files by which a process moves itself into its cgroups."""
    note: Callable[[str], None] | None = None
    """Adds a sentence to the step's result."""
    user_namespace: str | None = None
    """The path of one to join. Without it, the container gets its own."""
    lists_survivors: bool = False
    """Whether `ProcessLog.survivors` is wanted, which slows some system calls."""
    has_writable_mounts: bool = False
    """If so, no setuid or setgid program may be left in them."""
    may_write_as_root: bool = False
    """Whether one of them could be the machine's root's, where file capabilities would count."""
    adopt: Callable[[int], None] | None = None
    """Is given the id of each process that the runtime has started."""
    joiner: LinkJoiner | None = None
    """Must hear of each change to a file before it is made, which slows those system calls."""
    settings: ContainerSettings = ContainerSettings()
    nesting: Nesting = Nesting.NONE
    on_write: Callable[[str, bool], None] | None = None
    """Hears of each path before it changes, and whether all below it does. That slows writing."""


class ProcessLog(Protocol):
    is_recording: bool
    """Turned off while only Hutch's own programs can start."""

    def drain(self) -> tuple[list[Process], int]:
        """The processes started since the last call, and how many more there were."""

    def survivors(self) -> list[str]:
        """The programs that were still running when the container's init ended."""

    def put_first(self, argv: list[str]) -> None:
        """Record a command whose program was started before its arguments were known."""

    def skip_next(self) -> None:
        """The next program that starts is Hutch's own, and is not recorded."""


@dataclass
class StartedProcess:
    """A child of the worker, in a container. The caller waits for it and closes its descriptors."""

    pid: int
    container: str
    outputs: dict[int, Stream]
    input: int | None
    process_log: ProcessLog


class Runtime(Protocol):
    program: str
    """The runtime's path, for messages."""
    init: str | None
    """The path of a static init program, if the machine has one."""

    def under_init(self, program: Program) -> Program:
        """Wrap a program in an init, which reaps orphans and passes on signals and the status."""

    def run(self, program: Program, isolation: Isolation, wrappers: int = 1) -> StartedProcess:
        """Start a container. Its first `wrappers` programs are Hutch's, and are not recorded."""

    def exec(self, container: str, program: Program, isolation: Isolation) -> StartedProcess:
        """Start another process in a container. One call at a time for each container."""

    def delete(self, container: str) -> None:
        """Remove what is left of a container that has ended."""


def rows_and_columns(size: WindowSize) -> tuple[int, int]:
    """Clamped to what the kernel can store."""
    return max(0, min(size.rows, 0xFFFF)), max(0, min(size.columns, 0xFFFF))


def resize(terminal: int, size: WindowSize) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, array.array("H", [*rows_and_columns(size), 0, 0]))
