"""The reader of `config.toml` and its JSON Schema, both built from `hutch.core.config`."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, fields

from hutch.client.config import readers
from hutch.client.config.formats import FORMATS, PLAIN_TYPES, ValueType
from hutch.client.config.readers import BadValue, Reader, Table, at
from hutch.core.config import (
    NOT_A_KEY,
    Config,
    Model,
    Network,
    ProjectFile,
    Section,
    Service,
    UserConfig,
    Volume,
)
from hutch.util.user_dirs import config_folder

_KEYS_THAT_GO_TOGETHER: dict[type[Section], tuple[str, str]] = {
    Model: ("input_price", "output_price")
}
_SOURCES = ("name", "from", "text", "tmpfs")


def project_settings(values: object) -> Table:
    """The checked and normalised contents of a project's file. Raises `BadValue`."""
    if isinstance(values, dict) and "on_status" in values:
        with at("on_status"):
            raise BadValue(
                "unknown key in a project's config, since it runs a command on your machine",
                hint=f"Move it to {config_folder() / 'config.toml'}.",
            )
    settings: Table = _section_type(ProjectFile, described=False).read(values)
    return settings


def user_settings(values: object) -> Table:
    settings: Table = _section_type(UserConfig, described=False).read(values)
    return settings


@cache
def key_readers(section: type[Section]) -> dict[str, Reader]:
    """The reader of each key, for other file formats that have the same settings."""
    return {key.encode_name: _value_type(key.type, described=False).read for key in _keys(section)}


def _keys(section: type[Section]) -> list[FieldInfo]:
    return [each for each in fields(section) if NOT_A_KEY not in get_args(each.type)]


def json_schema(*, user: bool = False) -> dict[str, Any]:
    """The schema of a project's file, or of the user's own. Editors support draft 7 best."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Hutch user config" if user else "Hutch project config",
        **_section_type(UserConfig if user else ProjectFile, described=True).schema,
    }


def _value_type(annotation: Any, *, described: bool) -> ValueType:
    """With `described`, the schema has descriptions, which are slow to collect."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return FORMATS[arguments[1]]
    if origin is Literal:
        return ValueType(readers.one_of(*arguments), {"enum": list(arguments)})
    if origin in (Union, UnionType):  # TOML has no null: None means that the key is left out.
        given = [each for each in arguments if each is not NoneType]
        types = [_value_type(each, described=described) for each in given]
        return types[0] if len(types) == 1 else _by_shape(*types)
    if origin is tuple:
        item = _value_type(arguments[0], described=described)
        return ValueType(readers.list_of(item.read), {"type": "array", "items": item.schema})
    if origin is dict:
        key, value = (_value_type(each, described=described) for each in arguments)
        return ValueType(
            readers.map_of(key.read, value.read),
            {"type": "object", "propertyNames": key.schema, "additionalProperties": value.schema},
        )
    return PLAIN_TYPES.get(annotation) or _section_type(annotation, described=described)


def _by_shape(single: ValueType, several: ValueType, *table: ValueType) -> ValueType:
    """A value that can be a list too, and perhaps a table."""
    shapes = dict(zip((list, dict), (several, *table), strict=False))
    return ValueType(
        lambda value: next(
            (it for shape, it in shapes.items() if isinstance(value, shape)), single
        ).read(value),
        {"anyOf": [each.schema for each in (single, several, *table)]},
    )


@cache
def _section_type(section: type[Section], *, described: bool) -> ValueType:
    descriptions = _field_docstrings(section) if described else {}
    key_readers, properties, required = {}, {}, []
    for key in _keys(section):
        name, (read, schema) = key.encode_name, _value_type(key.type, described=described)
        key_readers[name], properties[name] = read, dict(schema)
        if key.name in descriptions:
            properties[name]["description"] = descriptions[key.name]
        if key.required and section is not Service:  # Its image can come from a compose file.
            required.append(name)
        elif key.default not in (None, (), "", msgspec.NODEFAULT):
            properties[name]["default"] = msgspec.json.decode(msgspec.json.encode(key.default))
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required:
        schema["required"] = required
    if issubclass(section, Config):
        with_images = {"services": {"additionalProperties": {"required": ["image"]}}}
        schema |= {"if": {"not": {"required": ["compose"]}}, "then": {"properties": with_images}}
    if pair := _KEYS_THAT_GO_TOGETHER.get(section):
        schema["dependencies"] = {pair[0]: [pair[1]], pair[1]: [pair[0]]}
    read_table = readers.table(key_readers, required=required)
    return ValueType(lambda value: _apply_rules_across_keys(section, read_table(value)), schema)


def _apply_rules_across_keys(section: type[Section], settings: Table) -> Table:
    pair = _KEYS_THAT_GO_TOGETHER.get(section)
    if pair and (pair[0] in settings) != (pair[1] in settings):
        raise BadValue(f"`{pair[0]}` and `{pair[1]}` go together", hint="Give both or neither.")
    if section is Volume and sum(settings.get(key, False) is not False for key in _SOURCES) > 1:
        raise BadValue("a volume has only one of `name`, `from`, `text` and `tmpfs`")
    if issubclass(section, Config) and "compose" not in settings:
        for name, service in settings.get("services", {}).items():
            if "image" not in service:
                with at("services", name):
                    raise BadValue("the key `image` is missing")
    if section is Network and "allow" in settings:
        return {"mode": "allow"} | settings
    return settings


def _field_docstrings(section: type[Section]) -> dict[str, str]:
    """Python discards the docstring of a field, so it is taken from the source."""
    found = {}
    for declaring in section.__mro__[: section.__mro__.index(Section)]:
        (definition,) = ast.parse(inspect.getsource(declaring)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found
