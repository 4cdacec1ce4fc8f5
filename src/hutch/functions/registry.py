"""Finding a function by its name, and calling it within a scope."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions import for_models, lookup
from hutch.functions.function import Context, Function
from hutch.functions.modules.library import Library
from hutch.functions.scope import LAYERS, Scope
from hutch.functions.types import object_type, type_name
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.util.cancellation import Control as Control


class Registry:
    """The functions of one caller. Safe to share between threads.

    Made from a project, it has no environment until `env` is set; `provide` may then make one.
    """

    def __init__(
        self,
        place: Environment | Project,
        scope: Scope | None = None,
        *,
        provide: Callable[[], Environment] | None = None,
    ) -> None:
        self.env = place if isinstance(place, Environment) else None
        self.project = place.project if isinstance(place, Environment) else place
        self.scope = scope or Scope()
        self.outputs: dict[str, object] = {}
        """The scope's outputs that have been set."""
        self.references = for_models.References(self)
        self.library = Library(self)
        self.cleanup = ExitStack()
        self.made: set[str] = set()
        """The ids of the environments that the caller has made."""
        self._provide = provide

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()
        self.library.close()

    def environment(self) -> Environment:
        if self.env is None and self._provide:
            self.env = self._provide()
        if self.env is None:
            raise NotFound("there is no current environment", hint="Create one, or name one.")
        return self.env

    def adopt(self, env: Environment) -> Environment:
        self.made.add(env.id)
        return env

    def functions(self) -> list[Function]:
        """All that the scope allows, layer by layer. `problems` tells of modules that failed."""
        found = [each for offer in self._offers() for each in offer.functions]
        return [replace(each, address=lookup.address_of(each, found)) for each in found]

    def within(self, prefix: str) -> list[Function]:
        """The functions under a layer or a module, such as `deps.` or `stdlib.python.`."""
        return [f for f in self.functions() if lookup.Address.parse(prefix + f.name).names(f)]

    def problems(self) -> list[Error]:
        return [offer.problem for offer in self._offers() if offer.problem]

    def find(self, address: str, subject: object = None) -> Function:
        """The function that a name means for `subject`, or for the current environment."""
        return lookup.find(self.library, self.scope, address, subject)

    def call(
        self,
        function: Function | str,
        arguments: Mapping[str, object] | None = None,
        *,
        on: object = None,
        control: Control | None = None,
        within: Context | None = None,
    ) -> Any:
        """Every call passes here, whoever makes it. `within` is the call that makes this one."""
        if isinstance(function, str):
            function = self.find(function, on)
        context = within or Context(self, self.scope, control or Control())
        context.scope.require(function.layer, f"`{function.name}`")
        context.control.check()
        checked = function.check(arguments or {})
        if isinstance(on, Environment):
            context = replace(context, chosen=on)
        if function.receiver:
            subject = context.env if on is None else on
            if object_type(subject) != function.receiver:
                raise InvalidInput(
                    f"`{function.name}` works on {function.receiver}, not on {type_name(subject)}"
                )
            checked = {function.description.parameters[0].name: subject, **checked}
        return function.implementation(context, checked)

    def call_json(
        self, address: str, arguments: Mapping[str, object], control: Control | None = None
    ) -> str:
        """A model's call: objects come and go as references, and the result is text."""
        return for_models.call(self, address, arguments, control or Control())

    def guide(self, name: str | None = None) -> str:
        """For a model: what it can call, or all about one function."""
        return for_models.guide(self, name)

    def bindings(self) -> str:
        """For a model: its inputs and outputs. Empty if there are none."""
        return for_models.bindings(self)

    def missing_outputs(self) -> list[str]:
        return [name for name in self.scope.outputs if name not in self.outputs]

    def _offers(self) -> Iterator[lookup.Offer]:
        for layer in filter(self.scope.allows, LAYERS):
            yield from lookup.offers(self.library, layer)
