"""Rules about services that hold on both sides: their order, names, ports and networks."""

import re
import shlex
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from hutch.core.config import Service
from hutch.errors import ConfigError

VOLUME_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
ENVIRONMENT = "environment"
"""As a service's `network`, the environment's own, unless a service has this name."""

Declared = Mapping[str, Service]


def script_of(command: str | tuple[str, ...] | None) -> str | None:
    return shlex.join(command) if isinstance(command, tuple) else command


def host_names(name: str, service: Service) -> list[str]:
    return list(dict.fromkeys(filter(None, (name, service.hostname, *service.aliases))))


def published_ports(service: Service, *, udp: bool = False) -> dict[int, int]:
    """The ports of the environment's localhost that lead to it, each with its own port."""
    if isinstance(service.localhost, bool):
        return {port: port for port in service.ports if service.localhost and not udp}
    ports = {}
    for pair in service.localhost:
        found = re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?", pair.removesuffix("/udp"))
        if not (found and all(0 < int(each) < 65536 for each in found.groups(found[1]))):
            raise ConfigError(f"{pair!r} is not a pair of ports", hint='Write it as "5433:5432".')
        if pair.endswith("/udp") == udp:
            ports[int(found[1])] = int(found[2] or found[1])
    return ports


def forwarded_ports(service: Service) -> tuple[int, ...]:
    """Those that the user's machine gets. A published port goes by its number on localhost."""
    published = published_ports(service)
    return (*published, *(port for port in service.ports if port not in published.values()))


def network_owner(services: Declared, name: str) -> str | None:
    """The service whose network this one uses, which is usually itself. None is the environment."""
    for _ in services:
        if (service := services.get(name)) is None or service.network is None:
            break
        if service.network == ENVIRONMENT and ENVIRONMENT not in services:
            return None
        name = service.network
    return name


def with_dependencies(services: Declared, names: Iterable[str]) -> set[str]:
    found, pending = set(), list(names)
    for name in pending:
        if name in services and name not in found:
            found.add(name)
            pending += services[name].depends_on
    return found


def start_order(services: Declared) -> list[str]:
    """Each service comes after those that it depends on."""
    graph = {name: services.keys() & service.depends_on for name, service in services.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as cycle:
        raise ConfigError(
            f"services wait for each other: {' -> '.join(reversed(cycle.args[1]))}",
            hint="Take one of them out of `depends_on`.",
        ) from None


def check_services(services: Declared) -> None:
    """The rules that concern more than one service."""
    owners: dict[str, str] = {}
    for name, service in services.items():
        named = dict.fromkeys(service.depends_on, "depends on")
        if service.network not in (None, ENVIRONMENT):
            named[str(service.network)] = "shares the network of"
        for other, relation in named.items():
            if other not in services:
                raise ConfigError(
                    f"the service {name} {relation} {other}, which is not a service",
                    hint=f"The services are {', '.join(services)}.",
                )
        owner = network_owner(services, name)
        if owner is not None and services[owner].network is not None:
            raise ConfigError(
                f"the `network` of the service {name} leads in a circle",
                hint="One of the services must have a network of its own.",
            )
        udp = (f"{port}/udp" for port in published_ports(service, udp=True))
        for port in (*map(str, published_ports(service)), *udp):
            if owners.setdefault(port, name) != name:
                raise ConfigError(
                    f"the services {owners[port]} and {name} both want port {port} of localhost",
                    hint='Give one another port, as in `localhost = ["5433:5432"]`.',
                )
    start_order(services)


def is_basic(service: Service) -> bool:
    """Whether it has only the keys that an agent can choose. These share nothing."""
    return service == Service(
        image=service.image,
        command=service.command,
        ports=service.ports,
        env=service.env,
        ready_seconds=service.ready_seconds,
    )
