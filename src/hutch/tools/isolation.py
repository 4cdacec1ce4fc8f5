"""A project in which only one connection's environments exist.

The bound sits here, below both the tools and the registry, so that no function gets around it.
"""

import builtins
from functools import cached_property
from typing import Any, Self

from hutch.core.environments import Summary
from hutch.core.names import pick_name
from hutch.errors import NotFound, Refused
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project


class OwnProject(Project):
    @cached_property
    def own(self) -> set[str]:
        return set()

    def give(self, name: str) -> None:
        self.own.add(pick_name(name, [summary.id for summary in super().list()]))

    def list(self) -> builtins.list[Summary]:
        return [summary for summary in super().list() if summary.id in self.own]

    def ids_in_use(self) -> tuple[str, ...]:
        return tuple(summary.id for summary in super().list())

    def create(self, *arguments: Any, **options: Any) -> Environment:
        made = super().create(*arguments, **options)
        self.own.add(made.id)
        return _OwnEnvironment(self, made.id, made.runner)

    def get(self, name: str) -> Environment:
        try:
            found = super().get(pick_name(name, self.own))
        except NotFound:
            raise Refused(
                f"this connection has no environment {name!r}",
                hint="It reaches only those that it made, or that the user gave it with --env.",
            ) from None
        return _OwnEnvironment(self, found.id, found.runner)


class _OwnEnvironment(Environment):
    project: OwnProject

    def fork(self, *arguments: Any, **options: Any) -> Self:
        made = super().fork(*arguments, **options)
        self.project.own.add(made.id)
        return made
