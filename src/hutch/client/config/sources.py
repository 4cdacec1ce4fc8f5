"""Finding the project's and the user's config files, and making a `Config` of them."""

import os
import posixpath
import shlex
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from hutch.client.config import schema
from hutch.client.config.bounds import capped_by
from hutch.client.config.compose.key import composition_for, with_composition
from hutch.client.config.compose.result import Composition
from hutch.client.config.container_use import from_container_use
from hutch.client.config.devcontainer.discovery import alternatives
from hutch.client.config.documents import Document, read_document
from hutch.client.config.folders import folders_down_to, from_top
from hutch.client.config.readers import BadValue, Table, at
from hutch.core.config import Config, Files
from hutch.core.feature_names import provides_docker
from hutch.core.text import printable
from hutch.core.variables import layered
from hutch.util.user_dirs import config_folder

OWN_FILE = ".hutch/config.toml"
CONTAINER_USE_FILE = ".container-use/environment.json"
PROJECT_FILES = (
    OWN_FILE,
    CONTAINER_USE_FILE,
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
)
_MISSING = "not found, and so mounted as a new folder"


@dataclass(frozen=True)
class Source:
    """The checked settings of one file of any format, under the keys of `config.toml`."""

    folder: Path
    """Where its relative paths start."""
    name: str | None = None
    """The file's path from the repository's top. None if there is no file."""
    settings: Table = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()
    """The file's keys that Hutch ignores."""
    local_variables: tuple[str, ...] = ()
    """The user's environment variables that the file reads."""
    credentials: tuple[str, ...] = ()
    """Those of them that hold a credential, and whose value is in `settings`."""
    reads: tuple[str, ...] = ()
    """A line for `hutch trust` about each file of the user's own that it reads."""
    composition: Composition = field(default_factory=Composition)
    """What the key `compose` adds to `settings`, once `composed` has read its files."""
    named_files: tuple[Path, ...] = ()
    """Its dev container and compose files, and those that the latter read or look for."""
    below: Table = field(default_factory=dict)
    """The settings of the key `devcontainer`, once `composed` has read it. Their paths start at
    the repository's top."""
    notes: tuple[str, ...] = ()
    """What the user should know about the dev container."""
    document: Document | None = None
    prefix: str = ""
    """The path of `folder` from the repository's top."""
    others: tuple["Source", ...] = ()
    """Each other folder from the top down to where the search began. Their bounds hold too."""

    @property
    def is_own_file(self) -> bool:
        return self.name == own_file(self.prefix)

    @property
    def warning(self) -> str | None:
        notes = (
            (self.name, "not supported, and left out", self.unsupported),
            ("compose", "not supported, and left out", self.composition.unsupported),
            ("compose", "not set, and so empty", self.composition.unset),
            ("compose", _MISSING, self.composition.missing),
        )
        lines = (f"{file}: {what}: {', '.join(names)}" for file, what, names in notes if names)
        return printable("\n".join([*self.notes, *lines])) or None

    def config(self, defaults: "Source | None" = None) -> Config:
        """Its paths start at the repository's top, and it keeps to the bounds of `others`."""
        settings = defaults._resolved() if defaults else {}
        for key, value in self._resolved().items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        config = msgspec.convert(settings, Config)
        if "checks" not in self.settings and (above := self.checks_above(self.prefix)):
            checks = config.checks | _checks_started_in(config.folder, above.config())
            config = msgspec.structs.replace(config, checks=checks)
        for other in self.others:
            config = capped_by(config, other.config()) if other.name else config
        return config

    def checks_above(self, prefix: str) -> "Source | None":
        """The nearest file above that folder with the key `checks`."""
        above = (each for each in self.others if len(each.prefix) < len(prefix))
        return next((each for each in reversed([*above]) if "checks" in each.settings), None)

    def _resolved(self) -> Table:
        settings = from_top(self.settings, self.prefix)
        if "compose" in settings:
            settings = with_composition(settings, self.composition)
        if self.below:
            settings = _over_devcontainer(self.below, settings, "folder" in self.settings)
        if any(map(provides_docker, settings.get("features", ()))):
            settings = {"docker": True} | settings
        if mounts := settings.get("mounts"):
            settings["mounts"] = [
                mount | {"from": real_path(self.folder, mount["from"])} for mount in mounts
            ]
        return settings


def _checks_started_in(folder: str, config: Config) -> dict[str, str]:
    """The config's checks, which go back to its own folder first."""
    path = posixpath.relpath(f"/top/{config.folder}", f"/top/{folder}")
    prefix = "" if path == "." else f"cd {shlex.quote(f'./{path}')} || exit; "
    return {name: prefix + command for name, command in config.checks.items()}


def _over_devcontainer(below: Table, own: Table, has_folder: bool) -> Table:
    settings = below | own
    for key in below.keys() & own.keys():
        if isinstance(own[key], dict):
            settings[key] = layered(below[key], own[key]) if key == "env" else below[key] | own[key]
    for name in below.get("services", {}).keys() & own.get("services", {}).keys():
        settings["services"][name] = below["services"][name] | own["services"][name]
    return settings if has_folder else settings | {"folder": below["folder"]}


def real_path(folder: Path, path: str) -> str:
    return os.path.realpath(folder / os.path.expanduser(path))


def own_file(prefix: str) -> str:
    return posixpath.join(prefix, OWN_FILE)


def project_source(root: Path, start: str = "") -> Source:
    """The nearest file, in the repository's folder `start` or above it."""
    return composed(nearest_of([source_in(root, each) for each in folders_down_to(start)]), root)


def composed(source: Source, root: Path | None) -> Source:
    """With the files that it names. One that counts only for its bounds does not need them."""
    if root and "devcontainer" in source.settings:
        source = _with_devcontainer(source, root)
    if "compose" not in source.settings:
        return source
    with source.document.locating_errors() if source.document else nullcontext():
        found = composition_for(source.settings, source.folder, root, _file_bounds(source))
    variables = (*source.local_variables, *found.local_variables)
    reads = (*source.reads, *found.reads)
    files = (*source.named_files, *found.files)
    return replace(
        source, composition=found, local_variables=variables, reads=reads, named_files=files
    )


def _file_bounds(source: Source) -> Files:
    """Which files an environment gets. That is known before any other file is read."""
    user = user_source()
    return capped_by(source.config(user), user.config()).files


def _with_devcontainer(source: Source, root: Path) -> Source:
    from hutch.client.config.devcontainer.file import Devcontainer  # Few configs need it.

    settings, others = from_top(source.settings, source.prefix), alternatives(root, source.prefix)
    name = settings["devcontainer"]
    if source.document and not os.path.isfile(root / name):
        with source.document.locating_errors(), at("devcontainer"):
            hint = f"There are {', '.join(others)}." if others else "Give the file's path."
            raise BadValue(f"there is no file {name}", hint=hint)
    folder, is_usual, _ = f"/{name}".rpartition("/.devcontainer")
    prefix = folder.lstrip("/") if is_usual else source.prefix
    document = read_document(root / name, name)
    has_engine = settings.get("docker") or any(map(provides_docker, settings.get("features", ())))
    with document.locating_errors():
        found = Devcontainer(document, root, prefix, _file_bounds(source), has_engine=has_engine)
    lists = {"not supported, and left out": found.unsupported, "not set, and so empty": found.unset}
    lists[_MISSING] = found.missing
    notes = [f"{name}: {what}: {', '.join(names)}" for what, names in lists.items() if names]
    notes += (f"{name}: {each}" for each in found.notes())
    if "image" not in found.settings | settings:
        notes.append(f"{name} names no image, so the default one is used")
    if source.name == name and name in others and len(others) > 1:
        notes.append(
            f'Using {name}. For another, put devcontainer = "PATH" in {own_file(source.prefix)}: '
            + ", ".join(posixpath.relpath(each, source.prefix or ".") for each in others[1:])
        )
    return replace(
        source,
        below=found.settings,
        notes=tuple(notes),
        local_variables=tuple(found.local_variables),
        credentials=tuple(found.credentials),
        reads=tuple(found.reads),
        named_files=(root / name, *found.files),
    )


def nearest_of(sources: list[Source]) -> Source:
    """`sources` has one for each folder, from the top down."""
    nearest = next((each for each in reversed(sources) if each.name), sources[0])
    return replace(nearest, others=tuple(each for each in sources if each is not nearest))


def file_in(root: Path, prefix: str) -> str | None:
    """The config file of this very folder, by its path from the repository's top."""
    names = (posixpath.join(prefix, each) for each in PROJECT_FILES)
    found = next((name for name in names if os.path.lexists(root / name)), None)
    return found or next(iter(alternatives(root, prefix)), None)


def source_in(root: Path, prefix: str) -> Source:
    if name := file_in(root, prefix):
        return source_of(root, read_document(root / name, name), prefix)
    return Source(root / prefix, prefix=prefix)


def source_of(root: Path, document: Document, prefix: str = "") -> Source:
    """`document` is a file of the folder `prefix`, named by its path from the top."""
    values, source = document.values(), Source(root / prefix, document.name, prefix=prefix)
    with document.locating_errors():
        if source.is_own_file:
            source = replace(source, settings=schema.project_settings(values), document=document)
        elif document.name.endswith(CONTAINER_USE_FILE):
            settings, unsupported = from_container_use(values)
            source = replace(source, settings=settings, unsupported=tuple(unsupported))
        else:
            path = document.name.removeprefix(prefix).lstrip("/")
            source = replace(source, settings={"devcontainer": path})
        from_top(source.settings, prefix)  # Here, a bad path is reported with its line.
    return source


def user_source() -> Source:
    file = config_folder() / "config.toml"
    if not os.path.lexists(file):
        return Source(file.parent)
    document = read_document(file, str(file))
    with document.locating_errors():
        settings = from_top(schema.user_settings(document.values()), "")
        return Source(file.parent, str(file), settings)
