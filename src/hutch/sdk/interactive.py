"""Background commands that have a terminal: typing at one, reading its screen, and joining it."""

import os
import re
import select
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.environments import ProcessInfo
from hutch.errors import Error, InvalidInput
from hutch.sdk.arguments import check_type
from hutch.sdk.commands import encoded_input
from hutch.sdk.origin import share_refs
from hutch.sdk.terminal import STDIN, STDOUT, raw_mode, signal_handler, window_size
from hutch.util.threads import start_thread
from hutch.wire.connection import Call
from hutch.wire.messages.commands import ListProcesses, ReadLogs, SendInput, WindowSize

_DETACH_KEY = b"\x1d"  # Ctrl-]
_RESIZED, _DONE = b"r", b"d"
_SHOWN_BACKLOG = 64 << 10
_LAST_ANSWER_SECONDS = 2.0
# The user's terminal would answer old questions again, and the program would take that for keys.
_QUERIES = re.compile(
    rb"\x1b\[[?>=]?[\d;]*(?:[cnt]|\$p)|\x1b\[(?:\?u|>0?q)|\x1b[\]P][^\a\x1b]*(?:\a|\x1b\\)"
)
# The normal screen and keys, a visible cursor, no colour, and no reports of mouse, focus or paste.
_RESET = b"\x1b[?1047l\x1b[?1l\x1b>\x1b[?25h\x1b[m\x1b[?1000;1002;1003;1004;1006;2004l\r\n"


def send_input(
    env: EnvironmentConnection,
    name: str,
    text: str | bytes = b"",
    *,
    wait: float = 0,
    size: WindowSize | None = None,
) -> ProcessInfo:
    if isinstance(text, str):
        # The Enter key sends a carriage return, and full-screen programs know no other.
        text = encoded_input(text).replace(b"\r\n", b"\r").replace(b"\n", b"\r")
    elif not isinstance(text, bytes):
        raise InvalidInput(f"input is text or bytes, not {type(text).__name__}")
    share_refs(env)
    request = env.request(SendInput, name=name, caller=env.caller, data=text, size=size, wait=wait)
    return env.exchange(request, Call.result, repeatable=lambda: False)


def read_screen(env: EnvironmentConnection, name: str, scrollback: int) -> str:
    from hutch.sdk.screen import render

    check_type("scrollback", scrollback, int)
    output, (rows, columns), _ = _terminal_output(env, name)
    return render(output, rows, columns, max(scrollback, 0))


def join(env: EnvironmentConnection, name: str) -> ProcessInfo:
    """Show the terminal on this process's own, until the program ends or the user detaches."""
    backlog, _, process = _terminal_output(env, name)
    display = _Display()
    try:
        with raw_mode():
            display.show(_QUERIES.sub(b"", backlog[-_SHOWN_BACKLOG:]))
            if process.status == "running":
                _relay(env, name, display, len(backlog))
    finally:
        display.close()
    return _current(env, name) or process


def _terminal_output(
    env: EnvironmentConnection, name: str
) -> tuple[bytes, tuple[int, int], ProcessInfo]:
    output, process = env.exchange(
        env.request(ReadLogs, name=name), lambda call: (b"".join(call.chunks()), call.result())
    )
    if not process.terminal:
        raise InvalidInput(
            f"{name} has no terminal",
            hint="Read its logs, or start it again with `--background --tty` (`tty=True`).",
        )
    return output, process.terminal, process


def _current(env: EnvironmentConnection, name: str) -> ProcessInfo | None:
    return next((each for each in env.call(env.request(ListProcesses)) if each.name == name), None)


class _Display:
    """Standard output, until it is given back to the user's shell."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_open = True

    def show(self, data: bytes) -> None:
        with self._lock, open(STDOUT, "wb", closefd=False) as screen:
            screen.write(data if self._is_open else b"")

    def close(self) -> None:
        with self._lock, suppress(OSError):  # The terminal may be gone.
            self._is_open = False
            if os.isatty(STDOUT):
                os.write(STDOUT, _RESET)


def _relay(env: EnvironmentConnection, name: str, display: _Display, shown: int) -> None:
    errors: list[Exception] = []
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb", buffering=0) as events,
        open(write_end, "wb", buffering=0) as wake,
        env.worker.open(env.request(ReadLogs, name=name, follow=True)) as call,
        signal_handler(signal.SIGWINCH, lambda: wake.write(_RESIZED)),
        signal_handler(signal.SIGTERM, lambda: wake.write(_DONE)),
    ):

        def show_output() -> None:
            try:
                for chunk in _after(call.chunks(), shown):
                    display.show(chunk)
            except (Error, OSError) as error:
                errors.append(error)
            with suppress(OSError, ValueError):  # The user has detached.
                wake.write(_DONE)

        reader = start_thread(show_output)
        if os.isatty(STDIN):
            wake.write(_RESIZED)
        try:
            _forward_keys(env, name, events.fileno())
        except Error:
            process = _current(env, name)
            if process is None or process.status == "running":
                raise
            reader.join(_LAST_ANSWER_SECONDS)
        if errors:
            raise errors[0]


def _forward_keys(env: EnvironmentConnection, name: str, events: int) -> None:
    # Piped input ends at once, so its answers are waited for. Typed keys must not wait.
    wait = 0 if os.isatty(STDIN) else _LAST_ANSWER_SECONDS
    while True:
        if events in select.select([events, STDIN], [], [])[0]:
            if os.read(events, 1) != _RESIZED:
                return
            send_input(env, name, size=window_size())
            continue
        keys, detached, _ = os.read(STDIN, 65536).partition(_DETACH_KEY)
        if keys:
            send_input(env, name, keys, wait=wait)
        if detached or not keys:
            return


def _after(chunks: Iterable[bytes], skipped: int) -> Iterable[bytes]:
    for chunk in chunks:
        yield chunk[skipped:]
        skipped = max(0, skipped - len(chunk))
