"""Keeping a program off the network on macOS, but for some ports of loopback."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

_PROBE = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])))"
_PROBE_SECONDS = 30


def sandbox_command(proxy_port: int, other_ports: Iterable[int]) -> list[str] | None:
    """What to put before a command. None if a program cannot reach the proxy that way."""
    profile = '(version 1)(allow default)(deny network-outbound (remote ip "*:*"))'
    for port in (proxy_port, *other_ports):
        profile += f'(allow network-outbound (remote ip "localhost:{port}"))'
    command = ["sandbox-exec", "-p", profile]
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(
            [*command, sys.executable, "-I", "-S", "-c", _PROBE, str(proxy_port)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_PROBE_SECONDS,
        )
        return command
    return None
