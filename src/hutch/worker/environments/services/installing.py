"""The services that run while `install` does, as a database does for its migrations."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from hutch.worker.environments.services.group import Services
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.startup import start
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import waiting

_PATIENCE = 5
"""As a multiple of `ready_seconds`."""


@contextmanager
def running_beside(
    services: Services, plan: Plan, names: Collection[str], sandbox: Sandbox
) -> Iterator[None]:
    """Those that mount a part of the `sandbox` end with the block, since it becomes a layer."""
    plan = replace(plan, mount=lambda: sandbox)
    try:
        with waiting.holding(services.starting, lambda: "the services to start"):
            start(services, plan, [name for name in services.due(plan) if name in names])
        yield
        _wait_for_preparations(services, plan)
    finally:
        services.stop(sharing := services.sharing_files())
        with plan.locked():
            for name in sharing:
                services.remove(name, keep=True)


def _wait_for_preparations(services: Services, plan: Plan) -> None:
    """A database that is stopped while it loads its first data never loads the rest."""
    began, names = time.monotonic(), list[str]()

    def is_over(seconds: float) -> bool:
        sharing, waited = services.sharing_files(), time.monotonic() - began
        preparing = (name for name in services.still_preparing() if name in sharing)
        names[:] = (it for it in preparing if waited < _PATIENCE * plan.services[it].ready_seconds)
        time.sleep(seconds * bool(names))
        return not names

    waiting.until(is_over, lambda: f"{', '.join(names)} to finish starting")
