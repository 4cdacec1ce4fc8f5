"""Requests to one environment: building them, signing them, and retrying them."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from hutch.client.connection.project import ProjectContext
from hutch.client.host.secret_sources import SecretSources, read_sources, write_sources
from hutch.core.environments import Details
from hutch.core.records import Caller, NetworkAttempt, Step
from hutch.errors import Disconnected, SecretsNeeded
from hutch.wire.connection import Call, Connection
from hutch.wire.frames import ReplyFlag
from hutch.wire.messages.base import EnvironmentRequest, Reply, StepRequest
from hutch.wire.messages.environments import Inspect
from hutch.wire.messages.git import ReadAttachment, ReadSteps
from hutch.wire.messages.network import PendingAttempts, SetAccess

T = TypeVar("T")
R = TypeVar("R", bound=EnvironmentRequest[Any])


class Observer(Protocol):
    """One who waits for calls that they do not make themselves, such as a tool's caller."""

    def report_progress(self, line: str) -> None: ...

    def on_cancel(self, callback: Callable[[], object]) -> AbstractContextManager[None]: ...


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """The observer hears what this thread's calls wait for, and can cancel its steps."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class EnvironmentConnection:
    """Cheap to make: environments on one worker share the project's connection to it."""

    def __init__(
        self, project: ProjectContext, id: str, runner: str, caller: Caller | None = None
    ) -> None:
        self.project = project
        self.id = id
        self.runner = runner
        self.own_caller = caller
        """None if steps are recorded under the project's caller."""
        self.takes_notices = False
        """Whether the notices are passed on to an agent after each call."""
        self.may_have_notices = True
        """False if the last reply said that no notice is waiting for the agent."""

    @property
    def caller(self) -> Caller:
        return self.own_caller or self.project.caller

    @property
    def worker(self) -> Connection:
        """The connection to the environment's worker, for calls that must not be retried."""
        return self.project.workers.connection(self.runner)

    @property
    def worker_nowait(self) -> Connection | None:
        """None if building or sending a request may block, or if an observer must hear of it."""
        project = self.project
        has_caller = self.own_caller or project.has_loaded("caller")
        if _observer.get() or not (has_caller and project.has_loaded("id")):
            return None
        return project.workers.connection_nowait(self.runner)

    def request(self, kind: type[R], **fields: Any) -> R:
        """A request about this environment. One that becomes a step gets a call id and a caller."""
        if issubclass(kind, StepRequest):
            fields |= {"call_id": os.urandom(12).hex(), "caller": self.caller}
        if self.takes_notices and "takes_notices" in kind.__struct_fields__:
            fields["takes_notices"] = True
        return kind(project=self.project.id, env=self.id, **fields)

    def call(self, request: EnvironmentRequest[Reply]) -> Reply:
        """Send a request and wait for its reply, with the retries of `exchange`."""
        return self.exchange(request, Call.result)

    def exchange(
        self,
        request: EnvironmentRequest[Reply],
        handle: Callable[[Call[Reply]], T],
        repeatable: Callable[[], bool] = lambda: True,
        *,
        data: bytes | None = None,
        opened: Call[Reply] | None = None,
    ) -> T:
        """Open a call that carries data, and return what `handle` makes of it.

        The call is made once more if the worker lacks the environment's secrets, and once more
        if the connection is lost while `repeatable()` is true. `opened` is the first attempt, if
        the request has been sent already.
        """
        reconnected = supplied = False
        # Other calls are left alone, since they may be what tidies up after a cancellation.
        observer = _observer.get() if isinstance(request, StepRequest) else None
        while True:
            self.may_have_notices = True
            try:
                with (
                    opened or self.worker.open(request, data) as call,
                    observer.on_cancel(call.cancel) if observer else nullcontext(),
                ):
                    call.progress = self._report_progress
                    outcome = handle(call)
                    self.may_have_notices = call.reply_flag != ReplyFlag.NO_NOTICES
                    return outcome
            except SecretsNeeded:
                if supplied:
                    raise
                self._supply_access(self.secret_sources())
                supplied = True
            except Disconnected:
                if reconnected or not repeatable():
                    raise
                reconnected = True
            opened = None

    def inspect(self) -> Details:
        return replace(self.call(self.request(Inspect)), runner=self.runner)

    def project_in_folder(self) -> ProjectContext:
        """The project with the config of this environment's folder, wherever it was opened."""
        return self.project.in_folder(self.inspect().config.config_folder)

    def steps(
        self, first: int = 0, last: int | None = None, *, leaving: bool = False
    ) -> Iterator[Step]:
        request = self.request(ReadSteps, first=first, last=last, is_leaving=leaving)
        with self.worker.open(request) as call:
            yield from call.items(Step)

    def attachment(self, step: int, name: str) -> bytes:
        request = self.request(ReadAttachment, step=step, name=name)
        return self.exchange(request, lambda call: b"".join(call.chunks()))

    def network_log(self) -> list[tuple[int | None, NetworkAttempt]]:
        """Every attempt with its step's number, which is None if no step holds it yet."""
        log: list[tuple[int | None, NetworkAttempt]] = self.exchange(
            self.request(ReadSteps),
            lambda call: [(step.step, each) for step in call.items(Step) for each in step.network],
        )
        return log + [(None, attempt) for attempt in self.call(self.request(PendingAttempts))]

    def secret_sources(self) -> SecretSources:
        """What this machine agreed to give the environment when it was made."""
        return read_sources(self.project.home, self.project.id, self.id, self.runner)

    def save_secret_sources(self, sources: SecretSources | None) -> None:
        """None removes them."""
        write_sources(self.project.home, self.project.id, self.id, sources)

    def supply_mirrors(self) -> None:
        """For an environment whose network was off, and so got none, before it is turned on."""
        if (sources := self.secret_sources()).is_offline:
            online = replace(sources, is_offline=False)
            self._supply_access(online)
            self.save_secret_sources(online)

    def _report_progress(self, line: str) -> None:
        self.project.progress(line)
        if observer := _observer.get():
            observer.report_progress(line)

    def _supply_access(self, sources: SecretSources) -> None:
        from hutch.client.host.access import resolve_access

        project = self.project
        root = project.root if project.has_checkout else project.home
        access = resolve_access(sources, project.home, root, project.progress)
        self.worker.call(self.request(SetAccess, access=access))
