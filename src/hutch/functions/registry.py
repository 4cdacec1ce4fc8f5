"""Finding a function by its name, and calling it within a scope."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from hutch.errors import Error, InvalidInput
from hutch.functions import lookup
from hutch.functions.function import Context, Function
from hutch.functions.invocation import Invocation
from hutch.functions.modules.loader import LoadedModule, ModuleLoader
from hutch.functions.objects import StartConversation
from hutch.functions.scope import LAYERS, Scope
from hutch.functions.state import CallerState
from hutch.functions.types import object_type, type_name
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project, project_of


class Registry:
    """The functions of one caller. Safe to share between threads.

    Made from a project, it has no current environment until `state.env` is set, or until a call
    needs one and `create_environment` makes it. The functions that ask a model work only with
    `start_conversation`.
    """

    def __init__(
        self,
        target: Environment | Project,
        scope: Scope | None = None,
        *,
        create_environment: Callable[[], Environment] | None = None,
        start_conversation: StartConversation | None = None,
    ) -> None:
        self.state = CallerState(
            project_of(target) if isinstance(target, Environment) else target,
            target if isinstance(target, Environment) else None,
            scope or Scope(),
            create_environment,
            start_conversation,
        )
        self._loader = ModuleLoader(self.state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.state.cleanup.close()
        self._loader.close()

    def functions(self) -> list[Function]:
        """All that the scope allows, layer by layer. `problems` lists the modules that failed."""
        found = [each for module in self._modules() for each in module.functions]
        return [replace(each, address=lookup.address_of(each, found)) for each in found]

    def functions_under(self, prefix: str) -> list[Function]:
        """The functions of a layer or a module, such as `deps.` or `stdlib.python.`."""
        return [f for f in self.functions() if lookup.Address.parse(prefix + f.name).matches(f)]

    def problems(self) -> list[Error]:
        return [module.problem for module in self._modules() if module.problem]

    def find(self, address: str, subject: object = None) -> Function:
        """The function that a name means for `subject`, or for the current environment."""
        return lookup.find(self._loader, self.state.scope, address, subject)

    def is_namespace(self, address: str) -> bool:
        """Whether it names a layer or a module, such as `deps`, `python` or `stdlib.python`."""
        prefix = lookup.Address.parse(f"{address}.")
        layers = (layer for layer in LAYERS if prefix.layer in (None, layer))
        sources = (source for layer in layers for source in self._loader.sources(layer))
        return prefix.module is None or any(prefix.may_be_in(each.name) for each in sources)

    def call(
        self,
        function: Function | str,
        arguments: Mapping[str, object] | None = None,
        *,
        on: object = None,
        invocation: Invocation | None = None,
        parent: Context | None = None,
    ) -> Any:
        """Every call is checked against its scope here. `parent` is the call that makes it."""
        if isinstance(function, str):
            function = self.find(function, on)
        context = parent or Context(self, self.state, self.state.scope, invocation or Invocation())
        context.scope.require(function.layer, f"`{function.name}`")
        context.invocation.raise_if_cancelled()
        checked = function.check(arguments or {})
        if isinstance(on, Environment):
            context = replace(context, piped_env=on)
        if function.receiver:
            subject = context.env if on is None else on
            if object_type(subject) != function.receiver:
                raise InvalidInput(
                    f"`{function.name}` works on {function.receiver}, not on {type_name(subject)}"
                )
            checked = {function.description.parameters[0].name: subject, **checked}
        return function.implementation(context, checked)

    def _modules(self) -> Iterator[LoadedModule]:
        for layer in filter(self.state.scope.allows, LAYERS):
            yield from lookup.modules_in(self._loader, layer)
