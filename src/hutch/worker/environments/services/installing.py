"""The services that run while `install` does, as a database does for its migrations."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from hutch.worker.environments.services.group import Services
from hutch.worker.environments.services.plan import Plan
from hutch.worker.environments.services.startup import start
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import waiting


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
    finally:
        services.stop(sharing := services.sharing_files())
        with plan.locked():
            for name in sharing:
                services.remove(name, keep=True)
