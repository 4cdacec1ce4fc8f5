"""What one connection has opened, and what it may reach."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hutch.core.records import Caller
from hutch.core.scratch import resume_hint
from hutch.errors import Error, InvalidInput, NotFound, Paused
from hutch.functions.invocation import Invocation
from hutch.functions.objects import StartConversation
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.integrations.agents.allowed_repositories import AllowedRepositories
from hutch.sdk.activity import mark_agent_connected, set_takes_notices
from hutch.sdk.commands import Cancellable
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project, context_of, project_of
from hutch.tools.isolation import IsolatedProject
from hutch.tools.pages import Cursors, Pager
from hutch.tools.pending_calls import PendingCalls

current_invocation: ContextVar[Invocation] = ContextVar("invocation")
"""Calls share a project, so its progress goes to the call that the thread is serving."""


class OpenEnvironment:
    """An environment as one connection holds it.

    While it is connected, the worker counts the connection as an agent that works there. When the
    last agent disconnects, the environment's status becomes `finished`.
    """

    def __init__(self, env: Environment, registry: Registry) -> None:
        self.env = env
        self.registry = registry
        self.calls = PendingCalls(registry)
        self.message_given = -math.inf
        """When a result last carried a message from the user, by `time.monotonic`."""
        self.was_connected = False
        self._connection: Cancellable | None = None
        self._running_calls = 0
        self._last_used = time.monotonic()
        self._lock = threading.RLock()

    @cached_property
    def workdir(self) -> str:
        return self.env.inspect().config.workdir

    @cached_property
    def start_folder(self) -> str:
        return self.env.inspect().config.start_folder

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def is_deleted(self) -> bool:
        try:
            self.env.inspect()
        except Error as error:
            return isinstance(error, NotFound)
        return False

    def connect(self) -> None:
        with self._lock:
            if self._connection is None or self._connection.closed:
                self._connection = mark_agent_connected(self.env)
                self.was_connected = True
                set_takes_notices(self.env, not self.env.caller.is_person)
            self._last_used = time.monotonic()

    def disconnect(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.cancel()
                set_takes_notices(self.env, False)
            self._connection = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Connect, and do not count as idle until the block ends."""
        with self._lock:
            self.connect()
            self._running_calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._running_calls -= 1
                self._last_used = time.monotonic()

    def disconnect_if_idle(self, seconds: float) -> None:
        with self._lock:
            if not self._running_calls and time.monotonic() - self._last_used >= seconds:
                self.disconnect()

    def close(self) -> None:
        self.disconnect()
        self.calls.close()
        self.registry.close()


class Session:
    """With `own`, only the environments made here and those in `given` can be reached."""

    def __init__(
        self,
        repositories: AllowedRepositories,
        *,
        caller: Caller,
        scope: Scope | None = None,
        single_tenant: bool = False,
        own: bool = False,
        given: Sequence[str] = (),
        runner: str | None = None,
        start_conversation: StartConversation | None = None,
    ) -> None:
        self.repositories = repositories
        self.caller = caller
        self.scope = scope or Scope()
        self.single_tenant = single_tenant
        self.runner = runner
        self.pager = Pager()
        self.cursors = Cursors()
        self.current: OpenEnvironment | None = None
        self._own = own
        self._given = list(given)
        self._start_conversation = start_conversation
        self._projects: dict[Path, Project] = {}
        self._environments: dict[tuple[str, str], OpenEnvironment] = {}
        self._lock = threading.RLock()

    def project(self, source: str | None) -> Project:
        self._open_given()
        if source is None and self.current:
            return project_of(self._still_allowed(self.current).env)
        return self._open_project(source or ".")

    def folder(self, source: str | None) -> str:
        """The folder whose config a new environment gets."""
        if source is None and self.current:
            with suppress(NotFound):
                return self.current.env.inspect().config_folder
            return context_of(self.project(None)).folder
        return self.repositories.open(source or ".").prefix

    def environment(self, source: str | None, name: str | None) -> OpenEnvironment:
        """The environment that a call names, or else the current one."""
        self._open_given()
        if name:
            project = self.project(source)
            return self._environments.get((project.id, name)) or self.open(project.get(name))
        if self.current:
            return self._still_allowed(self.current)
        raise InvalidInput(
            "no environment is open" if self.single_tenant else "environment_id is missing",
            hint="Call environment_create, or environment_open with an environment's id.",
        )

    def open(self, env: Environment) -> OpenEnvironment:
        key = env.project.id, env.id
        with self._lock:
            if key not in self._environments or self._environments[key].env.runner != env.runner:
                registry = Registry(env, self.scope, start_conversation=self._start_conversation)
                self._environments[key] = OpenEnvironment(env, registry)
            return self._environments[key]

    def switch_to(self, opened: OpenEnvironment) -> None:
        """Work in this environment from now on."""
        if self.single_tenant:
            if self.current not in (None, opened):
                self.current.disconnect()
            self.current = opened
        opened.connect()

    def refuse_if_paused(self) -> None:
        """Call it before making an environment, in which a paused agent could carry on."""
        if self.caller.is_person:
            return
        for project in list(self._projects.values()):
            # Clients may share a session that is not confined, and some have left long ago.
            is_one_agent = self._own or self.single_tenant
            names = {
                name
                for (project_id, name), opened in list(self._environments.items())
                if project_id == project.id
                and (opened.was_connected if is_one_agent else opened.is_connected)
            }
            if isinstance(project, IsolatedProject):
                names |= project.allowed
            for each in project.list() if names else ():
                if each.id in names and each.status == "paused":
                    raise Paused(
                        f"the user has paused {each.id}, so no new environment was made",
                        hint=resume_hint(project.id, each.id),
                    )

    def disconnect_idle(self, seconds: float) -> None:
        """Nothing is forgotten: the next call in an environment connects to it again."""
        for opened in list(self._environments.values()):
            opened.disconnect_if_idle(seconds)

    def close(self) -> None:
        for opened in list(self._environments.values()):
            opened.close()
        for project in self._projects.values():
            project.close()

    def _still_allowed(self, opened: OpenEnvironment) -> OpenEnvironment:
        for root, project in list(self._projects.items()):
            if project is opened.env.project:
                self.repositories.require(root)
        return opened

    def _open_project(self, source: str) -> Project:
        repository = self.repositories.open(source)
        with self._lock:
            if repository.root not in self._projects:
                kind = IsolatedProject if self._own else Project
                project = kind(repository, caller=self.caller, progress=_report_progress)
                if isinstance(project, IsolatedProject):
                    project.before_new = self.refuse_if_paused
                self._projects[repository.root] = project
            return self._projects[repository.root]

    def _open_given(self) -> None:
        """Done at the first call, so that the handshake needs no worker."""
        with self._lock:
            while self._given:
                project, name = self._open_project("."), self._given[0]
                if isinstance(project, IsolatedProject):
                    project.allow(name)
                opened = self.open(project.get(name))
                del self._given[0]
                if self.single_tenant and self.current is None:
                    self.current = opened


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
    def opened(self) -> OpenEnvironment:
        return self.session.environment(self.environment_source, self.environment_id)

    @property
    def env(self) -> Environment:
        return self.opened.env


def _report_progress(line: str) -> None:
    if invocation := current_invocation.get(None):
        invocation.report_progress(line)
