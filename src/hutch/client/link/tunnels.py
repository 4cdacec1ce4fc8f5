"""Ports of environments, on the user's loopback."""

import errno
import logging
import os
import socket
import threading
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from hutch.client.link.port_choices import PortChoices, choices_file, read_choices, write_choices
from hutch.client.link.port_forward import forward
from hutch.client.link.requests import ChoosePorts
from hutch.core.environments import MOST_PORTS, Details
from hutch.errors import Error, InvalidInput, NotFound, Unavailable
from hutch.util.sockets import Acceptor
from hutch.wire.connection import Connection
from hutch.wire.messages.commands import Dial
from hutch.wire.messages.environments import Inspect

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_STABLE_PORTS = range(20000, 32000)
"""Above what servers commonly use, and below what systems hand out."""
_MOST_TUNNELS = 1000
"""More than a new environment may have, since earlier releases accepted any number."""
_listening: dict[int, Dial] = {}
"""Where each number that this process listens on leads, whichever the worker."""


class _Tunnel:
    def __init__(
        self, dial: Dial, listeners: list[socket.socket], serve: Callable[[socket.socket], object]
    ) -> None:
        self._acceptors = [Acceptor(listener, serve) for listener in listeners]
        self.number: int = self._acceptors[0].address[1]
        _listening[self.number] = dial

    def close(self) -> None:
        _listening.pop(self.number, None)
        for acceptor in self._acceptors:
            acceptor.close()


class Tunnels:
    """The listening sockets for one worker's environments."""

    def __init__(self, connection: Connection, home: Path, *, is_local: bool) -> None:
        self._connection = connection
        self._home = home
        self._forward = partial(forward, connection, is_local=is_local)
        self._open: dict[tuple[str, str], dict[int, _Tunnel]] = {}
        self._declared: dict[tuple[str, str], tuple[int, ...]] = {}
        self._lock = threading.Lock()

    def declared(self, project: str, env: str) -> tuple[int, ...]:
        """The ports that the environment asked for when it was last looked up."""
        return self._declared.get((project, env), ())

    def has_choices(self, project: str, env: str) -> bool:
        return choices_file(self._home, project, env).exists()

    def refresh(self, project: str, env: str) -> dict[int, int]:
        """Open and close what the environment now wants. Returns the user's port for each."""
        with self._lock:
            try:
                details, choices = self._look_up(project, env)
            except NotFound:
                self._declared.pop((project, env), None)
                choices_file(self._home, project, env).unlink(missing_ok=True)
                return self._forward_only(project, env, [], {})
            wanted = choices.forwarded(details.ports)
            return self._forward_only(project, env, wanted, choices.numbers)

    def choose(self, request: ChoosePorts) -> None:
        """Either all of the request takes effect, or none of it."""
        project, env, ports = request.project, request.env, request.ports
        with self._lock:
            details, old = self._look_up(project, env)
            before = old.forwarded(details.ports)
            known = {*before, *old.numbers, *old.removed, *details.config.ports}
            if unknown := [port for port in request.remove if port not in known]:
                raise NotFound(
                    f"port {unknown[0]} of {env} is not forwarded",
                    hint=f"Give its number inside. `hutch ports {env}` shows them.",
                )
            new = old.removing(request.remove).choosing(ports, request.add)
            wanted = new.forwarded(details.ports)
            if len(wanted) > max(MOST_PORTS, len(before)):
                raise InvalidInput(f"an environment can forward at most {MOST_PORTS} ports")
            # A port that is not wanted yet is opened too, to learn whether its number is free.
            required = {port for port, number in ports.items() if number}
            try:
                self._forward_only(project, env, [*required, *wanted], new.numbers, required)
                write_choices(choices_file(self._home, project, env), new)
            except BaseException:
                self._forward_only(project, env, before, old.numbers)
                raise
            self._forward_only(project, env, wanted, new.numbers)

    def _look_up(self, project: str, env: str) -> tuple[Details, PortChoices]:
        # Asked, not taken from an event: an old one would close what was just handed out.
        details = self._connection.call(Inspect(project=project, env=env))
        self._declared[project, env] = details.ports
        choices = read_choices(choices_file(self._home, project, env))
        is_its_own = choices.created == details.created
        return details, choices if is_its_own else PortChoices(created=details.created)

    def _forward_only(
        self,
        project: str,
        env: str,
        ports: list[int],
        numbers: dict[int, int],
        required: Collection[int] = (),
    ) -> dict[int, int]:
        """A port whose number is taken gets another, unless it is `required`."""
        wanted = [port for port in dict.fromkeys(ports) if 0 < port < 65536]
        if len(wanted) > _MOST_TUNNELS:
            log.warning("only %d of the ports of %s are forwarded", _MOST_TUNNELS, env)
            del wanted[_MOST_TUNNELS:]
        tunnels, chosen = self._open.setdefault((project, env), {}), set(numbers.values())
        for port, tunnel in list(tunnels.items()):
            is_in_the_way = tunnel.number in chosen and numbers.get(port) != tunnel.number
            if is_in_the_way or port not in wanted:
                tunnels.pop(port).close()
        for port in wanted:
            old, number = tunnels.get(port), numbers.get(port)
            if old and number in (None, old.number):
                continue
            dial = Dial(project=project, env=env, port=port)
            try:
                listeners = _listen_at(number, dial) if number else [_listen(dial)]
            except Unavailable as error:
                if port in required or not number:
                    raise
                if old:
                    continue
                log.warning("port %d of %s gets another number: %s", port, env, error.message)
                listeners = [_listen(dial)]
            tunnels[port] = _Tunnel(dial, listeners, partial(self._forward, dial))
            if old:
                old.close()
        return {port: tunnels[port].number for port in wanted}

    def try_refresh(self, project: str, env: str) -> None:
        try:
            self.refresh(project, env)
        except Error as error:
            log.warning("no tunnels for %s: %s", env, error.message)

    def close(self) -> None:
        self._connection.close()  # A refresh that waits for an answer holds the lock.
        with self._lock:
            while self._open:
                for tunnel in self._open.popitem()[1].values():
                    tunnel.close()


def stable_port(project: str, env: str, port: int) -> int:
    """The same after every restart, so that an open browser tab goes on working."""
    return _STABLE_PORTS[zlib.crc32(f"{project}/{env}/{port}".encode()) % len(_STABLE_PORTS)]


def _listen(dial: Dial) -> socket.socket:
    with suppress(OSError):
        return socket.create_server((LOOPBACK, stable_port(dial.project, dial.env, dial.port)))
    try:
        return socket.create_server((LOOPBACK, 0))
    except OSError as error:
        raise Unavailable(
            f"no port on this machine is free for {dial.env}: {error.strerror}",
            hint="Stop some environments' processes.",
        ) from None


def _listen_at(number: int, dial: Dial) -> list[socket.socket]:
    """On IPv6 too, where a browser looks for `localhost` first and could find another program."""
    listeners = []
    try:
        listeners.append(socket.create_server((LOOPBACK, number)))
        try:
            listeners.append(socket.create_server(("::1", number), family=socket.AF_INET6))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # Any other error means that there is no IPv6.
                raise
    except OSError as error:
        for listener in listeners:
            listener.close()
        raise _cannot_listen(number, dial, error) from None
    return listeners


def _cannot_listen(number: int, dial: Dial, error: OSError) -> Unavailable:
    subject = f"port {number} of this machine"
    another = f"choose another number, as in `hutch ports {dial.env} --add HOST:{dial.port}`."
    if error.errno != errno.EADDRINUSE:
        reason = os.strerror(error.errno or 0)
        return Unavailable(
            f"{subject} cannot be used: {reason}",
            hint=f"Ports below 1024 usually need root, so {another}",
        )
    if holder := _listening.get(number):
        place = "" if holder.project == dial.project else " in its own repository"
        return Unavailable(
            f"{subject} is taken by the environment {holder.env}",
            hint=f"Run `hutch ports {holder.env} --remove {holder.port}`{place}, or {another}",
        )
    return Unavailable(f"{subject} is taken by another program", hint=f"Stop it, or {another}")
