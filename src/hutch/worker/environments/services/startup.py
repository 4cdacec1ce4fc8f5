"""Starting several services: each as soon as those that it depends on allow, and all at once."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from hutch.core.services import start_order
from hutch.errors import ConfigError, InvalidInput, NotFound, Refused, SetupFailed
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.environments.services.group import Services
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.readiness import Readiness
from hutch.worker.system import waiting

_SHOWN_LOG, _NOTED_LOG = 4000, 600
_TRIES = 5
"""How often a service with `restart` is started, once no other is starting."""
_HINT = "Check its image, command, variables and ports."


@dataclass
class _Attempt:
    deadline: float
    container: ServiceContainer | None = None
    readiness: Readiness | None = None
    tries: int = 0
    due: float = 0


def start(
    services: Services, plan: Plan, names: Collection[str], optional: Collection[str] = ()
) -> list[str]:
    """Start these, and wait until all are ready. Others that they depend on must be running.

    The failure of an `optional` one is not raised. Returns a note on each such failure.
    """
    return _Startup(services, plan, names, optional).run()


class _Startup:
    def __init__(
        self, services: Services, plan: Plan, names: Collection[str], optional: Collection[str]
    ) -> None:
        self._services, self._plan, self._optional = services, plan, optional
        self._waiting = [name for name in start_order(plan.services) if name in names]
        self._starting: dict[str, _Attempt] = {}
        self._failed = services.down() - {*names}
        self._notes: list[str] = []
        self._generation = services.generation
        self._began = time.monotonic()

    def run(self) -> list[str]:
        def reason() -> str:
            names = ", ".join(self._starting)
            return f"the service{'s' * (len(self._starting) > 1)} {names} to be ready"

        try:
            waiting.until(self._advance_for, reason, after=waiting.LONG_MOMENT)
        except BaseException:
            # What was only half started must not pass for ready, or be kept.
            with self._plan.locked():
                for name in self._starting if self._is_current() else ():
                    self._services.remove(name, keep=False)
            raise
        return self._notes

    def _is_current(self) -> bool:
        """False once the services have been removed, as by a rewind."""
        return self._generation == self._services.generation

    def _advance_for(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._is_current():
            for name, attempt in list(self._starting.items()):
                self._advance(name, attempt)
            for name in list(self._waiting):
                self._begin_if_allowed(name)
            if not self._starting:
                break
            if (now := time.monotonic()) > deadline:
                return False
            time.sleep(min(0.005 + (now - self._began) / 50, 0.1))
        return True

    def _begin_if_allowed(self, name: str) -> None:
        service = self._plan.services[name]
        if failed := sorted(self._failed & service.depends_on.keys()):
            self._waiting.remove(name)
            self._fail(name, f"was not started, since it depends on {failed[0]}", None)
        elif all(self._has_reached(*each) for each in service.depends_on.items()):
            self._waiting.remove(name)
            self._starting[name] = attempt = _Attempt(time.monotonic() + service.ready_seconds)
            self._launch(name, attempt)

    def _has_reached(self, name: str, condition: str) -> bool:
        if attempt := self._starting.get(name):
            # One with no health check cannot be awaited in any other way, so it is awaited anyway.
            return condition == "started" and bool(
                attempt.container and attempt.container.run_check
            )
        return name not in self._waiting

    def _launch(self, name: str, attempt: _Attempt) -> None:
        plan = self._plan
        attempt.tries += 1
        try:
            with plan.locked():
                if not self._is_current():
                    return
                attempt.container = self._services.launch(plan, name)
        except (ConfigError, InvalidInput, NotFound, Refused) as error:
            if name not in self._optional:
                message = f"the service {name} cannot start: {error.message}"
                raise type(error)(message, hint=error.hint) from None
            self._fail(name, f"cannot start: {error.message}", None)
            return
        attempt.readiness = Readiness(attempt.container, must_complete=plan.must_complete(name))

    def _advance(self, name: str, attempt: _Attempt) -> None:
        container, readiness, now = attempt.container, attempt.readiness, time.monotonic()
        if not (container and readiness):
            return
        if attempt.due:
            if now >= attempt.due:
                attempt.due = 0
                self._launch(name, attempt)
        elif container.job.exited.is_set():
            container.ended.wait()
            self._after_exit(name, attempt, container)
        elif readiness.is_ready():
            del self._starting[name]
            container.may_restart = True
            if readiness.has_given_up and not container.run_check:
                container.is_preparing = readiness.is_preparing
        elif now > attempt.deadline:
            self._fail(name, readiness.lack(), container)

    def _after_exit(self, name: str, attempt: _Attempt, container: ServiceContainer) -> None:
        now = time.monotonic()
        # It may be failing for want of another, which its `depends_on` does not name.
        is_alone = all(other.tries > 1 for other in self._starting.values())
        has_tries = attempt.tries < _TRIES or not is_alone
        if container.has_completed:
            del self._starting[name]
        elif container.wants_restart and has_tries and now < attempt.deadline:
            attempt.due = now + min(0.05 * 2**attempt.tries, 2)
        else:
            self._fail(name, container.end, container)

    def _fail(self, name: str, cause: str, container: ServiceContainer | None) -> None:
        is_optional = name in self._optional
        log = container.log(_NOTED_LOG if is_optional else _SHOWN_LOG) if container else b""
        shown = log.decode(errors="replace").rstrip()
        text = f"service {name} {cause}." + (f" Its log:\n{shown}" if shown else "")
        if not is_optional:
            raise SetupFailed(f"the {text}", hint=_HINT)
        self._starting.pop(name, None)
        self._failed.add(name)
        self._notes.append(f"The {text}")
        with self._plan.locked():
            if self._is_current():
                self._services.mark_failed(self._plan, name, f"The {text}")
