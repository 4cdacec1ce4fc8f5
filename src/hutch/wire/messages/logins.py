"""Calls that let a person work in an environment as on another machine, beside its agent.

None waits for another step. All act as the environment's user, and nothing that they carry is
masked: an editor would save the mask.
"""

from typing import Literal

from msgspec import Struct

from hutch.core.records import Step
from hutch.wire.messages.base import EnvironmentRequest, OsString, StepRequest
from hutch.wire.messages.commands import Run


class Login(Run, frozen=True, kw_only=True):
    """Neither input nor output is recorded. When the call ends early, the command gets SIGHUP."""


class SignalLogin(EnvironmentRequest[None], frozen=True, kw_only=True):
    login: str
    """The id of its call."""
    name: str
    """Without SIG."""


class Connect(EnvironmentRequest[None], frozen=True, kw_only=True):
    """DATA flows both ways. An item says that it is connected, and another ends the DATA."""

    host: str = "localhost"
    port: int = 0
    socket: OsString | None = None
    """The path of a Unix socket, instead."""


class PathStatus(Struct, frozen=True):
    name: bytes
    mode: int
    size: int
    uid: int
    gid: int
    accessed: float
    modified: float
    links: int
    target: bytes | None = None


class Attributes(Struct, frozen=True, kw_only=True):
    """Those that are to be set."""

    size: int | None = None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    accessed: float | None = None
    modified: float | None = None


class StatPath(EnvironmentRequest[PathStatus], frozen=True, kw_only=True):
    path: OsString
    follow_links: bool = True


class ListPath(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends items that are lists of `PathStatus`."""

    path: OsString


class ResolvePath(EnvironmentRequest[bytes], frozen=True, kw_only=True):
    """The absolute path without links. Its last part need not exist. `~` is the user's home."""

    path: OsString


class ReadPath(EnvironmentRequest[None], frozen=True, kw_only=True):
    """An item says that the file is open, and its contents follow as DATA."""

    path: OsString
    offset: int = 0


class CheckWritable(EnvironmentRequest[bool], frozen=True, kw_only=True):
    """Raises if `SavePath` would. Replies whether the file exists."""

    path: OsString


class SavePath(StepRequest[Step], frozen=True, kw_only=True):
    """Write to a file, which is made if need be. The client sends the pieces as DATA."""

    path: OsString
    pieces: list[tuple[int | None, int]]
    """The offset and the length of each. Without an offset it is appended."""
    truncate: bool = False
    new_mode: int = 0o644
    attributes: Attributes = Attributes()


Operation = Literal[
    "mkdir", "rmdir", "unlink", "rename", "replace", "link", "symlink", "setattr", "lsetattr"
]


class ChangePath(StepRequest[Step], frozen=True, kw_only=True):
    operation: Operation
    """`rename` refuses a path that exists, and `replace` does not."""
    path: OsString
    source: OsString = ""
    """What is moved to the path, or what the link there leads to."""
    attributes: Attributes = Attributes()
