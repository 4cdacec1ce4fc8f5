"""Changing `.hutch/config.toml`, and keeping its comments."""

import os
from collections.abc import Collection, Mapping, MutableMapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array, KeyType, SingleKey

from hutch.client.config import preview_config, schema
from hutch.client.config.compose.key import with_composition
from hutch.client.config.documents import Toml, read_document
from hutch.client.config.folders import folders_down_to, from_top, images_from_folder
from hutch.client.config.mistakes import suspects
from hutch.client.config.protocols import ConfigurableProject
from hutch.client.config.readers import BadValue, Table, path_name
from hutch.client.config.sources import (
    Source,
    composed,
    own_file,
    project_source,
    source_in,
    source_of,
)
from hutch.client.config.trust import Trust
from hutch.core.config import Config
from hutch.core.scratch import require_repository
from hutch.errors import ConfigError, InvalidInput
from hutch.util.files import write_atomically

_MAX_LINE_LENGTH = 72
_IMPORTED_KEYS = ("image", "workdir", "setup", "install", "env", "services")


def change_config(
    project: ConfigurableProject, changes: Mapping[str, Any], *, trusted: bool = True
) -> Path:
    """Merge `changes` into the project's file: tables key by key, and None removes a key.

    A new file takes over container-use's settings, or goes on top of a dev container. With
    `trusted` the change counts as the user's own; anything that needed trust before still does.
    """
    require_repository(project.repository.id, "saving the config")
    root = project.repository.root
    before = project_source(root, project.folder)
    if before.name and before.is_own_file:
        text = read_document(root / before.name, before.name).text
        document = tomlkit.parse(text.replace("\r\n", "\n"))
    else:
        text, document = "", _converted(project, before)
    _keep_variables_out(project, before, changes)
    _merge(document, changes)
    try:
        from_top(schema.project_settings(document.unwrap()), before.prefix)
    except BadValue as bad:
        raise InvalidInput(f"{path_name(bad.path)}: {bad.message}", hint=bad.hint) from None
    changed = tomlkit.dumps(document)
    changed = changed.replace("\n", "\r\n") if "\r\n" in text else changed
    return _save(project, changed, before, trusted=trusted)


def replace_config(
    project: ConfigurableProject, text: str, folder: str, untrusted: Collection[str] = ()
) -> Path:
    """Replace a folder's file. The `untrusted` keys still need trust, as does dropping a bound."""
    root = project.repository.root
    above = tuple(source_in(root, each) for each in folders_down_to(folder)[:-1])
    written = source_of(root, Toml(own_file(folder), text), folder)
    settings = {key: value for key, value in written.settings.items() if key in untrusted}
    before = composed(replace(written, settings=settings, others=above), root)
    return _save(project, text, before, trusted=True)


def change_from_top(
    project: ConfigurableProject, changes: Mapping[str, Any], *, trusted: bool = True
) -> Path:
    """`change_config`, for values that were taken from a `Config`."""
    prefix = project_source(project.repository.root, project.folder).prefix
    return change_config(project, images_from_folder(dict(changes), prefix), trusted=trusted)


def import_config(project: ConfigurableProject, config: Config) -> list[str]:
    """Copy the keys that build an environment, and no bounds. Returns the keys that changed."""
    theirs = msgspec.to_builtins(_as_declared(config))
    ours = msgspec.to_builtins(preview_config(project.repository.root, project.folder))
    composition = project_source(project.repository.root, project.folder).composition
    _drop_what_compose_gives(with_composition({}, composition), ours, theirs)
    keys = [key for key in _IMPORTED_KEYS if theirs.get(key) != ours.get(key)]
    if keys:
        # An agent may have chosen these.
        changes = {key: _change_between(ours.get(key), theirs.get(key)) for key in keys}
        change_from_top(project, changes, trusted=False)
    return keys


def _drop_what_compose_gives(given: Table, ours: Table, theirs: Table) -> None:
    """A copy in the config would hide later changes to the compose files."""
    for key in given.keys() & ours.keys():
        if key in theirs and isinstance(given[key], dict):
            _drop_what_compose_gives(given[key], ours[key], theirs[key])
            if theirs[key]:
                continue
        if not theirs.get(key) or theirs[key] == ours[key]:
            del ours[key]
            theirs.pop(key, None)


def _as_declared(config: Config) -> Config:
    """Without what the image's label and the features add, since they would add it again."""
    if (added := config.container.added) is None:
        return config
    env: dict[str, str] = {}
    for name, value in config.env.items():
        merged, declared = added.env.get(name, (None, None))
        if (kept := declared if value == merged else value) is not None:
            env[name] = kept
    install = tuple(line for line in config.install if line not in added.install)
    return msgspec.structs.replace(config, env=env, install=install)


def _change_between(old: object, new: object) -> object:
    """The change that turns one value into the other."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _change_between(old.get(key), new.get(key)) for key in old | new}
    return new


def _save(project: ConfigurableProject, text: str, before: Source, *, trusted: bool) -> Path:
    root, name = project.repository.root, own_file(before.prefix)
    file = (root / name).resolve()
    if not file.is_relative_to(root.resolve()):
        raise ConfigError(
            f"{name} is a link that leads out of the repository", hint=f"Edit {file} by hand."
        )
    after = replace(source_of(root, Toml(name, text), before.prefix), others=before.others)
    after = composed(after, root)
    earlier = Trust(project.repository, project.home, before)
    later = Trust(project.repository, project.home, after)
    write_atomically(file, text.encode(), parents=True, keep_mode=True)
    if trusted:
        new_limits = later.untrusted_limits().items() - earlier.untrusted_limits().items()
        later.accept_limits(dict(new_limits))
    if trusted and earlier.pending():
        later.accept_only(line for line in later.requested if line not in earlier.requested)
    elif trusted:
        later.accept()
    return file


def _keep_variables_out(project: ConfigurableProject, source: Source, changes: object) -> None:
    """A changed list repeats the dev container's items, which may hold the user's variables."""
    written = msgspec.json.encode(changes, enc_hook=str)
    for name in source.local_variables if source.below else ():
        value = os.environ.get(name)
        if value and msgspec.json.encode(value)[1:-1] in written:
            if name in source.credentials:
                raise ConfigError(
                    f"that would write the value of your ${name} into {own_file(source.prefix)}",
                    hint="Nothing was changed. Make that credential the whole value of a variable "
                    "in `remoteEnv` and use the variable, or edit the devcontainer file instead.",
                )
            Trust(project.repository, project.home, source).require()


def _converted(project: ConfigurableProject, source: Source) -> tomlkit.TOMLDocument:
    """A new `config.toml` with the settings of container-use, or that names a dev container."""
    document, name = tomlkit.document(), own_file(source.prefix)
    if source.below:
        project.progress(f"{name} goes on top of {source.name}")
    elif source.name:
        project.progress(f"{name} takes over from {source.name}, with its settings")
        document.add(tomlkit.comment(f"Begun from {source.name}, which Hutch no longer reads."))
    _merge(document, source.settings)
    return document


def _merge(table: MutableMapping[Any, Any], changes: Mapping[str, Any], name: str = "") -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping):
            if key not in table:
                table[key] = {}
            _merge(table[key], value, key)
            if not table[key]:
                del table[key]
        elif value is None:
            table.pop(key, None)
        elif isinstance(value, list | tuple):
            _set_list(table, key, list(value))
        elif table.get(key) != value:
            is_like_a_key = key not in table and suspects({name: {key: value}})
            table[SingleKey(key, KeyType.Basic) if is_like_a_key else key] = value


def _set_list(table: MutableMapping[str, Any], key: str, wanted: list[Any]) -> None:
    """Items that stay keep their place and their comments."""
    if any(isinstance(item, Mapping) for item in wanted):
        table[key] = wanted
        return
    if not isinstance(table.get(key), Array):
        table[key] = tomlkit.array()
    items = table[key]
    for index, item in enumerate(wanted):
        while index < len(items) and items[index] not in wanted[index:]:
            del items[index]
        if index == len(items) or items[index] != item:
            items.insert(index, item)
    while len(items) > len(wanted):
        del items[-1]
    if len(written := items.as_string()) > _MAX_LINE_LENGTH and "\n" not in written:
        items.multiline(True)
