"""The reader and the JSON Schema of each kind of value that a config key can have.

A schema describes the documented way to write a value, and is less exact than the reader: only
the reader parses an image's name or a network rule.
"""

import posixpath
import re
from typing import Any, NamedTuple

from hutch.client.config import readers
from hutch.client.config.folders import without_parents
from hutch.client.config.readers import Reader, checked, expected
from hutch.core.config import Format
from hutch.core.feature_names import parse_feature
from hutch.core.image_names import HOST, parse_image
from hutch.core.names import check_name
from hutch.core.network.rules import parse_binding, parse_host, parse_rule
from hutch.core.patterns import Patterns
from hutch.core.runner_names import runner_of
from hutch.core.secret_references import LOCATION_FORMS, parse_reference
from hutch.core.services import VOLUME_NAME
from hutch.core.sql import OPERATIONS

_RESERVED_FOLDERS = ("/proc", "/sys", "/dev", "/.hutch")
_USER = r"[\w.$-]+(:[\w.$-]+)?"


class ValueType(NamedTuple):
    read: Reader
    schema: dict[str, Any]


def _container_path(value: object) -> str:
    if not readers.text(value).startswith("/"):
        raise expected("an absolute path inside the environment", value)
    path = posixpath.normpath("/" + readers.text(value).lstrip("/"))
    if path == "/" or any(f"{path}/".startswith(f"{folder}/") for folder in _RESERVED_FOLDERS):
        raise expected("a folder that the container does not need for itself", value)
    return path


def _absolute_path(value: object) -> str:
    if not readers.text(value).startswith("/"):
        raise expected("an absolute path", value)
    return posixpath.normpath("/" + readers.text(value).lstrip("/"))


def _workspace_path(value: object) -> str:
    path = posixpath.normpath(readers.nonempty_text(value))
    if path.split("/")[0] in ("", "..", "~"):
        raise expected("a path in the workspace, such as `db/init`", value)
    return path


def _port_pair(value: object) -> str:
    text = readers.variable_value(value)
    suffix = "/udp" if text.endswith("/udp") else ""
    published, colon, target = text.removesuffix(suffix).partition(":")
    return f"{readers.port(published)}:{readers.port(target if colon else published)}{suffix}"


def _volume_name(value: object) -> str:
    if not re.fullmatch(VOLUME_NAME, readers.text(value)):
        raise expected("a name of letters, digits, `.`, `-` and `_`", value)
    return readers.text(value)


def _user(value: object) -> str:
    if not re.fullmatch(_USER, readers.variable_value(value)):
        raise expected("NAME, UID or UID:GID", value)
    return readers.variable_value(value)


def _sql_operation(value: object) -> object:
    return readers.one_of(*sorted(OPERATIONS))(readers.text(value).lower())


def _string(pattern: str = r"\S") -> dict[str, Any]:
    return {"type": "string", "pattern": pattern}


def _name_of(what: str) -> ValueType:
    read = checked(lambda name: check_name(name, what))
    return ValueType(read, _string("^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"))


PLAIN_TYPES: dict[object, ValueType] = {
    str: ValueType(readers.nonempty_text, _string()),
    bool: ValueType(readers.boolean, {"type": "boolean"}),
    int: ValueType(readers.integer, {"type": "integer", "minimum": 0}),
    float: ValueType(readers.number, {"type": "number", "minimum": 0}),
}

FORMATS: dict[Format, ValueType] = {
    Format.ABSOLUTE_PATH: ValueType(_absolute_path, _string("^/")),
    Format.ANY_TEXT: ValueType(readers.text, {"type": "string"}),
    Format.CONTAINER_PATH: ValueType(_container_path, _string("^/.")),
    Format.DATABASE_NAME: _name_of("a database"),
    Format.FEATURE: ValueType(checked(parse_feature), _string("/")),
    Format.GLOB: ValueType(checked(lambda glob: Patterns([without_parents(glob)])), _string()),
    Format.HOST: ValueType(checked(parse_host), _string(r"^\S+$")),
    Format.IMAGE: ValueType(checked(lambda name: name == HOST or parse_image(name)), _string()),
    Format.MODULE_NAME: _name_of("a module"),
    Format.NETWORK_RULE: ValueType(checked(parse_rule), _string()),
    Format.PORT: ValueType(readers.port, {"type": "integer", "minimum": 1, "maximum": 65535}),
    Format.PORT_PAIR: ValueType(
        _port_pair, {"type": ["string", "integer"], "pattern": r"^\d+(:\d+)?(/udp)?$"}
    ),
    Format.POSITIVE_INTEGER: ValueType(
        readers.positive(readers.integer), {"type": "integer", "minimum": 1}
    ),
    Format.POSITIVE_NUMBER: ValueType(
        readers.positive(readers.number), {"type": "number", "exclusiveMinimum": 0}
    ),
    Format.RUNNER: ValueType(
        checked(runner_of), _string("^(local|docker|podman|(ssh|kubernetes)://.+)$")
    ),
    Format.SECRET_HOST: ValueType(checked(parse_binding), _string()),
    Format.SECRET_REFERENCE: ValueType(
        checked(parse_reference), _string(f"^({'|'.join(LOCATION_FORMS)})://.")
    ),
    Format.SERVICE_NAME: _name_of("a service"),
    Format.SIZE: ValueType(
        readers.positive(readers.size),
        {"type": ["string", "integer"], "pattern": f"^{readers.SIZE}$", "minimum": 1},
    ),
    Format.SQL_OPERATION: ValueType(
        _sql_operation, {"enum": [*OPERATIONS, *map(str.upper, OPERATIONS)]}
    ),
    Format.USER: ValueType(_user, {"type": ["string", "integer"], "pattern": f"^{_USER}$"}),
    Format.VARIABLE_NAME: ValueType(readers.variable_name, _string(f"^{readers.VARIABLE_NAME}$")),
    Format.VARIABLE_VALUE: ValueType(
        readers.variable_value, {"type": ["string", "number", "boolean"]}
    ),
    Format.VOLUME_NAME: ValueType(_volume_name, _string(f"^{VOLUME_NAME}$")),
    Format.WORKSPACE_PATH: ValueType(_workspace_path, _string("^[^/]")),
}
