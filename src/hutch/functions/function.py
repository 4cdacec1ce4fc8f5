"""A typed function, and what it is given when it is called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Protocol

from hutch.core.text import one_line
from hutch.errors import InvalidInput
from hutch.functions.invocation import Invocation
from hutch.functions.scope import Layer, Scope
from hutch.functions.state import CallerState
from hutch.functions.types import Description, Parameter, TypeMismatch, object_schema, type_name
from hutch.sdk.environment import Environment


class Dispatcher(Protocol):
    """How one function calls another. `Registry` implements it."""

    def find(self, address: str, subject: object = None) -> "Function": ...

    def is_namespace(self, address: str) -> bool: ...

    def call(
        self,
        function: "Function | str",
        arguments: Mapping[str, object] | None = None,
        *,
        on: object = None,
        parent: "Context | None" = None,
    ) -> Any: ...


@dataclass(frozen=True)
class Context:
    """Who makes a call, and under which scope."""

    dispatcher: Dispatcher
    state: CallerState
    scope: Scope
    invocation: Invocation
    piped_env: Environment | None = None
    """An environment that was piped in. It takes the place of the current one."""

    @property
    def env(self) -> Environment:
        return self.piped_env or self.state.environment()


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
        return object_schema(self.parameters)

    def check(
        self, arguments: Mapping[str, object], resolve: Callable[[str], object] | None = None
    ) -> dict[str, Any]:
        """The arguments, if they are complete and of the right types."""
        known = {each.name: each for each in self.parameters}
        checked = {}
        for name, value in arguments.items():
            if name not in known:
                near = "".join(f"; did you mean `{n}`?" for n in get_close_matches(name, known, 1))
                raise self._usage_error(f"has no parameter `{name}`{near}")
            try:
                checked[name] = known[name].type.check(value, resolve)
            except TypeMismatch:
                wanted = known[name].type
                raise self._usage_error(
                    f"takes {wanted} for `{name}`, not {type_name(value)}"
                ) from None
        if missing := [name for name in known if known[name].required and name not in checked]:
            raise self._usage_error("needs " + " and ".join(f"`{name}`" for name in missing))
        return checked

    def _usage_error(self, problem: str) -> InvalidInput:
        return InvalidInput(f"`{self.name}` {problem}", hint=f"Call it as {self.signature}")
