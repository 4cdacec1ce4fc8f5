"""One SSH connection, on this process's standard input and output.

Only the user's own ssh can start this process, so nobody has to log in.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import asyncssh
from asyncssh import SSHServerConnection
from asyncssh.stream import SSHTCPStreamSession, SSHUNIXStreamSession

from hutch.core.streams import Progress
from hutch.core.text import one_line
from hutch.errors import Error
from hutch.sdk.environment import Environment
from hutch.sdk.logins import Host, Tunnel
from hutch.ssh.host_key import host_key
from hutch.ssh.sessions import Session, forward
from hutch.util.futures import in_thread
from hutch.util.relay import copy_to_socket
from hutch.util.threads import start_thread

_READ_SIZE = 256 << 10
# Several times as fast as the library's ChaCha20, which clients would choose.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr")
# OpenSSH's client tells only a server of that name that its own output has been closed.
_VERSION = "OpenSSH-compatible_Hutch"


def serve(env: Environment, warn: Progress) -> None:
    """Returns when the client has gone. `warn` is told what was refused, and why."""
    ours, theirs = socket.socketpair()

    def receive() -> None:
        with suppress(OSError):
            copy_to_socket(iter(partial(os.read, 0, _READ_SIZE), b""), theirs)

    def send() -> None:
        with suppress(OSError), open(1, "wb", closefd=False) as output:
            while data := theirs.recv(_READ_SIZE):
                output.write(data)
                output.flush()

    start_thread(receive)
    sender = start_thread(send)
    asyncio.run(_serve(Host(env), warn, ours))
    sender.join(1)


async def _serve(host: Host, warn: Progress, stream: socket.socket) -> None:
    with suppress(asyncssh.Error, ConnectionError):  # The client gave up before it logged in.
        connection = await asyncssh.run_server(
            stream,
            config=None,
            server_version=_VERSION,
            server_factory=partial(_Server, host, warn),
            server_host_keys=[host_key(host.env.project.home)],
            encryption_algs=_CIPHERS,
            compression_algs=["none"],
            gss_host=None,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            x11_forwarding=False,
        )
        await connection.wait_closed()


class _Server(asyncssh.SSHServer):
    """A method that returned True would have the library use this machine's own network."""

    def __init__(self, host: Host, warn: Progress) -> None:
        self._host, self._env, self._warn = host, host.env, warn

    def connection_made(self, conn: SSHServerConnection) -> None:
        async def refuse_agent(*_: object) -> bool:
            if not (await in_thread(self._env.inspect)).config.network.ssh_agent:
                self._refuse("agent forwarding (-A)", "`network.ssh_agent` grants that.")
            return False

        async def refuse_x11(*_: object) -> None:
            self._refuse("X11 forwarding (-X)", "No setting grants that.")

        # The library has no callback for these two, and ssh says little or nothing.
        conn.create_agent_listener = refuse_agent  # type: ignore[assignment,method-assign]
        conn.attach_x11_listener = refuse_x11  # type: ignore[assignment,method-assign]

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> Session:
        return Session(self._host, self._warn)

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return self._refuse(
            "remote forwarding (-R)", "`network.allow` can name host.hutch.internal:PORT."
        )

    def unix_server_requested(self, listen_path: str) -> bool:
        return self._refuse("remote forwarding (-R)", "Use `mounts` for a socket.")

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        return self._connect((dest_host, dest_port), SSHTCPStreamSession)

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._connect(dest_path, SSHUNIXStreamSession)

    async def _connect(
        self,
        address: tuple[str, int] | str,
        session: Callable[[Callable[..., Awaitable[None]]], object],
    ) -> object:
        try:
            tunnel = await in_thread(lambda: Tunnel(self._host.environment(), address))
        except Error as error:
            reason = one_line(str(error))
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, reason) from None
        return session(partial(forward, tunnel))

    def _refuse(self, what: str, hint: str) -> bool:
        self._warn(f"{what} is refused, since it would open this machine to {self._env.id}. {hint}")
        return False
