"""The config's `compose` key: what its files add to the other settings."""

import os
from pathlib import Path

import msgspec

from hutch.client.config.compose.result import Composition, UnknownService
from hutch.client.config.compose.workspace import placed
from hutch.client.config.readers import BadValue, Table, at
from hutch.core.config import Compose, Files

DEFAULT_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
"""In the order in which Compose looks for them."""


def default_file(folder: Path) -> str | None:
    return next((name for name in DEFAULT_FILES if os.path.isfile(folder / name)), None)


def composition_for(settings: Table, folder: Path, root: Path | None, bounds: Files) -> Composition:
    """The key's paths start at `folder`. Raises `BadValue` for a fault of the key itself."""
    from hutch.client.config.compose.reader import read_compose

    given = settings["compose"]
    key = msgspec.convert(given if isinstance(given, dict) else {"files": given}, Compose)
    with at("compose"):
        files, overrides = _files(key, folder)
    found = Composition()
    try:
        if files:
            found = read_compose(
                [*files, *[each for each in overrides if os.path.exists(each)][:1]],
                root,
                services=key.services,
                without=key.without,
                profiles=key.profiles,
                main=key.main,
                env=key.env,
                folder=folder / os.path.expanduser(key.folder) if key.folder else None,
                bounds=bounds,
            )
    except UnknownService as error:
        other = "without" if error.name in key.without else "services"
        with at("compose", "main" if error.name == key.main else other):
            raise
    found.files += overrides
    if found.main:
        found.unsupported += found.beyond_the_environment
        is_below = root and folder != root and folder.is_relative_to(root)
        prefix = os.path.relpath(folder, root) if is_below else ""
        found.main = _for_the_environment(found, key.main or "", prefix)
    for name, own in settings.get("services", {}).items():
        if name not in found.services and "image" not in own:
            with at("services", name):
                raise BadValue(
                    "it has no `image`, and the compose files start no service of that name",
                    hint=f"They start {', '.join(found.services) or 'none'}.",
                )
    return found


def with_composition(settings: Table, composition: Composition) -> Table:
    """The config's own settings win. Its tables add to those from the compose files."""
    services = dict(composition.services)
    for name, own in settings.get("services", {}).items():
        if name in services or "image" in own:
            services[name] = _on_top(services.get(name, {}), own)
    found = _as_environment(composition) | {"services": services, "secrets": composition.secrets}
    found["aliases"] = [*composition.main.get("aliases", ()), *composition.aliases]
    own = {key: value for key, value in settings.items() if key != "services"}
    result = _on_top({key: value for key, value in found.items() if value}, own)
    for key in ("aliases", "volumes"):
        if found.get(key) and own.get(key):
            result[key] = [*(it for it in found[key] if it not in own[key]), *own[key]]
    return result


def _for_the_environment(found: Composition, name: str, prefix: str) -> Table:
    def leave_out(what: str) -> None:
        found.unsupported.append(f"services.{name}.{what}")

    if found.main["offline"]:  # A bound comes only from the config.
        leave_out("network_mode (set `network.mode` instead)")
    return placed(found.main, prefix, leave_out)


def _as_environment(composition: Composition) -> Table:
    main = composition.main
    found = {key: main.get(key) for key in ("image", "user", "env", "ports", "workdir", "volumes")}
    return found | {"workdir": None} if found["workdir"] == "/" else found


def _on_top(base: Table, own: Table) -> Table:
    tables = {
        key: base[key] | value
        for key, value in own.items()
        if isinstance(value, dict) and key in base
    }
    return base | own | tables


def _files(key: Compose, folder: Path) -> tuple[list[Path], list[Path]]:
    """Those that are named, and the override files to look for. A list of names is exact."""
    names = key.files if key.files is not None else default_file(folder)
    if names is None:
        raise BadValue(f"there is no {DEFAULT_FILES[0]}", hint="Name the file in `files`.")
    files = [
        folder / os.path.expanduser(it) for it in ([names] if isinstance(names, str) else names)
    ]
    if missing := [file for file in files if not os.path.exists(file)]:
        raise BadValue(
            f"there is no file {os.path.relpath(missing[0], folder)}",
            hint="A relative path starts at the folder that holds `.hutch`.",
        )
    if not (isinstance(names, str) and files[0].name in DEFAULT_FILES):
        return files, []
    stems = dict.fromkeys((files[0].stem, "compose", "docker-compose"))
    overrides = (f"{stem}.override.{ending}" for stem in stems for ending in ("yml", "yaml"))
    return files, [files[0].with_name(each) for each in overrides]
