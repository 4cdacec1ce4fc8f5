"""A project in which only one connection's environments exist.

The limit is enforced here, below both the tools and the registry, so that no function avoids it.
"""

import builtins
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from hutch.core.environments import Summary
from hutch.core.names import pick_name
from hutch.errors import NotFound, Refused
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project


class IsolatedProject(Project):
    before_new: Callable[[], None]
    """Raises if the connection may not make an environment now."""

    @cached_property
    def allowed(self) -> set[str]:
        return set()

    def allow(self, name: str) -> None:
        self.allowed.add(pick_name(name, [summary.id for summary in super().list()]))

    def list(self) -> builtins.list[Summary]:
        return [each for each in super().list() if each.id in self.allowed or each.assigned]

    def create(self, *arguments: Any, **options: Any) -> Environment:
        self.before_new()
        created = super().create(*arguments, **options)
        self.allowed.add(created.id)
        return _IsolatedEnvironment(self, created.id, created.runner)

    def get(self, name: str) -> Environment:
        try:
            is_own = name in self.allowed
            found = super().get(name if is_own else pick_name(name, [it.id for it in self.list()]))
        except NotFound:
            raise Refused(
                f"this connection has no environment {name!r}",
                hint="It reaches only those that it made since it was started. The user can "
                "give it another with `hutch assign ID`.",
            ) from None
        return _IsolatedEnvironment(self, found.id, found.runner)


class _IsolatedEnvironment(Environment):
    project: IsolatedProject

    def fork(self, *arguments: Any, **options: Any) -> Self:
        if not options.get("temporary"):
            self.project.before_new()
        created = super().fork(*arguments, **options)
        self.project.allowed.add(created.id)
        return created
