"""Entering Python functions and the SDK's methods into the registry."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from hutch.functions.function import Context, Description, Function
from hutch.functions.scope import LAYERS, Layer
from hutch.functions.signatures import describe

F = TypeVar("F", bound=Callable[..., object])

ENTRIES: dict[Layer, list[Function]] = {layer: [] for layer in LAYERS}


def offer(layer: Layer, name: str | None = None) -> Callable[[F], F]:
    """Offer a function. If its first parameter is `context`, that is filled in."""

    def enter(function: F) -> F:
        plain = describe(function)
        plain["name"] = name or plain["name"]
        if plain["parameters"][0]["name"] == "context":
            del plain["parameters"][0]
            _enter(plain, layer, lambda context, given: function(context, **given))
        else:
            _enter(plain, layer, lambda _, given: function(**given))
        return function

    return enter


def offer_method(
    layer: Layer,
    method: Callable[..., object],
    options: str = "",
    *,
    on: str = "Environment",
    through: Callable[..., object] | None = None,
    returns: str | None = None,
) -> None:
    """Offer a method of the SDK with the optional parameters that `options` names, and no others.

    `through` is called in its place, with the context first. It `returns` another type of object.
    """

    def call(context: Context, given: dict[str, Any]) -> object:
        subject = given.pop("self")
        return through(context, subject, **given) if through else method(subject, **given)

    plain = describe(method, only=options.split())
    plain["parameters"][0]["type"]["label"] = on
    plain["doc"] = plain["doc"].partition("\n\n")[0]  # The rest may be about other parameters.
    if returns:
        plain["returns"] = {"form": "object", "label": returns}
    _enter(plain, layer, call)


def _enter(
    plain: dict[str, Any], layer: Layer, call: Callable[[Context, dict[str, Any]], object]
) -> None:
    ENTRIES[layer].append(Function(msgspec.convert(plain, Description), layer, call))
