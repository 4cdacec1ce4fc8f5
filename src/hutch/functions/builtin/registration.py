"""Registering Python functions and the SDK's methods as built-in functions."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from hutch.functions.function import Context, Function
from hutch.functions.scope import LAYERS, Layer
from hutch.functions.signatures import describe
from hutch.functions.types import Description

F = TypeVar("F", bound=Callable[..., object])

REGISTERED: dict[Layer, list[Function]] = {layer: [] for layer in LAYERS}


def register(layer: Layer, name: str | None = None) -> Callable[[F], F]:
    """Register a function. If its first parameter is `context`, that is filled in."""

    def decorate(function: F) -> F:
        plain = describe(function)
        plain["name"] = name or plain["name"]
        if plain["parameters"][0]["name"] == "context":
            del plain["parameters"][0]
            _add(plain, layer, lambda context, given: function(context, **given))
        else:
            _add(plain, layer, lambda _, given: function(**given))
        return function

    return decorate


def register_method(
    layer: Layer,
    method: Callable[..., object],
    options: str = "",
    *,
    on: str = "Environment",
    wrapper: Callable[..., object] | None = None,
    returns: str | None = None,
) -> None:
    """Register a method of the SDK. Of its optional parameters, only those in `options` are kept.

    `wrapper` is called in the method's place, with the context first. `returns` names the type of
    object that it returns, if that differs from the method's.
    """

    def call(context: Context, given: dict[str, Any]) -> object:
        subject = given.pop("self")
        return wrapper(context, subject, **given) if wrapper else method(subject, **given)

    plain = describe(method, only=options.split())
    plain["parameters"][0]["type"]["label"] = on
    plain["doc"] = plain["doc"].partition("\n\n")[0]  # The rest may be about other parameters.
    if returns:
        plain["returns"] = {"form": "object", "label": returns}
    _add(plain, layer, call)


def _add(
    plain: dict[str, Any], layer: Layer, call: Callable[[Context, dict[str, Any]], object]
) -> None:
    REGISTERED[layer].append(Function(msgspec.convert(plain, Description), layer, call))
