"""The JSON documents of the OCI image format, which Docker's own are a variant of."""

import hashlib
import re
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from hutch.errors import Damaged, NotFound
from hutch.wire.messages.images import ImageSettings

T = TypeVar("T")

NAME_ANNOTATION = "org.opencontainers.image.ref.name"
METADATA_LABEL = "devcontainer.metadata"
MAX_DOCUMENT_BYTES = 16 << 20

# A digest becomes a file's name, so its form matters.
Digest = Annotated[str, Meta(pattern=r"\A(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})\Z")]

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
_MAX_INDEX_DEPTH = 4


class Platform(Struct):
    os: str = "linux"
    architecture: str = ""
    variant: str = ""


class Descriptor(Struct):
    digest: Digest
    size: int = 0
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(Struct):
    """One image's manifest, or an index of manifests."""

    config: Descriptor | None = None
    layers: list[Descriptor] = []
    manifests: list[Descriptor] = []


class Healthcheck(Struct, rename="pascal"):
    test: list[str] | None = None

    def arguments(self) -> tuple[str, ...]:
        kind, *words = self.test or ["NONE"]
        return {"CMD": (*words,), "CMD-SHELL": ("/bin/sh", "-c", *words)}.get(kind, ())


class ContainerConfig(Struct, rename="pascal"):
    env: list[str] | None = None
    user: str | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str | None = None
    exposed_ports: dict[str, object] | None = None
    healthcheck: Healthcheck | None = None
    labels: dict[str, str] | None = None


class RootFs(Struct):
    diff_ids: list[Digest] | None = None


class Configuration(Platform):
    config: ContainerConfig | None = None
    rootfs: RootFs | None = None

    def settings(self) -> ImageSettings:
        given = self.config or ContainerConfig()
        assignments = (each.partition("=") for each in given.env or ())
        exposed = (re.fullmatch(r"([0-9]{1,5})(/tcp)?", each) for each in given.exposed_ports or ())
        return ImageSettings(
            env={name: value for name, equals, value in assignments if name and equals},
            user=given.user or "",
            entrypoint=tuple(given.entrypoint or ()),
            command=tuple(given.cmd or ()),
            workdir=given.working_dir or "",
            ports=tuple(int(each[1]) for each in exposed if each and 0 < int(each[1]) < 65536),
            healthcheck=(given.healthcheck or Healthcheck()).arguments(),
            devcontainer=(given.labels or {}).get(METADATA_LABEL, ""),
        )


def oci_architecture(machine: str) -> str:
    return _ARCHITECTURES.get(machine, machine)


def digest_of(data: bytes, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def parse(data: bytes, kind: type[T], digest: str | None = None) -> T:
    what = f"its {kind.__name__.lower()}"
    if digest and digest_of(data, digest) != digest:
        raise Damaged(f"{what} does not have the digest {digest}")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{what} is malformed: {error}") from None


def manifest_for(
    architecture: str, digest: str, fetch: Callable[[str], bytes]
) -> tuple[str, Manifest]:
    """Go down from a digest, through any indexes, to one image's manifest and its digest."""
    for _ in range(_MAX_INDEX_DEPTH):
        manifest = parse(fetch(digest), Manifest, digest)
        if manifest.config:
            return digest, manifest
        if not manifest.manifests:
            break
        digest = choose_platform(manifest.manifests, architecture).digest
    raise Damaged("it is no container image, or one in Docker's retired first format")


def choose_platform(choices: list[Descriptor], architecture: str) -> Descriptor:
    def name(choice: Descriptor) -> str:
        return f"{choice.platform.os}/{choice.platform.architecture}" if choice.platform else ""

    matching = [choice for choice in choices if name(choice) == f"linux/{architecture}"]
    matching = matching or [choice for choice in choices if not choice.platform]
    if not matching:
        offered = sorted({name(choice) for choice in choices} - {"unknown/unknown"})
        raise NotFound(
            f"it has no build for linux/{architecture}, only for {', '.join(offered)}",
            hint="Choose another tag.",
        )
    # The lowest variant is the one that every processor of the kind runs.
    return min(matching, key=lambda choice: choice.platform.variant if choice.platform else "")
