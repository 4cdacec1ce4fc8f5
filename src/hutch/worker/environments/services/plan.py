"""The services that are to run, and the environment that they are started in."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from hutch.core.config import Config, Service, Volume
from hutch.core.paths import is_within
from hutch.core.services import with_dependencies
from hutch.worker.environments.journal import Metadata, Recipe
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Plan:
    metadata: Metadata
    recipe: Recipe
    data: Callable[[], Mapping[str, Stack]]
    """What the services had at the last step."""
    room: Callable[[], int | None]
    mount: Callable[[], Sandbox] | None = None
    """The environment's own file system, for the services that share a part of it."""
    locked: Callable[[], AbstractContextManager[object]] = nullcontext
    """Held around each launch and removal. The three above are called inside it."""
    commit: str = ""

    @property
    def services(self) -> dict[str, Service]:
        return self.recipe.services

    def source_of(self, volume: Volume) -> str | None:
        return source_of(self.metadata.config, volume)

    def shares_files(self, name: str) -> bool:
        """Whether it, or one that it depends on, has a part of the environment's files."""
        needed = (self.services[each] for each in with_dependencies(self.services, [name]))
        return any(self.source_of(volume) for each in needed for volume in each.volumes)

    def must_complete(self, name: str) -> bool:
        """Whether it is ready only once it has exited."""
        is_awaited = any(it.depends_on.get(name) == "completed" for it in self.services.values())
        return is_awaited or self.services[name].wait_for_exit

    def runs_once(self, name: str) -> bool:
        """Whether its work is done when it exits with status 0."""
        service = self.services[name]
        may_end = not service.wait_for_ports and service.restart != "always"
        return may_end or self.must_complete(name)


def source_of(config: Config, volume: Volume) -> str | None:
    """Where the environment has a volume. One that both name is kept in the environment's files."""
    if volume.source is not None:
        return f"{config.workdir}/{volume.source}"
    return next((it.to for it in config.volumes if it.name and it.name == volume.name), None)


def before_install(recipe: Recipe, images: ImageStore) -> set[str]:
    """All but the services that work in the workspace, and those that depend on them.

    Those run the project's code, which may need what `install` makes.
    """
    services = recipe.services

    def works_in_workspace(name: str) -> bool:
        service = services[name]
        folder = service.workdir or images.get(recipe.service_images[name]).workdir
        # A stock image may work in its data folder, as that of Redis does.
        is_own = service.workdir or service.image.startswith("dockerfile:")
        mounted = (it.to for it in service.volumes if it.source == "." or (it.source and is_own))
        return any(is_within(folder, path) for path in mounted)

    late = set(filter(works_in_workspace, services))
    return {name for name in services if not late & with_dependencies(services, [name])}
