"""A person's commands and connections in an environment, as an SSH server needs them.

They hold up no step. What they carry is neither recorded nor masked.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from hutch.core.editors import LOG_IN
from hutch.core.records import Step
from hutch.core.streams import OnOutput, Stream
from hutch.errors import Disconnected, Error, NotFound
from hutch.sdk.commands import make_command
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.origin import share_refs
from hutch.wire.connection import Call
from hutch.wire.messages import logins
from hutch.wire.messages.base import EnvironmentRequest, Reply
from hutch.wire.messages.commands import WindowSize

_LARGEST_SIDE = 0xFFFF


def begin_call(env: Environment, request: EnvironmentRequest[Reply]) -> Call[Reply]:
    """Make a call that sends an item once it is under way, and leave it open."""
    connection = connection_of(env)
    call = connection.worker.open(request)
    call.progress = connection.project.progress
    if call.receive() is None:
        raise Disconnected("the call ended before it began")
    return call


class Host:
    """The environment that a connection was made to. A later one can have the same name."""

    def __init__(self, env: Environment) -> None:
        self.env, self._created = env, env.inspect().created

    def environment(self) -> Environment:
        """Raises if it has been deleted."""
        if self.env.inspect().created != self._created:
            raise NotFound(
                f"the environment {self.env.id} of this connection was deleted",
                hint="Connect again to reach the new one of that name.",
            )
        return self.env


class Login:
    """One command, or a shell. Other threads may use it while `run` waits."""

    def __init__(
        self,
        env: Environment,
        script: str | None,
        *,
        shown_as: str | None = None,
        variables: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> None:
        """`terminal` is its rows and columns."""
        self._connection = connection_of(env)
        if terminal and not script:
            variables = {"PS1": f"({env.id}) $PWD \\$ ", **variables}
        command = make_command(script or ("" if terminal else 'exec "$0"'), env=variables)
        self._request = self._connection.request(
            logins.Login,
            command=replace(command, text=shown_as or script or ""),
            terminal=_size(*terminal) if terminal else None,
            has_input=True,
            explanation=LOG_IN,
        )
        self._call: Call[Step] | None = None
        self._is_hung_up = False

    def run(self, on_start: Callable[[], object], on_output: OnOutput) -> Step:
        """Input can be sent once `on_start` has been called."""
        has_started = False

        def handle(call: Call[Step]) -> Step:
            nonlocal has_started
            self._call = call
            if self._is_hung_up:
                call.cancel()
            for stream, data in call:
                has_started = True
                on_start() if stream is Stream.ITEM else on_output(stream, data)
            return call.result()

        share_refs(self._connection)
        return self._connection.exchange(self._request, handle, lambda: not has_started)

    def send(self, data: bytes) -> None:
        """Waits while the command is not reading."""
        assert self._call
        if self._request.terminal and b"\r" in data:
            with suppress(Error):
                share_refs(self._connection)
        self._call.send(data)

    def end_input(self) -> None:
        assert self._call
        self._call.end()

    def resize(self, rows: int, columns: int) -> None:
        if self._call and self._request.terminal:
            self._call.send_item(_size(rows, columns))

    def signal(self, name: str) -> None:
        """`name` is without SIG."""
        connection, login = self._connection, self._request.call_id
        connection.call(connection.request(logins.SignalLogin, login=login, name=name))

    def hang_up(self) -> None:
        """Send SIGHUP. A command that outlasts that goes on in the background."""
        self._is_hung_up = True
        if self._call:
            self._call.cancel()


class Tunnel:
    """A connection to a port of the environment or of a service, or to a Unix socket."""

    def __init__(self, env: Environment, address: tuple[str, int] | str) -> None:
        request = connection_of(env).request
        self._call = begin_call(
            env,
            request(logins.Connect, socket=address)
            if isinstance(address, str)
            else request(logins.Connect, host=address[0], port=address[1]),
        )

    def __iter__(self) -> Iterator[bytes]:
        """What arrives, until the other end stops sending."""
        for stream, data in self._call:
            if stream is Stream.ITEM:
                return
            yield data

    def send(self, data: bytes) -> None:
        self._call.send(data)

    def end_input(self) -> None:
        self._call.end()

    def wait(self) -> None:
        """Until both directions have ended."""
        self._call.result()

    def close(self) -> None:
        self._call.cancel()


def _size(rows: int, columns: int) -> WindowSize:
    """A client without a terminal of its own gives zeros."""
    return WindowSize(min(rows or 24, _LARGEST_SIDE), min(columns or 80, _LARGEST_SIDE))
