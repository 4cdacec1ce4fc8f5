"""Starting the link and talking to it."""

import fcntl
import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from hutch.client.link.requests import Attach, Detach, Leave
from hutch.client.runners.catalog import short_digest
from hutch.core.runner_names import runner_of
from hutch.core.streams import Progress
from hutch.errors import Damaged, Disconnected, Error, Refused, Unavailable
from hutch.util.files import replacing
from hutch.util.sockets import connect_to
from hutch.util.threads import start_thread
from hutch.util.user_dirs import project_link
from hutch.wire.connection import Connection
from hutch.wire.messages.base import Reply, Request
from hutch.wire.release import listen_as_this_release, peer_is_this_release

_TIMEOUT_SECONDS = 30
_MAX_LOG_BYTES = 1 << 20


class Link:
    """The link runs as long as it holds the lock in its folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / "link"
        self.socket = self.folder / "link.sock"

    def socket_for(self, worker: str) -> Path:
        return self.folder / f"{short_digest(worker)}.sock"

    def register_project(self, project: str, root: Path) -> None:
        """Tell the link which repository gets a project's branches."""
        if self.root_of(project) != root:
            self._make_folder()
            with replacing(project_link(self.home, project)) as temporary:
                temporary.symlink_to(root)

    def root_of(self, project: str) -> Path | None:
        with suppress(OSError, ValueError):
            return None if "/" in project else project_link(self.home, project).readlink()
        return None

    def start(self) -> None:
        """Returns at once. Calls queue at the socket until the link is ready for them."""
        if (lock := self.take_lock()) is None:
            return
        import subprocess  # Slow to import, and most calls find the link running.

        try:
            with (
                listen_as_this_release(self.socket) as listener,
                open(self.folder / "link.log", "ab") as log,
            ):
                if log.tell() > _MAX_LOG_BYTES:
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
            self.write_pid(lock, process.pid)
        finally:
            os.close(lock)
        start_thread(process.wait)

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

    def write_pid(self, lock: int, pid: int) -> None:
        os.pwrite(lock, f"{pid:<10}".encode(), 0)

    def pid(self) -> int | None:
        """None if the link is not running."""
        if not (stream := connect_to(self.socket)):
            return None
        stream.close()
        return int((self.folder / "lock").read_text() or 0) or None

    def call(self, request: Request[Reply], progress: Progress | None = None) -> Reply:
        """Ask the link, which is started if there is none."""
        self.replace_other_release()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        failures = 0
        while failures < 3 and time.monotonic() < deadline:
            self.start()
            if stream := connect_to(self.socket):
                with suppress(Disconnected), closing(Connection(stream, "the link")) as connection:
                    return connection.call(request, progress)
                failures += 1
            time.sleep(0.02)
        raise Unavailable("the link does not answer", hint=f"See {self.folder}/link.log.")

    def reach(self, worker: str, progress: Progress, seconds: float | None = None) -> Connection:
        """A connection to a remote worker, over the one stream that the link keeps to it."""
        request = Attach(worker=worker, variables=_variables(), seconds=seconds)
        for _ in range(3):
            self.call(request, progress)
            if stream := connect_to(self.socket_for(worker)):
                return Connection(stream, worker)
        raise Unavailable(f"{worker} hangs up at once", hint=f"Try `hutch runner check {worker}`.")

    def detach(self, workers: list[str]) -> None:
        if stream := connect_to(self.socket):
            with suppress(Disconnected), closing(Connection(stream, "the link")) as connection:
                connection.call(Detach(workers=workers))

    def stop(self) -> None:
        """Returns once the link has exited."""
        if stream := connect_to(self.socket):
            with closing(Connection(stream, "the link")) as connection:
                self._stop(connection)

    def replace_other_release(self) -> None:
        """Stop a link of another release, so that the next call starts one of this release.

        Raises if calls are going through it, since its exit would cancel their commands.
        """
        if not (stream := connect_to(self.socket)):
            return
        if peer_is_this_release(stream):
            stream.close()
            return
        with closing(Connection(stream, "the link")) as connection:
            try:
                # An idle link answers another release with `Damaged`. No worker has this name,
                # so a busy one answers with some other error, and does nothing.
                connection.call(Attach(worker="", variables={}))
            except (Damaged, Disconnected):
                self._stop(connection)
            except Error:
                raise link_is_busy() from None

    def _stop(self, connection: Connection) -> None:
        with suppress(Disconnected):
            connection.call(Leave())
        # Its connections end with its process.
        if not connection.wait_closed(_TIMEOUT_SECONDS):
            raise Unavailable(
                f"the link is still running after {_TIMEOUT_SECONDS} s",
                hint=f"See {self.folder}/link.log. `hutch worker status` shows its pid.",
            )

    def _make_folder(self) -> None:
        # Whoever can enter it can use the user's runners.
        for folder in (self.home, self.folder, self.folder / "projects"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def no_answer(worker: str, seconds: float) -> Unavailable:
    return Unavailable(
        f"runner {worker}: no answer within {seconds:g} s",
        hint=f"`hutch runner check {runner_of(worker)}` waits longer, and says why.",
    )


def link_is_busy() -> Refused:
    return Refused(
        "the link is of another release of Hutch, and calls to runners are going through it",
        hint="It is replaced once they end. `hutch worker stop` cancels them, and keeps all files.",
    )


def _variables() -> dict[str, str]:
    """Those that can be sent: a message holds only valid Unicode."""
    return {name: value for name, value in os.environ.items() if (name + value).isprintable()}
