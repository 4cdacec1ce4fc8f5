"""Reading container-use's `environment.json` as Hutch's settings."""

from typing import Any

from hutch.client.config.formats import FORMATS
from hutch.client.config.readers import (
    Reader,
    Table,
    any_table,
    at,
    expected,
    list_of,
    table,
    text,
    variable_name,
)
from hutch.client.config.schema import key_readers
from hutch.core.config import Config, Format, Secret, Service
from hutch.core.container_use import without_empty
from hutch.core.image_names import REMOTE_DEFAULT

_HUTCH_KEYS = {
    "base_image": "image",
    "setup_commands": "setup",
    "install_commands": "install",
    "exposed_ports": "ports",
}


def from_container_use(values: object) -> tuple[Table, list[str]]:
    """The settings, and the unknown keys that were ignored."""
    given = _nonempty_entries(values)
    known = _read_known(given, _KEYS)
    unknown = [key for key in given if key not in _KEYS]
    for service in given.get("services", ()):
        unknown += [f"services.{key}" for key in service if key not in _SERVICE_KEYS]
    return {"image": REMOTE_DEFAULT} | known, unknown


def _assignments_of(read_value: Reader) -> Reader:
    """A reader of a list of `NAME=VALUE`."""

    def read_one(value: object) -> tuple[str, Any]:
        name, equals, rest = text(value).partition("=")
        if not equals:
            raise expected("NAME=VALUE", value)
        return variable_name(name), read_value(rest)

    return lambda value: dict(list_of(read_one)(value))


def _commands(value: object) -> list[str]:
    """container-use runs an empty one, which does nothing."""
    return [line.strip() for line in list_of(text)(value) if line.strip()]


def _services(value: object) -> Table:
    services: Table = {}
    for index, given in enumerate(list_of(_nonempty_entries)(value)):
        with at(index):
            service = _read_known(given, _SERVICE_KEYS, "name", "image")
            if (name := service.pop("name")) in services:
                raise expected("a name that no other service has", name)
            services[name] = service
    return services


def _nonempty_entries(values: object) -> Table:
    return without_empty(any_table(values))


def _read_known(given: Table, readers: dict[str, Reader], *required: str) -> Table:
    """The values of the keys that have a reader, under Hutch's names for those keys."""
    known = table(readers, required=required)({key: given[key] for key in given if key in readers})
    return {_HUTCH_KEYS.get(key, key): value for key, value in known.items()}


_CONFIG, _SERVICE = key_readers(Config), key_readers(Service)
_SERVICE_KEYS = {
    "name": FORMATS[Format.SERVICE_NAME].read,
    "image": _SERVICE["image"],
    "command": _SERVICE["command"],
    "exposed_ports": _SERVICE["ports"],
    "env": _assignments_of(text),
}
_KEYS = {
    "workdir": _CONFIG["workdir"],
    "base_image": _CONFIG["image"],
    "setup_commands": _commands,
    "install_commands": _commands,
    "env": _assignments_of(text),
    "secrets": _assignments_of(lambda source: {"from": key_readers(Secret)["from"](source)}),
    "services": _services,
}
