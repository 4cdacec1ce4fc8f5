"""Finding the project's and the user's config files, and making a `Config` of them."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hutch.client.config import schema
from hutch.client.config.container_use import from_container_use
from hutch.client.config.devcontainer import Devcontainer
from hutch.client.config.documents import Document, read_document
from hutch.client.config.readers import Table
from hutch.core.config import Config
from hutch.util.user_dirs import config_folder

OWN_FILE = ".hutch/config.toml"
CONTAINER_USE_FILE = ".container-use/environment.json"
PROJECT_FILES = (
    OWN_FILE,
    CONTAINER_USE_FILE,
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
)


@dataclass(frozen=True)
class Source:
    """The checked settings of one file of any format, under the keys of `config.toml`."""

    folder: Path
    """Where its relative paths start."""
    name: str | None = None
    """None if there is no file."""
    settings: Table = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()
    """The file's keys that Hutch ignores."""
    local_variables: tuple[str, ...] = ()
    """The user's environment variables that the file reads."""
    credentials: tuple[str, ...] = ()
    """Those of them that hold a credential, and whose value is in `settings`."""

    @property
    def warning(self) -> str | None:
        if not self.unsupported:
            return None
        return f"{self.name}: not supported, and left out: {', '.join(self.unsupported)}"

    def config(self, defaults: "Source | None" = None) -> Config:
        settings = defaults._with_absolute_mounts() if defaults else {}
        for key, value in self._with_absolute_mounts().items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        return msgspec.convert(settings, Config)

    def _with_absolute_mounts(self) -> Table:
        settings = dict(self.settings)
        if mounts := settings.get("mounts"):
            settings["mounts"] = [
                mount | {"from": real_path(self.folder, mount["from"])} for mount in mounts
            ]
        return settings


def real_path(folder: Path, path: str) -> str:
    return os.path.realpath(folder / os.path.expanduser(path))


def project_source(root: Path) -> Source:
    for name in PROJECT_FILES:
        if os.path.lexists(root / name):
            return source_of(root, read_document(root / name, name))
    return Source(root)


def source_of(root: Path, document: Document) -> Source:
    name, values = document.name, document.values()
    with document.locating_errors():
        if name == OWN_FILE:
            return Source(root, name, schema.project_settings(values))
        if name == CONTAINER_USE_FILE:
            settings, unsupported = from_container_use(values)
            return Source(root, name, settings, tuple(unsupported))
        found = Devcontainer(values, root / name, root)
        names = found.unsupported, found.local_variables, found.credentials
        return Source(root, name, found.settings, *map(tuple, names))


def user_source() -> Source:
    file = config_folder() / "config.toml"
    if not os.path.lexists(file):
        return Source(file.parent)
    document = read_document(file, str(file))
    with document.locating_errors():
        return Source(file.parent, str(file), schema.user_settings(document.values()))
