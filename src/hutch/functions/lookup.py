"""How a name resolves: the current object, then the dependencies, then the standard library.

Within a layer, Hutch's own functions come before those of modules. A name may start with a layer,
a module or both: `stdlib.test`, `python.test`, `deps.python.test`.
"""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple, Self

from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions.builtin import builtins
from hutch.functions.function import Function
from hutch.functions.modules.loader import LoadedModule, ModuleLoader
from hutch.functions.scope import LAYERS, Layer, Scope
from hutch.functions.types import object_type, type_name


class Address(NamedTuple):
    layer: str | None
    module: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        *path, name = text.replace("-", "_").split(".")
        layer = path.pop(0) if path and path[0] in LAYERS else None
        return cls(layer, ".".join(path) or None, name)

    def matches(self, function: Function) -> bool:
        return (
            self.name == function.name
            and self.layer in (None, function.layer)
            and self.may_be_in(function.module)
        )

    def may_be_in(self, module: str | None) -> bool:
        return self.module is None or self.module == (module or "").replace("-", "_")


def modules_in(loader: ModuleLoader, layer: Layer) -> list[LoadedModule]:
    return [LoadedModule(None, builtins(layer)), *loader.load(layer)]


def is_callable_on(function: Function, kind: str | None) -> bool:
    """`kind` is a type of object, or None for plain data."""
    return function.receiver == kind or (function.receiver is None and kind == "Environment")


def find(loader: ModuleLoader, scope: Scope, text: str, subject: object) -> Function:
    address = Address.parse(text)
    kind = "Environment" if subject is None else object_type(subject)
    broken: list[LoadedModule] = []
    for group in _groups(loader, filter(scope.allows, LAYERS), address):
        broken += [module for module in group if module.problem]
        if found := _matching(group, address, kind):
            # The caller may have meant a function of a module that failed to load. Only host
            # functions, and built-ins with no receiver such as `create`, are safe to go on with.
            is_safe = not (found[0].module or found[0].receiver) or found[0].layer == "host"
            for module in broken:
                if module.problem and (not is_safe or module.defines(address.name)):
                    raise module.problem
            if len(found) > 1:
                names = " or ".join(f"{each.module}.{each.name}" for each in found)
                raise InvalidInput(f"several modules have a `{text}`", hint=f"Call {names}.")
            return found[0]
    for group in _groups(loader, (each for each in LAYERS if not scope.allows(each)), address):
        for function in _matching(group, address, kind):
            scope.require(function.layer, f"`{text}`")
    for module in broken:
        if module.problem:
            raise module.problem
    raise _not_found_error(loader, scope, text, subject)


def address_of(function: Function, among: list[Function]) -> str:
    """The shortest name that reaches a function. `among` is in the order of lookup."""
    name, layer, module = function.name, function.layer, function.module
    kind = function.receiver or "Environment"
    for text in (name, f"{module or layer}.{name}"):
        address = Address.parse(text)
        first, *others = (
            each for each in among if address.matches(each) and is_callable_on(each, kind)
        )
        ambiguous = module and any(each.layer == layer for each in others)
        if first is function and not ambiguous:
            return text
    return f"{layer}.{module}.{name}"


def _groups(
    loader: ModuleLoader, layers: Iterable[Layer], address: Address
) -> Iterator[list[LoadedModule]]:
    """Each layer's built-ins, then its modules. A module is loaded only if it is reached."""
    for layer in layers:
        if address.layer in (None, layer):
            yield [LoadedModule(None, builtins(layer))]
            yield loader.load(layer, address.may_be_in)


def _matching(group: list[LoadedModule], address: Address, kind: str | None) -> list[Function]:
    functions = (each for module in group for each in module.functions)
    return [each for each in functions if address.matches(each) and is_callable_on(each, kind)]


def _not_found_error(loader: ModuleLoader, scope: Scope, text: str, subject: object) -> Error:
    address = Address.parse(text)
    known = [
        each
        for layer in LAYERS
        for module in modules_in(loader, layer)
        for each in module.functions
    ]
    if receivers := dict.fromkeys(
        each.receiver or "Environment" for each in known if address.matches(each)
    ):
        return InvalidInput(
            f"`{text}` works on {' or '.join(receivers)}, "
            f"not on {'Environment' if subject is None else type_name(subject)}",
            hint="Pipe such an object into it, or pass its reference as `on`.",
        )
    kind = "Environment" if subject is None else object_type(subject)
    usable = [each for each in known if is_callable_on(each, kind)]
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
