"""The ways to name an image."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from hutch.core.runner_names import LOCAL
from hutch.core.secret_references import parse_reference
from hutch.errors import InvalidInput

HOST = "host"
REMOTE_DEFAULT = "ubuntu:24.04"
"""The default on remote runners, and for container-use's config."""

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY_NAME = rf"""(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|\[[0-9a-fA-F:]+\]|\w[\w-]*(?=:))
        (?::(?P<port>[0-9]{{1,5}}))?/)?
    (?P<path>{_PART}(?:/{_PART})*)
    (?::(?P<tag>\w[\w.-]{{0,127}}))?
    (?:@(?P<digest>sha256:[0-9a-f]{{64}}))?"""


class RegistryName(NamedTuple):
    host: str | None
    """None is the default registry."""
    port: int | None
    path: str
    tag: str | None
    digest: str | None

    @property
    def repository(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{self.host}{port}/{self.path}" if self.host else self.path

    def __str__(self) -> str:
        """With a digest or a tag, never both."""
        return self.repository + (f"@{self.digest}" if self.digest else f":{self.tag or 'latest'}")


class FileName(NamedTuple):
    kind: str
    """rootfs, oci or docker-archive."""
    path: str
    choice: str | None = None
    """Which image, of several in the file."""


class BuildName(NamedTuple):
    path: str
    """The Dockerfile."""
    context: str | None = None
    """None is the Dockerfile's folder."""
    target: str | None = None
    arguments: tuple[tuple[str, str], ...] = ()
    text: str | None = None
    """The Dockerfile itself. With it, nothing is read at `path`."""
    secrets: tuple[tuple[str, str], ...] = ()
    """More arguments, each with the reference to a secret, so that no record holds its value."""

    def __str__(self) -> str:
        options = {"context": self.context, "target": self.target, "text": self.text}
        given = {name: value for name, value in options.items() if value}
        given |= {f"arg.{name}": value for name, value in self.arguments}
        query = urlencode(given | {f"secret.{k}": v for k, v in self.secrets}, safe="/:")
        return f"dockerfile:{quote(self.path)}" + (f"?{query}" if query else "")


def default_image(runner: str) -> str:
    return HOST if runner == LOCAL else REMOTE_DEFAULT


def parse_image(name: str) -> RegistryName | FileName | BuildName:
    """Any name but `host`."""
    if not isinstance(name, str) or not name.isprintable():
        raise InvalidInput(f"{name!r} cannot name an image")
    kind, _, rest = name.partition(":")
    if kind == "rootfs" and rest:
        return FileName(kind, rest)
    if kind in ("oci", "docker-archive") and rest:
        path, _, choice = rest.partition(":")
        return FileName(kind, path, choice or None)
    if kind == "dockerfile" and rest:
        return _parse_build(rest)
    found = re.fullmatch(_REGISTRY_NAME, name.removeprefix("docker://"), re.VERBOSE | re.ASCII)
    if not found or len(name) > 512 or int(found["port"] or 1) not in range(1, 65536):
        raise InvalidInput(
            f"{name!r:.200} cannot name an image",
            hint="Names look like python:3.13 (in lower case), host, oci:DIR, "
            "docker-archive:FILE, rootfs:TAR or dockerfile:FILE.",
        )
    port = int(found["port"]) if found["port"] else None
    return RegistryName(found["host"], port, found["path"], found["tag"], found["digest"])


def _parse_build(text: str) -> BuildName:
    path, _, query = text.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    context, target = options.pop("context", None), options.pop("target", None)
    inline = options.pop("text", None)
    if unknown := [name for name in options if not name.startswith(("arg.", "secret."))]:
        raise InvalidInput(
            f"a Dockerfile takes no option {unknown[0]!r}",
            hint="The options are context, target, text, arg.NAME and secret.NAME.",
        )
    if "\0" in unquote(text):
        raise InvalidInput(f"{text!r} cannot name a Dockerfile")
    arguments, secrets = (
        tuple(
            (name.removeprefix(kind), it) for name, it in options.items() if name.startswith(kind)
        )
        for kind in ("arg.", "secret.")
    )
    for _, reference in secrets:
        parse_reference(reference)
    return BuildName(unquote(path), context, target, arguments, inline or None, secrets)
