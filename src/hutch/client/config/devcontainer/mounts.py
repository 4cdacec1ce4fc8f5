"""Mounts, as Docker's `--mount` and `--volume` write them."""

import csv
import posixpath
from typing import NamedTuple

from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.readers import BadValue, expected, text

_SYNONYMS = {"src": "source", "dst": "target", "destination": "target", "ro": "readonly"}
_ENGINE_SOCKETS = ("docker.sock", "docker-host.sock", "docker.sock.raw", "podman.sock")


class MountSpec(NamedTuple):
    kind: str
    """bind, volume or tmpfs."""
    source: str
    target: str
    read_only: bool = False

    @property
    def is_engine_socket(self) -> bool:
        return any(posixpath.basename(it) in _ENGINE_SOCKETS for it in (self.source, self.target))


def read_mount(value: object, substitution: Substitution) -> MountSpec:
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        # Split first: a comma in a folder's name must not begin another field.
        fields = next(csv.reader([text(value).replace("\n", " ").replace("\r", " ")]), [])
        pairs = [(*each.split("=", 1), "true")[:2] for each in fields]
    given = {
        _SYNONYMS.get(key := name.strip().lower(), key): substitution.text(item)
        for name, item in pairs
        if item is not None
    }
    is_read_only = given.get("readonly", "false").lower() not in ("false", "0")
    source, kind = given.get("source", ""), given.get("type", "volume")
    return MountSpec(kind, source, _target(given.get("target", "")), is_read_only)


def read_volume(value: str) -> MountSpec:
    """`[SOURCE:]TARGET[:OPTIONS]`, with its variables replaced already."""
    source, target, options = (
        [*value.split(":", 2), "", ""][:3] if ":" in value else ("", value, "")
    )
    kind = "bind" if source.startswith(("/", ".", "~")) else "volume"
    return MountSpec(kind, source, _target(target), "ro" in options.split(","))


def _target(path: str) -> str:
    if not path:
        raise BadValue(
            "the mount has no target", hint="Write source=NAME,target=/PATH,type=volume."
        )
    if path.startswith("$"):
        raise expected("an absolute path", path, "Write the path out.")
    return posixpath.normpath("/" + path.lstrip("/"))
