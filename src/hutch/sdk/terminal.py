"""Attaching this process's terminal to one inside an environment."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.records import Step
from hutch.core.streams import Stream
from hutch.errors import Error
from hutch.sdk.origin import share_refs
from hutch.util.threads import start_thread
from hutch.wire.connection import Call
from hutch.wire.messages.commands import Command, Run, WindowSize

STDIN, STDOUT = 0, 1
_END_OF_INPUT = b"\x04"
_RESIZED, _HANG_UP, _DONE = b"r", b"h", b"d"


def attach(env: EnvironmentConnection, command: Command, *, explanation: str = "") -> Step:
    """Run a command on a PTY inside. Keys, Ctrl-C too, go to it until it ends."""
    variables = {"TERM": os.environ.get("TERM") or "xterm"}
    if not (command.argv or command.script):
        variables["PS1"] = f"({env.id}) $PWD \\$ "
    share_refs(env)
    request = env.request(
        Run,
        command=replace(command, variables=variables | command.variables),
        terminal=window_size(),
        has_input=True,
        explanation=explanation,
    )
    started = False

    def handle(call: Call[Step]) -> Step:
        nonlocal started
        with ExitStack() as stack, open(STDOUT, "wb", closefd=False) as screen:
            for stream, data in call:
                if stream is not Stream.ITEM:
                    screen.write(data)
                    screen.flush()
                elif not started:
                    started = True
                    stack.enter_context(raw_mode())
                    stack.enter_context(_forwarding_input(env, call))
        return call.result()

    return env.exchange(request, handle, repeatable=lambda: not started)


def window_size() -> WindowSize:
    for descriptor in (STDIN, STDOUT):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if columns and rows:
                return WindowSize(rows, columns)
    return WindowSize(24, 80)


@contextmanager
def raw_mode() -> Iterator[None]:
    if not os.isatty(STDIN):
        yield
        return
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)  # The default would drop keys that were typed ahead.
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may be gone.
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)


@contextmanager
def _forwarding_input(env: EnvironmentConnection, call: Call[Step]) -> Iterator[None]:
    # A signal handler must not take the call's locks, so it only wakes the thread that sends.
    events, wake = os.pipe()
    sender = start_thread(_forward, env, call, events)
    try:
        with (
            signal_handler(signal.SIGWINCH, lambda: os.write(wake, _RESIZED)),
            signal_handler(signal.SIGTERM, lambda: os.write(wake, _HANG_UP)),
        ):
            os.write(wake, _RESIZED)  # It may have changed while the container started.
            yield
    finally:
        os.write(wake, _DONE)
        sender.join(1)
        os.close(wake)
        os.close(events)


def _forward(env: EnvironmentConnection, call: Call[Step], events: int) -> None:
    sources = [events, STDIN]
    with suppress(Error, OSError):
        while True:
            ready = select.select(sources, [], [], None if STDIN in sources else 0.2)[0]
            if not ready:
                # Repeated, since a terminal drops it when a program changes the mode.
                call.send(_END_OF_INPUT)
            elif events in ready:
                event = os.read(events, 1)
                if event == _RESIZED:
                    call.send_item(window_size())
                elif event == _HANG_UP:
                    call.cancel()
                else:
                    return
            elif keys := _read_keys(call):
                if b"\r" in keys or b"\n" in keys:
                    with suppress(Error):
                        share_refs(env)
                call.send(keys)
            else:
                sources.remove(STDIN)


def _read_keys(call: Call[Step]) -> bytes:
    """Cancels the command if the input cannot be read, since it would wait for ever."""
    try:
        return os.read(STDIN, 65536)
    except OSError:
        call.cancel()
        raise


@contextmanager
def signal_handler(number: signal.Signals, handler: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)
