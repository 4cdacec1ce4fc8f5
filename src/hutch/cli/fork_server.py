"""A process that has imported the program, and runs each of the launcher's calls in a fork.

It serves only callers with its own process attributes, so a call gains and loses no rights. A
call's arguments, variables and descriptors go straight to the fork, and the server never has them.
"""

import fcntl
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from hutch.cli import callers
from hutch.cli.forked_call import run_call
from hutch.sdk.daemons import fork_server_folder
from hutch.util.sockets import connect_to, listen_at
from hutch.util.threads import start_thread
from hutch.util.user_dirs import state_folder

_Stamp = tuple[int, int, int]

IDLE_SECONDS = 300
MAX_SERVERS = 4

_CHECK_SECONDS = 1
_CLOCK_TICK_NS = 20_000_000
"""By how much a file's time stamp can lag behind the clock."""
_PRELOADED = (
    "hutch.cli.commands.exec",
    "hutch.cli.commands.list",
    "hutch.client.config",
    "hutch.sdk.project",
    "platformdirs",
)


def start(name: str) -> None:
    """For later calls. It returns at once, and does nothing if there is no state folder yet."""
    path = fork_server_folder(state_folder()) / name
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        lock = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_needed(path):
                _spawn(path)
        finally:
            os.close(lock)


def _is_needed(path: Path) -> bool:
    if running := connect_to(path):
        running.close()
        return False
    for each in path.parent.iterdir():
        if each == path or _is_idle(each):
            each.unlink()
    return len(os.listdir(path.parent)) < MAX_SERVERS


def _is_idle(path: Path) -> bool:
    """A socket has the time of its last call."""
    return abs(time.time() - path.stat().st_mtime) > IDLE_SECONDS


def _spawn(path: Path) -> None:
    # Not `os.environ`, where Python may have changed the locale.
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    variables = (entry.partition("=") for entry in entries)
    python = [sys.executable, *callers.interpreter_options(), "-P"]
    with listen_at(path) as listener:  # Calls queue there until the server is ready.
        process = subprocess.Popen(
            [*python, "-m", __name__, path, str(path.stat().st_ino), str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env={name: value for name, _, value in variables if callers.is_read_at_start(name)},
            start_new_session=True,
        )
    start_thread(process.wait)


class _Server:
    """Runs until it is idle, its code has changed, or its socket is no longer at `path`."""

    def __init__(self, path: Path, inode: int, listener: socket.socket) -> None:
        self._path, self._inode, self._listener = path, inode, listener
        self._attributes = callers.process_attributes("self")
        self._code: dict[str, _Stamp | None] = {}

    def serve(self) -> None:
        # The socket was made before this process began, so before it read any code.
        began = self._path.stat().st_mtime_ns - _CLOCK_TICK_NS
        _preload()
        files = (vars(module).get("__file__") for module in list(sys.modules.values()))
        self._code = {each: _stamp(each) for each in (sys.executable, *sys.path, *files) if each}
        if any(stamp and os.stat(each).st_ctime_ns >= began for each, stamp in self._code.items()):
            return
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        self._listener.settimeout(_CHECK_SECONDS)
        while True:
            with self._fork() as spare:
                if not (stream := self._accept()):
                    return
                with stream:
                    socket.send_fds(spare, [b"."], [stream.fileno()])
                os.utime(self._path)
                # Making the next fork now would slow this call, so it waits for the call's end.
                select.select([spare, self._listener], [], [], _CHECK_SECONDS)

    def _fork(self) -> socket.socket:
        """The fork is made ahead of its call, and waits to be sent the caller's stream."""
        ours, theirs = socket.socketpair()
        if os.fork():
            theirs.close()
            return ours
        try:
            ours.close()
            self._listener.close()
            run_call(theirs)
        finally:
            os._exit(1)

    def _accept(self) -> socket.socket | None:
        """The next caller that may be served. None when the server should end."""
        while self._has_socket() and not _is_idle(self._path):
            try:
                stream = self._listener.accept()[0]
            except TimeoutError:
                continue
            if not self._has_socket() or self._is_stale():
                # In this order, the caller finds no server when it goes on to start one.
                self._listener.close()
                stream.close()
                break
            if self._is_alike(stream):
                return stream
            stream.close()
        return None

    def _has_socket(self) -> bool:
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False

    def _is_stale(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._code.items())

    def _is_alike(self, stream: socket.socket) -> bool:
        pid, uid = callers.peer_of(stream)
        with suppress(OSError):
            return uid == os.geteuid() and callers.process_attributes(pid) == self._attributes
        return False


def _stamp(path: str) -> _Stamp | None:
    """Without the ctime, which changes whenever uv links the file into another installation."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _preload() -> None:
    gc.disable()
    for name in _PRELOADED:
        import_module(name)
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    os.chdir("/")  # Only now, since PYTHONPATH may be relative.
    _Server(Path(sys.argv[1]), int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3]))).serve()
