"""The few netlink messages that set up a namespace. `ip` and `nft` would cost ten times as much.

Numbers are those of the kernel's `rtnetlink.h`, `nfnetlink*.h` and `nf_tables.h`.
"""

import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address

Endpoint = tuple[str, int]

_HEADER = struct.Struct("=IHHII")
_REQUEST, _ACK, _REPLACE, _CREATE, _APPEND = 0x1, 0x4, 0x100, 0x400, 0x800
_NETFILTER = 12
_LOOPBACK = 1
_NESTED = 0x8000
_REGISTER = 1
_EQUAL, _NOT_EQUAL, _AT_MOST, _AT_LEAST = 0, 1, 3, 5
_PREROUTING_HOOK, _OUTPUT_HOOK = 0, 3


def route_everything_to_loopback(own: IPv4Address) -> None:
    """Bring up `lo` with one more address, and make it the default route."""
    new_link, new_address, new_route = 16, 20, 24
    main_table, static, link_scope, unicast = 254, 4, 253, 1
    up = struct.pack("=BxHiII", 0, 0, _LOOPBACK, 1, 1)
    address = struct.pack("=BBBBI", socket.AF_INET, 32, 0, 0, _LOOPBACK) + _attribute(2, own.packed)
    route = (
        struct.pack("=8BI", socket.AF_INET, 0, 0, 0, main_table, static, link_scope, unicast, 0)
        + _attribute(4, struct.pack("=I", _LOOPBACK))
        + _attribute(7, own.packed)
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        _send_batch(
            netlink,
            [
                _message(new_link, _ACK, up),
                _message(new_address, _ACK | _CREATE, address),
                _message(new_route, _ACK | _CREATE, route),
            ],
        )


def offer_ipv6_loopback() -> None:
    """Make resolvers list ::1 for `localhost`, after 127.0.0.1. No IPv6 route leads anywhere.

    With AI_ADDRCONFIG, glibc lists it only beside some other IPv6 address. It sorts a deprecated
    address last, which suits the clients that try only the first.
    """
    new_address, no_detection, forever = 20, 0x2, 0xFFFFFFFF
    header = struct.pack("=BBBBI", socket.AF_INET6, 128, no_detection, 0, _LOOPBACK)
    deprecated = _attribute(6, struct.pack("=4I", 0, forever, 0, 0))
    messages = [
        _message(
            new_address,
            _ACK | _CREATE | _REPLACE,
            header + _attribute(2, IPv6Address(address).packed) + deprecated,
        )
        for address in ("::1", "fe80::1")
    ]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        _send_batch(netlink, messages)


def remove_interfaces() -> None:
    """All but `lo`."""
    delete_link = 17
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        for index in {index for index, _ in socket.if_nameindex()} - {_LOOPBACK}:
            link = struct.pack("=BxHiII", 0, 0, index, 0, 0)
            with suppress(OSError):  # One end of a pair goes with the other.
                _send_batch(netlink, [_message(delete_link, _ACK, link)])


def redirect(
    exempt: Sequence[IPv4Network],
    to: Endpoint,
    services: IPv4Network,
    udp_to: Endpoint,
    *,
    with_bridges: bool,
) -> socket.socket:
    """Send TCP and DNS to one local port and refuse the rest, unless it is for an `exempt` address.

    UDP for an address of `services` goes to `udp_to`.
    `with_bridges` does the same for what comes in, and exempts every address that has an interface.
    Returns the netlink socket. While that is open, root of the namespace cannot change the rules.
    """
    new_table, new_chain, new_rule = 0, 3, 6
    nat_priority, owned = -100, 0x2
    table, hooks = _text(1, "hutch"), {"out": _OUTPUT_HOOK}
    not_exempt = b"".join(_not_to(each) for each in exempt)
    if with_bridges:
        hooks["in"] = _PREROUTING_HOOK
    udp = _protocol(socket.IPPROTO_UDP)
    rules = (
        _protocol(socket.IPPROTO_TCP) + _dnat(to),
        udp + _to(services) + _dnat(udp_to),
        udp + _read(header=2, offset=2, size=2) + _equals(b"\0\x35") + _dnat(to),
        _load_verdict(0),  # Drop. The sender gets EPERM at once.
    )
    changes = [(new_table, table + _number(2, owned if with_bridges else 0))]
    for chain, number in hooks.items():
        hook = _nest(4, _number(1, number), _number(2, nat_priority))
        changes.append((new_chain, table + _text(3, chain) + hook + _text(7, "nat")))
        outbound = not_exempt + (_takes_default_route(number) if with_bridges else b"")
        changes += [
            (new_rule, table + _text(2, chain) + _nest(4, outbound, rule)) for rule in rules
        ]
    subsystem, begin, end = 10, 16, 17
    batch = struct.pack("!BBH", 0, 0, subsystem)
    family = struct.pack("!BBH", socket.AF_INET, 0, 0)
    messages = [
        _message(subsystem << 8 | kind, _ACK | _CREATE | _APPEND, family + body)
        for kind, body in changes
    ]
    netlink = netfilter_socket()
    try:
        _send_batch(netlink, messages, around=(_message(begin, 0, batch), _message(end, 0, batch)))
    except OSError:
        netlink.close()
        raise
    return netlink


def netfilter_socket() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER)


def udp_destination(netlink: socket.socket, sender: Endpoint, to: Endpoint) -> Endpoint:
    """Where a datagram that was redirected `to` a socket was meant to go. Raises OSError.

    SO_ORIGINAL_DST serves only TCP, so this asks the kernel's connection tracking.
    """
    get_connection, error_message, original, reply = 1 << 8 | 1, 2, 1, 2
    addresses = _attribute(1, socket.inet_aton(to[0])), _attribute(2, socket.inet_aton(sender[0]))
    ports = _attribute(2, to[1].to_bytes(2)), _attribute(3, sender[1].to_bytes(2))
    protocol = _attribute(1, bytes([socket.IPPROTO_UDP]))
    family = struct.pack("!BBH", socket.AF_INET, 0, 0)
    flow = _nest(reply, _nest(1, *addresses), _nest(2, protocol, *ports))
    netlink.send(_message(get_connection, 0, family + flow))
    answer = netlink.recv(8192, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] == error_message:
        (error,) = struct.unpack_from("=i", answer, _HEADER.size)
        raise OSError(-error, os.strerror(-error))
    found = _fields(_fields(answer[_HEADER.size + len(family) :])[original])
    return socket.inet_ntoa(_fields(found[1])[2]), int.from_bytes(_fields(found[2])[3])


def _fields(attributes: bytes) -> dict[int, bytes]:
    found, start = {}, 0
    while start < len(attributes):
        size, kind = struct.unpack_from("=HH", attributes, start)
        found[kind & ~_NESTED] = attributes[start + 4 : start + size]
        start += size + -size % 4
    return found


def _send_batch(
    netlink: socket.socket, messages: list[bytes], around: tuple[bytes, bytes] = (b"", b"")
) -> None:
    netlink.send(around[0] + b"".join(messages) + around[1])
    for _ in messages:
        # The kernel has answered by the time that `send` returns.
        (error,) = struct.unpack_from("=i", netlink.recv(8192, socket.MSG_DONTWAIT), _HEADER.size)
        if error:
            raise OSError(-error, os.strerror(-error))


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _nest(kind: int, *fields: bytes) -> bytes:
    return _attribute(kind | _NESTED, b"".join(fields))


def _text(kind: int, value: str) -> bytes:
    return _attribute(kind, value.encode() + b"\0")


def _number(kind: int, value: int) -> bytes:
    return _attribute(kind, struct.pack("!i", value))


def _expression(name: str, *fields: bytes) -> bytes:
    return _nest(1, _text(1, name), _nest(2, *fields))


def _load(register: int, value: bytes) -> bytes:
    return _expression("immediate", _number(1, register), _nest(2, _attribute(1, value)))


def _load_verdict(code: int) -> bytes:
    return _expression("immediate", _number(1, 0), _nest(2, _nest(2, _number(1, code))))


def _dnat(to: Endpoint) -> bytes:
    return (
        _load(_REGISTER, socket.inet_aton(to[0]))
        + _load(_REGISTER + 1, to[1].to_bytes(2))
        + _expression(
            "nat",
            *(_number(1, 1), _number(2, socket.AF_INET)),  # NFT_NAT_DNAT, for IPv4.
            *(_number(3, _REGISTER), _number(5, _REGISTER + 1)),
        )
    )


def _read(header: int, offset: int, size: int) -> bytes:
    fields = (_REGISTER, header, offset, size)
    return _expression("payload", *(_number(n, each) for n, each in enumerate(fields, 1)))


def _equals(value: bytes) -> bytes:
    return _compare(_EQUAL, value)


def _compare(operator: int, value: bytes) -> bytes:
    operands = _number(1, _REGISTER), _number(2, operator), _nest(3, _attribute(1, value))
    return _expression("cmp", *operands)


def _protocol(number: int) -> bytes:
    return _read(header=1, offset=9, size=1) + _equals(bytes([number]))


def _takes_default_route(hook: int) -> bytes:
    """The destination is reached through loopback, and is no address of an interface."""
    route_interface, address_type, by_destination, unicast, output_interface = 1, 3, 2, 1, 5

    def look_up(result: int) -> bytes:
        fields = _number(1, _REGISTER), _number(2, result), _number(3, by_destination)
        return _expression("fib", *fields)

    routed = _expression("meta", _number(1, _REGISTER), _number(2, output_interface))
    return (
        (routed if hook == _OUTPUT_HOOK else look_up(route_interface))
        + _equals(struct.pack("=I", _LOOPBACK))
        + look_up(address_type)
        + _equals(struct.pack("=I", unicast))
    )


def _to(network: IPv4Network) -> bytes:
    within = _compare(_AT_LEAST, network[0].packed) + _compare(_AT_MOST, network[-1].packed)
    return _read(header=1, offset=16, size=4) + within


def _not_to(network: IPv4Network) -> bytes:
    size = network.prefixlen // 8
    prefix = network.network_address.packed[:size]
    return _read(header=1, offset=16, size=size) + _compare(_NOT_EQUAL, prefix)
