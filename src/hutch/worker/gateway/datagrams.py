"""Relaying UDP into a network, and the replies back. All of it runs in the poller's thread."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from hutch.worker.gateway.namespace import OWN_ADDRESS
from hutch.worker.gateway.poller import Poller

MAX_FLOWS = 256
MAX_DATAGRAM = 65535

_Flow = tuple[socket.socket, Any, int]
"""The socket that a datagram came in on, its sender, and the port that it is for."""


class Flows:
    """A socket in one network for each sender, so that a reply finds its way back."""

    def __init__(self, poller: Poller, new_socket: Callable[[str], socket.socket]) -> None:
        """`new_socket` makes one inside that can reach the given address."""
        self._poller = poller
        self._new_socket = new_socket
        self._open: dict[_Flow, socket.socket] = {}
        """The least recently used is first."""
        self._is_closed = False

    def send(self, data: bytes, listener: socket.socket, sender: Any, port: int) -> None:
        """What cannot be delivered is dropped, as on any network."""
        flow = listener, sender, port
        if known := self._open.pop(flow, None):
            if _delivers(known, data):
                self._open[flow] = known
                return
            self._poller.close(known)
        for host in () if self._is_closed else ("127.0.0.1", "::1", str(OWN_ADDRESS)):
            with suppress(OSError):  # The kernel may have no IPv6.
                if self._start(flow, host, data):
                    return

    def close(self) -> None:
        with self._poller.lock:
            self._is_closed = True
            while self._open:
                self._poller.close(self._open.popitem()[1])

    def _start(self, flow: _Flow, host: str, data: bytes) -> bool:
        with self._new_socket(host) as trial:
            trial.connect((host, flow[2]))
            # The kernel can give it the very port that it sends to, if nothing listens there.
            if trial.getsockname() == trial.getpeername() or not _delivers(trial, data):
                return False
            inside = trial.dup()
        inside.setblocking(False)
        if len(self._open) >= MAX_FLOWS:
            self._poller.close(self._open.pop(next(iter(self._open))))
        self._open[flow] = inside
        self._poller.register(inside, partial(self._reply, flow))
        return True

    def _reply(self, flow: _Flow) -> None:
        listener, sender, _ = flow
        inside = self._open[flow] = self._open.pop(flow)
        with suppress(OSError):
            listener.sendto(inside.recv(MAX_DATAGRAM), sender)


def _delivers(inside: socket.socket, data: bytes) -> bool:
    """On loopback, a closed port's refusal is there by the time that `send` returns."""
    try:
        inside.send(data, socket.MSG_DONTWAIT)
    except OSError:
        return False
    return not inside.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
