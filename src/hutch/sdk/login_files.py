"""An environment's files with the calls of POSIX, as an SFTP server needs them.

Each change is a step that waits for no other. What is written to an open file becomes one step when
the file is closed.
"""

import os
from collections.abc import Iterator
from functools import partial
from tempfile import SpooledTemporaryFile

from msgspec.structs import asdict, replace

from hutch.core.editors import EDIT
from hutch.core.records import Step
from hutch.core.streams import Progress
from hutch.core.text import path_text
from hutch.errors import FileExists, FileNotFound, PermissionDenied
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.logins import begin_call
from hutch.wire.connection import Call
from hutch.wire.frames import CHUNK
from hutch.wire.messages import logins
from hutch.wire.messages.logins import Attributes as Attributes
from hutch.wire.messages.logins import Operation as Operation
from hutch.wire.messages.logins import PathStatus as PathStatus

_KEPT_IN_MEMORY = 8 << 20


class LoginFiles:
    """For one thread at a time. Relative paths start at the workspace."""

    def __init__(self, env: Environment, tell: Progress) -> None:
        """`tell` is given the notes of each step."""
        self._env, self._connection, self._tell = env, connection_of(env), tell
        self._open: list[OpenFile] = []

    def status(self, path: str, *, follow_links: bool = True) -> PathStatus:
        self._save_open(path)
        env = self._connection
        return env.call(env.request(logins.StatPath, path=path, follow_links=follow_links))

    def entries(self, path: str) -> list[PathStatus]:
        """With `.` and `..`."""
        return self._connection.exchange(
            self._connection.request(logins.ListPath, path=path),
            lambda call: [each for some in call.items(list[PathStatus]) for each in some],
        )

    def resolve(self, path: str) -> str:
        """The absolute path without links. `~` is the home of the environment's user."""
        env = self._connection
        return os.fsdecode(env.call(env.request(logins.ResolvePath, path=path)))

    def change(
        self, operation: Operation, path: str, source: str = "", wanted: Attributes | None = None
    ) -> Step:
        self._save_open(path)
        self._save_open(source)
        request = self._connection.request(
            logins.ChangePath,
            operation=operation,
            path=path,
            source=source,
            attributes=wanted or Attributes(),
            explanation=EDIT,
        )
        step = self._connection.call(request)
        for note in step.notes:
            self._tell(note)
        for file in self._open if operation in ("rename", "replace") else ():
            if f"{file.path}/".startswith(f"{source}/"):
                file.path = path + file.path.removeprefix(source)
        return step

    def open(self, path: str, flags: int, mode: int = 0o666) -> "OpenFile":
        """`flags` are those of `os.open`."""
        self._save_open(path)
        self._open = [each for each in self._open if not each.is_closed]
        self._open.append(file := OpenFile(self._env, path, flags, mode, self._tell))
        return file

    def _save_open(self, path: str) -> None:
        for file in self._open:
            if file.path == path and not file.is_closed:
                file.save()


class OpenFile:
    def __init__(self, env: Environment, path: str, flags: int, mode: int, tell: Progress) -> None:
        self.path, self.is_closed, self._tell = path, False, tell
        self._env, self._connection = env, connection_of(env)
        self._flags, self._mode = flags, mode
        self._spool = SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        self._pieces: list[tuple[int | None, int]] = []
        self._attributes = Attributes()
        self._is_new = self._truncates = False
        self._reading: Call[None] | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._position, self._ahead = 0, b""
        if not flags & (os.O_ACCMODE | os.O_CREAT):
            self._read_from(0)
            return
        exists = self._connection.call(self._connection.request(logins.CheckWritable, path=path))
        if exists and flags & os.O_EXCL:
            raise FileExists(f"{path_text(path)} exists already")
        if not (exists or flags & os.O_CREAT):
            raise FileNotFound(f"there is no file {path_text(path)} in the environment")
        self._is_new, self._truncates = not exists, bool(flags & os.O_TRUNC)

    @property
    def is_changed(self) -> bool:
        """Whether `save` has contents to write."""
        return bool(self._is_new or self._truncates or self._pieces)

    def read(self, offset: int, size: int) -> bytes:
        """Reading on from the last place needs no new call."""
        self.save()
        if self._reading is None or (offset != self._position and offset < self.status().size):
            self._read_from(offset)
        elif offset != self._position:
            return b""
        while len(self._ahead) < size and (chunk := next(self._chunks, b"")):
            self._ahead += chunk
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        self._position += len(data)
        return data

    def write(self, offset: int, data: bytes) -> None:
        if not self._flags & os.O_ACCMODE:
            raise PermissionDenied(f"{path_text(self.path)} is open only for reading")
        if self._attributes.size is not None:
            self.save()  # The new size applies to what was written before.
        self._spool.write(data)
        start, size = None if self._flags & os.O_APPEND else offset, len(data)
        if self._pieces and (start is None or (last := self._pieces[-1])[0] == start - last[1]):
            start, earlier = self._pieces.pop()
            size += earlier
        self._pieces.append((start, size))

    def set_attributes(self, wanted: Attributes) -> None:
        given = {name: value for name, value in asdict(wanted).items() if value is not None}
        self._attributes = replace(self._attributes, **given)

    def status(self) -> PathStatus:
        self.save()
        return self._connection.call(self._connection.request(logins.StatPath, path=self.path))

    def save(self) -> None:
        """Make a step of what has been written, if anything."""
        if not self.is_changed and self._attributes == Attributes():
            return
        self._stop_reading()
        env = self._connection
        common = {"path": self.path, "attributes": self._attributes, "explanation": EDIT}

        def send(call: Call[Step]) -> Step:
            self._spool.seek(0)
            for chunk in iter(partial(self._spool.read, CHUNK), b""):
                call.send(chunk)
            call.end()
            return call.result()

        if self.is_changed:
            options = {"pieces": self._pieces, "truncate": self._truncates, "new_mode": self._mode}
            step = env.exchange(env.request(logins.SavePath, **common, **options), send)
        else:
            step = env.call(env.request(logins.ChangePath, operation="setattr", **common))
        for note in step.notes:
            self._tell(note)
        self._spool.truncate(self._spool.seek(0))
        self._pieces, self._attributes = [], Attributes()
        self._is_new = self._truncates = False

    def close(self, *, save: bool = True) -> None:
        try:
            if save:
                self.save()
        finally:
            self.is_closed = True
            self._stop_reading()
            self._spool.close()

    def _read_from(self, offset: int) -> None:
        self._stop_reading()
        request = self._connection.request(logins.ReadPath, path=self.path, offset=offset)
        self._reading = begin_call(self._env, request)
        self._chunks, self._position, self._ahead = self._reading.chunks(), offset, b""

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.cancel()
            self._reading.close()
            self._reading = None
