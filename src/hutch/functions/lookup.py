"""How a name resolves: the current object, then the dependencies, then the standard library.

Within a layer, Hutch's own functions come before those of modules. A name may be led by a layer,
a module or both: `stdlib.test`, `python.test`, `deps.python.test`.
"""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple, Self

from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions.builtin import builtins
from hutch.functions.function import Function
from hutch.functions.modules.library import Library, Offer
from hutch.functions.scope import LAYERS, Layer, Scope
from hutch.functions.types import object_type, type_name

__all__ = ["Address", "Offer", "address_of", "find", "fits", "offers"]


class Address(NamedTuple):
    layer: str | None
    module: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        *path, name = text.replace("-", "_").split(".")
        layer = path.pop(0) if path and path[0] in LAYERS else None
        return cls(layer, ".".join(path) or None, name)

    def names(self, function: Function) -> bool:
        return (
            self.name == function.name
            and self.layer in (None, function.layer)
            and self.may_be_in(function.module)
        )

    def may_be_in(self, module: str | None) -> bool:
        return self.module is None or self.module == (module or "").replace("-", "_")


def offers(library: Library, layer: Layer) -> list[Offer]:
    return [Offer(None, builtins(layer)), *library.offers(layer)]


def fits(function: Function, kind: str | None) -> bool:
    """Whether it can be called on a type of object. None stands for plain data."""
    return function.receiver == kind or (function.receiver is None and kind == "Environment")


def find(library: Library, scope: Scope, text: str, subject: object) -> Function:
    address = Address.parse(text)
    kind = "Environment" if subject is None else object_type(subject)
    broken: list[Offer] = []
    for group in _groups(library, filter(scope.allows, LAYERS), address):
        broken += [offer for offer in group if offer.problem]
        if found := _matches(group, address, kind):
            # A module that failed may have been meant. Only the likes of `create` get past it.
            basic = not (found[0].module or found[0].receiver) or found[0].layer == "host"
            for offer in broken:
                if offer.problem and (not basic or offer.mentions(address.name)):
                    raise offer.problem
            if len(found) > 1:
                names = " or ".join(f"{each.module}.{each.name}" for each in found)
                raise InvalidInput(f"several modules have a `{text}`", hint=f"Call {names}.")
            return found[0]
    for group in _groups(library, (each for each in LAYERS if not scope.allows(each)), address):
        for function in _matches(group, address, kind):
            scope.require(function.layer, f"`{text}`")
    for offer in broken:
        if offer.problem:
            raise offer.problem
    raise _unknown(library, scope, text, subject)


def address_of(function: Function, among: list[Function]) -> str:
    """The shortest name that reaches a function. `among` is in the order of lookup."""
    name, layer, module = function.name, function.layer, function.module
    kind = function.receiver or "Environment"
    for text in (name, f"{module or layer}.{name}"):
        address = Address.parse(text)
        first, *others = (each for each in among if address.names(each) and fits(each, kind))
        rivalled = module and any(each.layer == layer for each in others)
        if first is function and not rivalled:
            return text
    return f"{layer}.{module}.{name}"


def _groups(library: Library, layers: Iterable[Layer], address: Address) -> Iterator[list[Offer]]:
    """Lazily, so that a module is loaded only if the search gets to it."""
    for layer in layers:
        if address.layer in (None, layer):
            yield [Offer(None, builtins(layer))]
            yield library.offers(layer, address.may_be_in)


def _matches(group: list[Offer], address: Address, kind: str | None) -> list[Function]:
    functions = (each for offer in group for each in offer.functions)
    return [each for each in functions if address.names(each) and fits(each, kind)]


def _unknown(library: Library, scope: Scope, text: str, subject: object) -> Error:
    address = Address.parse(text)
    known = [
        each for layer in LAYERS for offer in offers(library, layer) for each in offer.functions
    ]
    if receivers := dict.fromkeys(
        each.receiver or "Environment" for each in known if address.names(each)
    ):
        return InvalidInput(
            f"`{text}` works on {' or '.join(receivers)}, "
            f"not on {'Environment' if subject is None else type_name(subject)}",
            hint="Pipe such an object into it, or pass its reference as `on`.",
        )
    kind = "Environment" if subject is None else object_type(subject)
    usable = [each for each in known if fits(each, kind)]
    near = get_close_matches(address.name, list({each.name for each in usable}), cutoff=0.65)
    places = [
        f"`{address_of(each, known)}` ({each.layer} layer"
        + (")" if scope.allows(each.layer) else f", needs --{each.layer})")
        for name in near
        for each in usable
        if each.name == name
    ]
    return NotFound(
        f"there is no function `{text}`"
        + (f" for {kind}" if kind not in (None, "Environment") else ""),
        hint=f"Did you mean {' or '.join(places[:4])}?" if places else None,
    )
