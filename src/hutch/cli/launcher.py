"""The program's entry point. It hands `hutch exec` and `hutch list` to a fork server if it can.

Importing `typing`, `socket` or `signal` would add a large share to such a call, so this module
imports only what is built into Python.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
from _blake2 import blake2b

from hutch.cli.callers import interpreter_options, is_read_at_start, peer_of, process_attributes

_COMMANDS = ("exec", "list")
_GREETING_SECONDS = 2
_FORWARDED = (_signal.SIGINT, _signal.SIGTERM)
"""The signals that a command handles. Any other ends this process, and the fork ends with it."""


def main() -> None:
    if name := _server_name():
        if stream := _connect(name):
            _call(stream)
        from hutch.cli.fork_server import start

        start(name)
    from hutch.cli.main import main as run_directly

    run_directly()


def _server_name() -> str | None:
    """Callers that are alike share a server. None if this one must run directly."""
    if not (
        sys.platform == "linux"
        and "".join(sys.argv[1:2]) in _COMMANDS
        and os.environ.get("HUTCH_FORK_SERVER") != "0"
        and sys.orig_argv[-len(sys.argv) :] == sys.argv  # Not run from within another program.
    ):
        return None
    try:
        if _has_terminal() or _has_other_descriptors() or not os.access(".", os.X_OK):
            return None
        attributes = repr(process_attributes("self"))
    except OSError:
        return None
    # A sandbox sets the first, and its Landlock or seccomp rules cannot be compared with a
    # server's. A tracer wants to see the work.
    if r"NoNewPrivs:\t0" not in attributes or r"TracerPid:\t0" not in attributes:
        return None
    variables = [(name, os.environ[name]) for name in sorted(os.environ) if is_read_at_start(name)]
    python = (sys.executable, interpreter_options(), sys.path, __file__, variables)
    return blake2b(f"{attributes}{python}".encode(), digest_size=16).hexdigest()


def _has_terminal() -> bool:
    """A fork could not prompt on it, and would take no part in its job control."""
    with open("/proc/self/stat", "rb", buffering=0) as stat:
        return stat.read().rpartition(b") ")[2].split()[4] != b"0" or any(map(os.isatty, range(3)))


def _has_other_descriptors() -> bool:
    """Other than the three standard ones, and the one that the listing itself takes."""
    return not (sys.stdin and sys.stdout and sys.stderr) or len(os.listdir("/proc/self/fd")) != 4


def _connect(name: str) -> _socket.socket | None:
    """A stream to a fork that is ready for the call, and has not been told anything yet."""
    # What `fork_server_folder(state_folder())` gives, without its imports.
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    home = os.path.expanduser(os.environ.get("HUTCH_HOME") or f"{data}/hutch")
    stream = _socket.socket(_socket.AF_UNIX)
    try:
        stream.settimeout(_GREETING_SECONDS)
        folder = os.open(f"{home}/cli", os.O_PATH)
        try:
            stream.connect(f"/proc/self/fd/{folder}/{name}")  # The whole path may be too long.
        finally:
            os.close(folder)
        if peer_of(stream)[1] == os.geteuid() and stream.recv(1):
            stream.settimeout(None)
            return stream
    except OSError:
        pass
    stream.close()
    return None


def _call(stream: _socket.socket) -> None:
    """Ends as the fork does. It returns only if the fork was not given the call."""
    ending_signal = _signal.SIGKILL

    def forward(number: int, _: object) -> None:
        nonlocal ending_signal
        ending_signal = number
        try:  # noqa: SIM105
            stream.send(bytes([number]))
        except OSError:
            pass

    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _FORWARDED)
    try:
        _send_request(stream)
        for number in _FORWARDED:
            _signal.signal(number, forward)
    except OSError:
        stream.close()
        return
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    try:
        if status := stream.recv(1):
            os._exit(status[0])
    except OSError:
        pass
    if ending_signal in _FORWARDED:
        _signal.signal(ending_signal, _signal.SIG_DFL)
    _signal.raise_signal(ending_signal)
    os._exit(128 + ending_signal)  # Process 1 cannot signal itself.


def _send_request(stream: _socket.socket) -> None:
    request = marshal.dumps((sys.argv, dict(os.environb)))
    folder = os.open(".", os.O_PATH)
    try:
        descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, folder))
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)
        stream.sendmsg([len(request).to_bytes(4)], [rights])
    finally:
        os.close(folder)
    stream.sendall(request)
