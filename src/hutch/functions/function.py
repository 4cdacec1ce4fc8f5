"""A typed function, and what it is given when it is called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from hutch.core.text import one_line
from hutch.errors import InvalidInput
from hutch.functions.scope import Layer, Scope
from hutch.functions.types import Mismatch, Type, type_name
from hutch.util.cancellation import Control

if TYPE_CHECKING:
    from hutch.functions.registry import Registry
    from hutch.sdk.environment import Environment


class Parameter(Struct, frozen=True):
    name: str
    type: Type
    default: str | None = None
    """As Python writes it. None for a required parameter."""

    @property
    def required(self) -> bool:
        return self.default is None

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + ("" if self.required else f" = {self.default}")


class Description(Struct, frozen=True):
    name: str
    doc: str
    parameters: tuple[Parameter, ...]
    returns: Type


@dataclass(frozen=True)
class Context:
    """Where a call is made, and under which scope."""

    registry: "Registry"
    scope: Scope
    control: Control = field(default_factory=Control)
    chosen: "Environment | None" = None
    """An environment that was piped in, which stands in for the registry's."""

    @property
    def env(self) -> "Environment":
        return self.chosen or self.registry.environment()


@dataclass(frozen=True)
class Function:
    description: Description
    layer: Layer
    implementation: Callable[[Context, dict[str, Any]], object]
    module: str | None = None
    address: str = ""
    """The shortest name that reaches it: longer than `name` when that is shadowed."""

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def receiver(self) -> str | None:
        """The type of object that it works on: that of its first parameter."""
        first = self.description.parameters[:1]
        if first and first[0].required and first[0].type.form == "object":
            return first[0].type.label
        return None

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """All but the receiver."""
        return self.description.parameters[bool(self.receiver) :]

    @property
    def summary(self) -> str:
        return one_line(self.description.doc.partition("\n\n")[0])

    @property
    def signature(self) -> str:
        listed = ", ".join(map(str, self.parameters))
        return f"{self.address or self.name}({listed}) -> {self.description.returns}"

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of its arguments."""
        return {
            "type": "object",
            "properties": {each.name: each.type.schema() for each in self.parameters},
            "required": [each.name for each in self.parameters if each.required],
            "additionalProperties": False,
        }

    def check(
        self, arguments: Mapping[str, object], look_up: Callable[[str], object] | None = None
    ) -> dict[str, Any]:
        """The arguments, if they are complete and of the right types."""
        known = {each.name: each for each in self.parameters}
        checked = {}
        for name, value in arguments.items():
            if name not in known:
                near = "".join(f"; did you mean `{n}`?" for n in get_close_matches(name, known, 1))
                raise self._misuse(f"has no parameter `{name}`{near}")
            try:
                checked[name] = known[name].type.check(value, look_up)
            except Mismatch:
                wanted = known[name].type
                raise self._misuse(f"takes {wanted} for `{name}`, not {type_name(value)}") from None
        if missing := [name for name in known if known[name].required and name not in checked]:
            raise self._misuse("needs " + " and ".join(f"`{name}`" for name in missing))
        return checked

    def _misuse(self, fault: str) -> InvalidInput:
        return InvalidInput(f"`{self.name}` {fault}", hint=f"Call it as {self.signature}")
