"""What one connection has opened, and what it may reach."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hutch.core.records import Caller
from hutch.errors import InvalidInput
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.integrations.agents.allowed_repositories import Reach
from hutch.sdk.environment import Environment
from hutch.sdk.environment.oversight import attend
from hutch.sdk.project import Project
from hutch.tools.invocation import Invocation, report_progress
from hutch.tools.isolation import OwnProject
from hutch.tools.pages import Cursors, Pages
from hutch.tools.pending_calls import PendingCalls
from hutch.wire.connection import Call


class OpenEnvironment:
    """An environment as one connection holds it."""

    def __init__(self, env: Environment, scope: Scope) -> None:
        self.env = env
        self.registry = Registry(env, scope)
        self.calls = PendingCalls(self.registry)
        self._attendance: Call[None] | None = None
        self._lock = threading.Lock()

    @cached_property
    def workdir(self) -> str:
        return self.env.inspect().config.workdir

    @property
    def attended(self) -> bool:
        return self._attendance is not None

    def attend(self) -> None:
        with self._lock:
            if self._attendance is None or self._attendance.closed:
                self._attendance = attend(self.env)

    def leave(self) -> None:
        with self._lock:
            if self._attendance:
                self._attendance.cancel()
            self._attendance = None


class Session:
    """With `own`, only the environments made here and those in `given` can be reached."""

    def __init__(
        self,
        reach: Reach,
        *,
        caller: Caller,
        scope: Scope | None = None,
        single_tenant: bool = False,
        own: bool = False,
        given: Sequence[str] = (),
        runner: str | None = None,
    ) -> None:
        self.reach = reach
        self.caller = caller
        self.scope = scope or Scope()
        self.single_tenant = single_tenant
        self.runner = runner
        self.pages = Pages()
        self.books = Cursors()
        self.current: OpenEnvironment | None = None
        self._own = own
        self._given = list(given)
        self._projects: dict[Path, Project] = {}
        self._seats: dict[tuple[str, str], OpenEnvironment] = {}
        self._lock = threading.RLock()

    def project(self, source: str | None) -> Project:
        self._take_given()
        if source is None and self.current:
            return self.current.env.project
        return self._open(source or ".")

    def seat(self, source: str | None, name: str | None) -> OpenEnvironment:
        self._take_given()
        if name:
            project = self.project(source)
            return self._seats.get((project.repository.id, name)) or self.admit(project.get(name))
        if self.current:
            return self.current
        raise InvalidInput(
            "no environment is open" if self.single_tenant else "environment_id is missing",
            hint="Call environment_create, or environment_open with an environment's id.",
        )

    def admit(self, env: Environment) -> OpenEnvironment:
        key = env.project.repository.id, env.id
        with self._lock:
            if key not in self._seats or self._seats[key].env.runner != env.runner:
                self._seats[key] = OpenEnvironment(env, self.scope)
            return self._seats[key]

    def enter(self, seat: OpenEnvironment) -> None:
        """Work in this environment from now on."""
        if self.single_tenant:
            if self.current not in (None, seat):
                self.current.leave()
            self.current = seat
        seat.attend()

    def close(self) -> None:
        for seat in list(self._seats.values()):
            seat.leave()
            seat.calls.close()
            seat.registry.close()
        for project in self._projects.values():
            project.close()

    def _open(self, source: str) -> Project:
        repository = self.reach.open(source)
        with self._lock:
            if repository.root not in self._projects:
                kind = OwnProject if self._own else Project
                self._projects[repository.root] = kind(
                    repository, caller=self.caller, progress=report_progress
                )
            return self._projects[repository.root]

    def _take_given(self) -> None:
        """Done at the first call, so that the handshake needs no worker."""
        with self._lock:
            while self._given:
                project, name = self._open("."), self._given[0]
                if isinstance(project, OwnProject):
                    project.give(name)
                seat = self.admit(project.get(name))
                del self._given[0]
                if self.single_tenant and self.current is None:
                    self.current = seat


@dataclass
class ToolContext:
    """One call of a tool."""

    session: Session
    invocation: Invocation
    explanation: str
    environment_source: str | None
    environment_id: str | None

    @cached_property
    def project(self) -> Project:
        return self.session.project(self.environment_source)

    @cached_property
    def seat(self) -> OpenEnvironment:
        return self.session.seat(self.environment_source, self.environment_id)

    @property
    def env(self) -> Environment:
        return self.seat.env
