"""A network namespace with no interface but loopback, in which every way out leads to the gateway.

Nothing can leave it as a packet. If the gateway fails, connections are refused.
"""

import os
import socket
import struct
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from hutch.worker.gateway import netlink
from hutch.worker.system import linux

RESOLVER = IPv4Address("198.18.0.1")
OWN_ADDRESS = IPv4Address("198.18.0.2")
STAND_INS = IPv4Network("198.19.0.0/16")
RESOLV_CONF = f"nameserver {RESOLVER}\n"
NO_NFTABLES = (
    "Environments reach no network without nftables in the kernel. "
    "Run `sudo modprobe -a nf_tables nft_chain_nat nft_nat` on the worker's machine."
)

# The one port that programs inside cannot bind. It is unassigned, and above the ephemeral ones.
_DOOR = IPv4Address("127.104.117.116"), 65053
_SPARED = (IPv4Network("127.0.0.0/8"), IPv4Network(OWN_ADDRESS))
_SO_ORIGINAL_DST = 80


class Namespace:
    def __init__(self) -> None:
        self.fault: OSError | None = None
        """Why nothing is diverted to the gateway, on a kernel without nftables."""
        with ExitStack() as self._held:
            linux.in_network(None, self._build)
            self._held = self._held.pop_all()

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def socket_inside(self, family: socket.AddressFamily) -> socket.socket:
        return linux.in_network(self.path, lambda: socket.socket(family))

    def close(self) -> None:
        self._held.close()
        self._descriptor = -1

    def _build(self) -> None:
        self._descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._held.callback(os.close, self._descriptor)
        with suppress(OSError):  # Some containers mount /proc/sys read-only.
            Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        netlink.route_everything_to_loopback(OWN_ADDRESS)
        self.connections = self._bound(socket.SOCK_STREAM)
        self.connections.listen(1024)
        self.questions = self._bound(socket.SOCK_DGRAM)
        try:
            self._held.enter_context(netlink.divert(_SPARED, *_DOOR))
        except OSError as error:
            self.fault = error

    def _bound(self, kind: socket.SocketKind) -> socket.socket:
        door = self._held.enter_context(socket.socket(socket.AF_INET, kind))
        door.bind((str(_DOOR[0]), _DOOR[1]))
        door.setblocking(False)
        return door


def dialled(connection: socket.socket) -> tuple[IPv4Address, int] | None:
    """Where a diverted connection was meant to go. None for one made to the gateway itself."""
    raw = connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
    port, packed = struct.unpack_from("!2xH4s", raw)
    address = IPv4Address(packed)
    return None if address.is_loopback else (address, port)
