"""Which functions a caller can reach, and what is bound for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

from hutch.errors import InvalidInput, Refused

if TYPE_CHECKING:
    from hutch.agent.endpoint import ModelChoice
    from hutch.functions.modules.sources import Source

Layer = Literal["object", "deps", "stdlib", "host"]

LAYERS: tuple[Layer, ...] = ("object", "deps", "stdlib", "host")
"""In the order in which a name is looked up."""

PRESETS = {"low": (False, False), "medium": (True, False), "high": (True, True)}
"""`deps` and `stdlib`. No preset turns `host` on."""

DEEPEST = 12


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
    model: "ModelChoice" = None
    """The one that `ask` and `model` use when they name none. By default the project's."""
    modules: "tuple[Source, ...] | None" = None
    """Stands in for the user's checkout, where there is none."""
    depth: int = 0
    """How many calls of modules and models lie between this caller and the first."""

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
        if self.depth >= DEEPEST:
            raise Refused(
                f"modules and models have called each other {DEEPEST} deep",
                hint="Look for a function that calls itself without end.",
            )
        return replace(self, depth=self.depth + 1)
