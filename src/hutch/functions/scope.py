"""Which functions a caller can reach, and what is bound for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from msgspec import Struct

from hutch.core.model_endpoint import ModelChoice
from hutch.errors import InvalidInput, Refused

Layer = Literal["object", "deps", "stdlib", "host"]

LAYERS: tuple[Layer, ...] = ("object", "deps", "stdlib", "host")
"""In the order in which a name is looked up."""

PRESETS = {"low": (False, False), "medium": (True, False), "high": (True, True)}
"""Whether each level of access has `deps` and `stdlib`. No preset turns `host` on."""

MAX_DEPTH = 12


class ModuleSource(Struct, frozen=True):
    """A module's code. A detached run stores it, so the field names are part of a file format."""

    name: str
    layer: Layer
    origin: str
    """The folder, as a traceback names it."""
    files: dict[str, bytes] = {}
    problem: tuple[str, str | None] | None = None
    """Why it could not be read, and a hint."""


@dataclass(frozen=True)
class Output:
    """A value that the caller wants back. The type is a Python type, or its name."""

    type: object = str
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Scope:
    """By default: the environment's own functions, the project's module, and the bindings."""

    deps: bool = False
    """The modules that the project depends on."""
    stdlib: bool = False
    """The core API and the shipped modules."""
    host: bool = False
    """Reading the user's machine, and writing to it."""
    inputs: Mapping[str, object] = field(default_factory=dict)
    outputs: Mapping[str, Output] = field(default_factory=dict)
    model: ModelChoice = None
    """The one that `ask` and `model` use when they name none. By default the project's."""
    modules: tuple[ModuleSource, ...] | None = None
    """The project's module and its dependencies, where there is no checkout to read them from."""
    depth: int = 0
    """How deeply this caller is nested in calls of modules and models."""

    @classmethod
    def preset(cls, access: str) -> Self:
        if access not in PRESETS:
            raise InvalidInput(f"{access!r} is no level of access", hint="Use low, medium or high.")
        deps, stdlib = PRESETS[access]
        return cls(deps=deps, stdlib=stdlib)

    def allows(self, layer: Layer) -> bool:
        return layer == "object" or bool(getattr(self, layer))

    def require(self, layer: Layer, what: str) -> None:
        if not self.allows(layer):
            raise Refused(
                f"{what} needs the `{layer}` layer, which is outside this scope",
                hint=f"The user can turn it on by starting Hutch with --{layer}.",
            )

    def deeper(self) -> Self:
        """The same scope, for a module or a model that this caller calls."""
        if self.depth >= MAX_DEPTH:
            raise Refused(
                f"modules and models have called each other {MAX_DEPTH} deep",
                hint="Look for a function that calls itself without end.",
            )
        return replace(self, depth=self.depth + 1)
