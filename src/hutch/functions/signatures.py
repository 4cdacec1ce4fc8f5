"""A function's signature and docstring as plain data.

This file also runs inside a module's container, so it imports the standard library alone.
"""

import inspect
import types
import typing
from collections import abc
from typing import Any

OBJECTS = ("Environment", "Result", "Changes", "File", "Service", "Model")

_SIMPLE = (str, int, float, bool, bytes)
_LISTS = (list, tuple, abc.Sequence, abc.Iterable)
_DICTS = (dict, abc.Mapping)


def describe(function: Any, only: abc.Collection[str] | None = None) -> dict[str, Any]:
    """With `only`, optional parameters that it does not name are left out."""
    signature = inspect.signature(function)
    names = inspect.unwrap(function).__globals__
    parameters = []
    for each in signature.parameters.values():
        required = each.default is each.empty
        if only is not None and not required and each.name not in only:
            continue
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD, each.POSITIONAL_ONLY):
            raise TypeError(f"{function.__name__}: every parameter needs a name to be passed by")
        annotation = _infer_type(each) if each.annotation is each.empty else each.annotation
        kind = describe_type(annotation, names)
        default = None if required else repr(each.default)
        parameters.append({"name": each.name, "type": kind, "default": default})
    returns = signature.return_annotation
    return {
        "name": function.__name__,
        "doc": (inspect.getdoc(function) or "").encode(errors="replace").decode(),
        "parameters": parameters,
        "returns": describe_type(Any if returns is signature.empty else returns, names),
    }


def describe_type(annotation: Any, names: dict[str, Any]) -> dict[str, Any]:
    """`names` is the namespace in which an annotation that is a string is evaluated."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        if annotation in OBJECTS:
            return {"form": "object", "label": annotation}
        try:
            return describe_type(eval(annotation, names), names)
        except NameError:  # It is imported for type checkers alone.
            return {"form": "other", "label": annotation}
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        described = describe_type(parts[0], names)
        for extra in parts[1:]:
            if type(extra).__module__ == "msgspec" and getattr(extra, "description", None):
                described["description"] = extra.description
        return described
    if origin is typing.Literal:
        return {"form": "choice", "choices": list(parts)}
    if origin is typing.Self:
        return {"form": "object", "label": "Environment"}
    if origin in (None, types.NoneType):
        return {"form": "None"}
    if origin in (Any, object):
        return {"form": "Any"}
    if origin in _SIMPLE:
        return {"form": origin.__name__}
    if origin in (typing.Union, types.UnionType):
        return {"form": "union", "of": [describe_type(part, names) for part in parts]}
    if origin in _DICTS:
        return {"form": "dict", "of": [describe_type(parts[1] if parts else Any, names)]}
    if origin in _LISTS:
        alike = len({*parts} - {...}) == 1
        return {"form": "list", "of": [describe_type(parts[0] if alike else Any, names)]}
    label = getattr(origin, "__name__", str(origin))
    if getattr(origin, "__module__", "").partition(".")[0] == "hutch":
        if label in OBJECTS:
            return {"form": "object", "label": label}
        if typing.is_typeddict(origin):
            return {"form": "record", "label": label, "fields": _fields(origin, names)}
    return {"form": "other", "label": label}


def _fields(record: Any, names: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "type": describe_type(annotation, names),
            "default": None if name in record.__required_keys__ else "None",
        }
        for name, annotation in record.__annotations__.items()
    ]


def _infer_type(parameter: inspect.Parameter) -> object:
    """The type of a parameter that has no annotation."""
    if parameter.name in ("env", "self") and parameter.default is parameter.empty:
        return "Environment"
    return type(parameter.default) if type(parameter.default) in _SIMPLE else Any
