"""Calls that manage a worker's images, and export an environment as one."""

from datetime import datetime

from msgspec import Struct

from hutch.wire.messages.base import EnvironmentRequest, OsString, Request

LOCAL_BUILD = "\nlocal"
"""Ends the name of an image that was built in the user's engine, which is asked each time."""
ANONYMOUS = "\nanonymous"
"""Ends the name of an image whose every layer was downloaded without the user's login."""


class ImageSettings(Struct, frozen=True, kw_only=True):
    """The parts of an image's OCI config that say how to run commands."""

    env: dict[str, str] = {}
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    workdir: str = ""
    ports: tuple[int, ...] = ()
    """The TCP ports that it exposes."""
    healthcheck: tuple[str, ...] = ()
    """The arguments of its health check."""
    devcontainer: str | None = None
    """Its `devcontainer.metadata` label. None if an earlier release stored the image."""


class ImageInfo(Struct, frozen=True, kw_only=True):
    id: str
    names: tuple[str, ...]
    size: int
    added: datetime


class ProvideHostImage(Request[str], frozen=True, kw_only=True):
    """An image of the tools that the caller has on the worker's machine. Replies with its id."""

    search_path: tuple[str, ...]
    home: str
    repository: OsString
    private: tuple[str, ...] = ()
    """Folders that must not be visible, even if they lie among the tools."""
    variables: dict[str, str] = {}
    """The caller's settings of version managers."""


class FindImage(Request[str | None], frozen=True, kw_only=True):
    """The id of the first stored image that has one of these ids or names."""

    names: tuple[str, ...]


class GetImageSettings(Request[ImageSettings], frozen=True, kw_only=True):
    id: str


class MissingLayers(Request[list[str]], frozen=True, kw_only=True):
    digests: tuple[str, ...]
    anonymous: bool = False
    """Only the layers of `ANONYMOUS` images count as held."""


class AddLayer(Request[str], frozen=True, kw_only=True):
    """The client sends a tar archive, plain or compressed, as DATA. Replies with its digest."""

    digest: str | None = None
    """What the bytes must hash to, if that is known."""


class AddImage(Request[None], frozen=True, kw_only=True):
    id: str
    name: str
    """Any other image loses this name. Only its first line is ever shown."""
    layers: tuple[str, ...]
    """The digests of layers that were added, from the bottom up."""
    settings: ImageSettings
    replaces: bool = False
    """What is held under the id goes if it has other files, as another architecture's has."""
    diff_ids: tuple[str, ...] = ()
    """The digests that the same layers have when they come from Docker or Podman."""


class ListImages(Request[list[ImageInfo]], frozen=True):
    pass


class RemoveImage(Request[None], frozen=True, kw_only=True):
    id: str


class ExportedImage(Struct, frozen=True, kw_only=True):
    settings: ImageSettings
    architecture: str
    left_out: list[str]
    """Files that hold a secret."""


class ExportImage(EnvironmentRequest[ExportedImage], frozen=True, kw_only=True):
    """Sends the environment's whole file system as DATA: one plain tar archive."""
