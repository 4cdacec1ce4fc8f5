"""The engine's daemon.json: the environment's own, with what Hutch depends on."""

from collections.abc import Iterator
from typing import Any

import msgspec

from hutch.core.config import Network
from hutch.core.network.addresses import MACHINE
from hutch.core.network.rules import parse_rule
from hutch.errors import ConfigError, NotFound
from hutch.worker.docker.underlay import DATA_ROOT, SETTINGS
from hutch.worker.layers.root import Root

API_SOCKET = "docker.sock"
"""In the engine's own /run."""

_FILE = f"{SETTINGS}/daemon.json"
_MAX_BYTES = 1 << 20
_DEFAULTS = {"log-level": "warn", "group": "0"}
_FIXED = {
    "data-root": DATA_ROOT,
    "default-cgroupns-mode": "host",
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    "exec-root": "/run/docker",
    "hosts": [f"unix:///run/{API_SOCKET}"],
    "live-restore": False,
    "pidfile": "/run/docker.pid",
    # Unasked, it picks fuse-overlayfs if it sees that, and there is no /dev/fuse.
    "storage-driver": "overlay2",
}


def daemon_settings(root: Root, network: Network) -> bytes:
    own = _read(root)
    if isinstance(insecure := own.get("insecure-registries", []), list):
        own["insecure-registries"] = [*insecure, *_on_the_machine(network)]
    return msgspec.json.encode(_DEFAULTS | own | _FIXED)


def _read(root: Root) -> dict[str, Any]:
    try:
        with root.reader(_FILE) as file:
            text = file.read(_MAX_BYTES).decode("utf-8-sig")
        return msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except NotFound:
        return {}
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ConfigError(f"{_FILE} cannot be read: {error}", hint="Mend or remove it.") from None


def _on_the_machine(network: Network) -> Iterator[str]:
    """Docker asks for no TLS from a registry on localhost, which has another name inside."""
    for rule in map(parse_rule, network.allow):
        if rule.name == MACHINE and len(rule.ports) == 1:
            yield f"{MACHINE}:{rule.ports[0]}"
