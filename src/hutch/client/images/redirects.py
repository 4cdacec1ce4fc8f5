"""Where a registry that the user chose may send its client, for tokens and for layers."""

import os
import threading
import tomllib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from hutch.client.config.sources import user_source
from hutch.client.host.destinations import look_up_for_proxy
from hutch.core.config import Network
from hutch.core.image_names import RegistryName
from hutch.core.network.addresses import WEB_PORTS, Address, Scope, endpoint, is_loopback
from hutch.core.network.policy import Policy, ResolvedAddress
from hutch.core.network.rules import ANY_PORT
from hutch.errors import Refused
from hutch.util.user_dirs import config_folder

_SETTINGS = ("/etc/containers/registries.conf", "~/.config/containers/registries.conf")


class RedirectRules:
    """A registry may lead to no address that is more internal than its own."""

    def __init__(self, name: RegistryName) -> None:
        self._registry = name.host and name.host.strip("[]").lower()
        self._mirrors = _configured_locations()
        self._own_rules = Policy(Network(allow=user_source().config().network.allow))
        self._depth = 0
        self._reached_registry = False
        self._allowed: dict[tuple[str, int], list[Address]] = {}
        self._lock = threading.Lock()

    def check(self, host: str, port: int) -> list[Address]:
        """The addresses to connect to. They stay the same, whatever DNS says later."""
        with self._lock:
            if (host, port) not in self._allowed:
                self._allowed[host, port] = self._decide(host, port)
            return self._allowed[host, port]

    def loopback_ports(self) -> Collection[int]:
        """The ports of this machine that `check` allows."""
        if self._registry and is_loopback(self._registry):
            return ANY_PORT
        ports = {port for host, port in self._mirrors if host == "localhost"}
        for rule in self._own_rules.allow:
            if rule.is_local and rule.covers("127.0.0.1", None):
                ports.update(rule.ports)
        return ports

    def _decide(self, host: str, port: int) -> list[Address]:
        found = look_up_for_proxy(host)
        is_mirror = (_machine_as_one(host), port) in self._mirrors
        if not self._reached_registry and (is_mirror or self._is_registry(host)):
            # skopeo tries the mirrors, and then the registry.
            self._reached_registry = not is_mirror
            self._depth = min(map(_depth, found), default=0)
        allowed = [
            each
            for each in found
            if is_mirror
            or _depth(each) <= self._depth
            or not self._own_rules.refusal(host, port, each)
        ]
        if found and not allowed:
            where = endpoint(str(found[0].address or host), port)
            raise Refused(
                f"the registry refers to {endpoint(host, port)}, which is on your machine "
                "or on a private network",
                hint=f'If it should, add "{where}" to `network.allow` in '
                f'{config_folder() / "config.toml"}, with mode = "open" if that list is new.',
            )
        return [each.address for each in allowed if each.address]

    def _is_registry(self, host: str) -> bool:
        """skopeo knows the default registry's host, and reaches it under a subdomain."""
        return not self._registry or f".{_machine_as_one(host)}".endswith(
            f".{_machine_as_one(self._registry)}"
        )


def _depth(resolved: ResolvedAddress) -> int:
    """Public, private, loopback, and last link-local, where clouds serve credentials."""
    if resolved.scope is Scope.LOCAL:
        return 2 if is_loopback(str(resolved.address)) else 3
    return 0 if resolved.scope is Scope.PUBLIC else 1


def _machine_as_one(host: str) -> str:
    return "localhost" if is_loopback(host) else host


def _configured_locations() -> set[tuple[str, int]]:
    """The hosts and ports of the mirrors and redirections in skopeo's settings."""
    paths = [Path(os.path.expanduser(each)) for each in _SETTINGS]
    paths += [extra for each in paths for extra in Path(f"{each}.d").glob("*.conf")]
    paths += map(Path, filter(None, [os.environ.get("CONTAINERS_REGISTRIES_CONF")]))
    found: set[tuple[str, int]] = set()
    for path in paths:
        # skopeo reports a file that is malformed.
        with suppress(OSError, ValueError, TypeError, AttributeError):
            for registry in tomllib.loads(path.read_text()).get("registry", ()):
                is_moved = registry.get("prefix") not in (None, registry.get("location"))
                for each in (*registry.get("mirror", ()), *([registry] if is_moved else ())):
                    url = urlsplit(f"//{each.get('location', '')}")
                    ports = (url.port,) if url.port else WEB_PORTS
                    found.update((_machine_as_one(url.hostname or ""), port) for port in ports)
    return found
