"""Starting the link and talking to it."""

import fcntl
import os
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from hutch.client.link.requests import Attach, Detach, Leave
from hutch.client.runners.catalog import short_digest
from hutch.core.version import VERSION
from hutch.errors import Damaged, Disconnected, Unavailable
from hutch.util.sockets import connect_to, listen_at
from hutch.wire.connection import Connection, Progress
from hutch.wire.messages.base import Reply, Request

_PATIENCE = 30
_LARGEST_LOG = 1 << 20


class Link:
    """The link runs as long as it holds the lock in its folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / "link"
        self.socket = self.folder / "link.sock"

    def socket_for(self, worker: str) -> Path:
        return self.folder / f"{short_digest(worker)}.sock"

    def note_project(self, project: str, root: Path) -> None:
        """Say where a project's branches go."""
        if self.root_of(project) != root:
            self._make_folder()
            draft = self.folder / f"draft-{os.urandom(4).hex()}"
            draft.symlink_to(root)
            draft.replace(self.folder / "projects" / project)

    def root_of(self, project: str) -> Path | None:
        with suppress(OSError, ValueError):
            return None if "/" in project else (self.folder / "projects" / project).readlink()
        return None

    def start(self) -> None:
        """Returns at once. Calls queue at the socket until the link is ready for them."""
        if (lock := self.take_lock()) is None:
            return
        import subprocess

        try:
            with listen_at(self.socket) as listener, open(self.folder / "link.log", "ab") as log:
                if log.tell() > _LARGEST_LOG:
                    log.truncate(0)
                held = (lock, listener.fileno())
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "hutch.client.link", self.home, *map(str, held)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=held,
                    cwd="/",
                    start_new_session=True,
                )
            self.sign(lock, process.pid)
        finally:
            os.close(lock)
        threading.Thread(target=process.wait, daemon=True).start()

    def take_lock(self) -> int | None:
        try:
            lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            self._make_folder()
            return self.take_lock()
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return None
        return lock

    def sign(self, lock: int, pid: int) -> None:
        os.pwrite(lock, f"{pid:<10}".encode(), 0)

    def pid(self) -> int | None:
        """None if the link is not running."""
        if not (stream := connect_to(self.socket)):
            return None
        stream.close()
        return int((self.folder / "lock").read_text() or 0) or None

    def call(self, request: Request[Reply], progress: Progress | None = None) -> Reply:
        """Ask the link, which is started if there is none."""
        deadline = time.monotonic() + _PATIENCE
        failures = 0
        while failures < 3 and time.monotonic() < deadline:
            self.start()
            if stream := connect_to(self.socket):
                with suppress(Disconnected), closing(Connection(stream, "the link")) as connection:
                    return connection.call(request, progress)
                failures += 1
            time.sleep(0.02)
        raise Unavailable("the link does not answer", hint=f"See {self.folder}/link.log.")

    def reach(self, worker: str, progress: Progress, seconds: float | None) -> socket.socket:
        """A stream to a remote worker, over the one that the link keeps."""
        request = Attach(worker=worker, version=VERSION, variables=_variables(), seconds=seconds)
        for _ in range(3):
            try:
                self.call(request, progress)
            except Damaged:  # It is the link of another version.
                self.stop()
            if stream := connect_to(self.socket_for(worker)):
                return stream
        raise Unavailable(f"{worker} hangs up at once", hint=f"Try `hutch runner check {worker}`.")

    def detach(self, workers: list[str]) -> None:
        self._tell(Detach(workers=workers))

    def stop(self) -> None:
        """Returns once the link has gone."""
        leaving = self.pid()
        self._tell(Leave())
        deadline = time.monotonic() + _PATIENCE
        while leaving and self.pid() == leaving and time.monotonic() < deadline:
            time.sleep(0.01)

    def _tell(self, request: Request[None]) -> None:
        if stream := connect_to(self.socket):
            with suppress(Disconnected), closing(Connection(stream, "the link")) as connection:
                connection.call(request)

    def _make_folder(self) -> None:
        # Whoever can enter it can use the user's runners.
        for folder in (self.home, self.folder, self.folder / "projects"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _variables() -> dict[str, str]:
    """Those that can be sent: a message holds only valid Unicode."""
    return {name: value for name, value in os.environ.items() if (name + value).isprintable()}
