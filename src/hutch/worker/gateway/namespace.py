"""A network namespace with no interface but loopback, whose outbound traffic goes to the gateway.

No packet can leave it. If the gateway fails, connections are refused.
"""

import os
import socket
import struct
import threading
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from hutch.worker.gateway import netlink
from hutch.worker.system import linux
from hutch.worker.system.user_namespaces import OwnedNetwork, owned_network

RESOLVER = IPv4Address("198.18.0.1")
OWN_ADDRESS = IPv4Address("198.18.0.2")
FAKE_IP_RANGE = IPv4Network("198.19.0.0/17")
SERVICE_IP_RANGE = IPv4Network("198.19.128.0/17")
"""The fake addresses of services, which alone can be sent UDP."""
RESOLV_CONF = f"nameserver {RESOLVER}\n"
NO_NFTABLES = (
    "Environments reach no network without nftables in the kernel. "
    "Run `sudo modprobe -a nf_tables nft_chain_nat nft_nat nft_fib_ipv4` on the worker's machine."
)

# The one port that programs inside cannot bind. It is unassigned, and above the ephemeral ones.
_LISTEN_AT = "127.104.117.116", 65053
UDP_RELAY = "127.104.117.117", 65053
_NOT_REDIRECTED = (IPv4Network("127.0.0.0/8"), IPv4Network(OWN_ADDRESS))
_SO_ORIGINAL_DST = 80
_REFILL_DELAY_SECONDS = 0.1


class Namespace:
    def __init__(self, owned: OwnedNetwork | None = None) -> None:
        """An `owned` one can have an engine's bridges. It is closed along with this."""
        self._owned = owned
        self._conntrack: socket.socket | None = None
        self.nftables_error: OSError | None = None
        """Why nothing is redirected to the gateway, on a kernel without nftables."""
        with ExitStack() as self._resources:
            for each in owned or ():
                self._resources.callback(os.close, each)
            linux.in_network(f"/proc/self/fd/{owned.network}" if owned else None, self._build)
            self._resources = self._resources.pop_all()

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @property
    def owner(self) -> str | None:
        """The path of the user namespace that owns it, unless that is the worker's."""
        return f"/proc/{os.getpid()}/fd/{self._owned.owner}" if self._owned else None

    def admit_bridges(self) -> None:
        """Let what comes from a bridge be redirected to loopback. Raises OSError.

        Those of an earlier engine are removed, since after a rewind their ranges may be in use.
        """
        linux.in_network(self.path, netlink.remove_interfaces)
        setting = Path("/proc/sys/net/ipv4/conf/all/route_localnet")
        linux.in_network(self.path, lambda: setting.write_text("1"))

    def socket_inside(self, family: socket.AddressFamily, kind: socket.SocketKind) -> socket.socket:
        return linux.in_network(self.path, lambda: socket.socket(family, kind))

    def udp_destination(self, sender: netlink.Endpoint) -> tuple[IPv4Address, int]:
        """Where a datagram that came to `UDP_RELAY` was meant to go. Raises OSError."""
        if self._conntrack is None:
            opened = linux.in_network(self.path, netlink.netfilter_socket)
            self._conntrack = self._resources.enter_context(opened)
        address, port = netlink.udp_destination(self._conntrack, sender, UDP_RELAY)
        return IPv4Address(address), port

    def close(self) -> None:
        self._resources.close()
        self._descriptor = -1

    def _build(self) -> None:
        self._descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._resources.callback(os.close, self._descriptor)
        with suppress(OSError):  # Some containers mount /proc/sys read-only.
            Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        netlink.route_everything_to_loopback(OWN_ADDRESS)
        with suppress(OSError):  # The kernel may have no IPv6.
            netlink.offer_ipv6_loopback()
        self.listener = self._bind(socket.SOCK_STREAM)
        self.listener.listen(1024)
        self.dns_socket = self._bind(socket.SOCK_DGRAM)
        try:
            self._resources.enter_context(
                netlink.redirect(
                    _NOT_REDIRECTED,
                    _LISTEN_AT,
                    SERVICE_IP_RANGE,
                    UDP_RELAY,
                    with_bridges=bool(self._owned),
                )
            )
        except OSError as error:
            self.nftables_error = error

    def _bind(self, kind: socket.SocketKind) -> socket.socket:
        sock = self._resources.enter_context(socket.socket(socket.AF_INET, kind))
        sock.bind(_LISTEN_AT)
        sock.setblocking(False)
        return sock


class NamespacePool:
    """Keeps one of each kind ready, so that a command need not wait for one to be set up."""

    def __init__(self) -> None:
        self._ready: dict[bool, list[Namespace]] = {False: [], True: []}

    def take(self, *, for_engine: bool = False, owner: str | None = None) -> Namespace:
        """Raises OSError. The pool is refilled after a delay, so as not to slow the caller."""
        if for_engine and owner:
            return Namespace(owned_network(owner))
        try:
            namespace = self._ready[for_engine].pop()
        except IndexError:
            namespace = _new_namespace(for_engine)
        timer = threading.Timer(_REFILL_DELAY_SECONDS, self._refill, [for_engine])
        timer.daemon = True
        timer.start()
        return namespace

    def _refill(self, for_engine: bool) -> None:
        with suppress(OSError):
            if not self._ready[for_engine]:
                self._ready[for_engine].append(_new_namespace(for_engine))


def _new_namespace(for_engine: bool) -> Namespace:
    return Namespace(owned_network(None) if for_engine else None)


def original_destination(connection: socket.socket) -> tuple[IPv4Address, int] | None:
    """Where a redirected connection was meant to go. None for one made to the gateway itself."""
    raw = connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
    port, packed = struct.unpack_from("!2xH4s", raw)
    address = IPv4Address(packed)
    return None if address.is_loopback else (address, port)
