"""Projects without a repository, whose environments come from an image alone."""

import posixpath
import threading
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from hutch.client.config import capped
from hutch.client.config.overrides import overridden
from hutch.client.config.sources import user_source
from hutch.client.connection.project import ProjectContext
from hutch.client.connection.scratch import HoldingWorkers
from hutch.client.git.scratch_repository import Remover, open_repository
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config
from hutch.core.scratch import needs_owner, scratch_id
from hutch.core.streams import Progress
from hutch.errors import Error
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.scratch import ImageWorkdir

_unclosed: set[Project] = set()
"""Keeps a project that the program has dropped until the process ends, as its workers do."""


def scratch(
    config: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    progress: Progress | None = None,
) -> Project:
    """A project with no repository. Its environments go when it is closed or the process dies.

    `config` has the keys of `config.toml`, and is held to the bounds in the user's own config.
    With a `name`, the environments stay until they are deleted, and any process can open it again.
    """
    return _ScratchProject(scratch_id(name), {} if config is None else config, progress)


class _ScratchContext(ProjectContext):
    settings: Config

    def config(self, *, warns: bool = True) -> Config:
        return capped(self.settings)


class _ScratchProject(Project):
    def __init__(self, id: str, values: Mapping[str, Any], progress: Progress | None) -> None:
        home, users = state_folder(), user_source().config()
        # The user's secrets, mounts and set-up are meant for their repositories.
        settings = Config(image=users.image, runner=users.runner, model=users.model)
        self._settings = overridden(settings, values)
        self._has_workdir = values.get("workdir") is not None
        self._closing = threading.Lock()
        self._remover = None
        try:
            self._remover = Remover(home, id) if needs_owner(id) else None
            repository = open_repository(home, id)
        except BaseException as error:
            if self._remover:
                self._remover.remove()
            if isinstance(error, OSError):
                raise Error(f"cannot write to {home}: {error.strerror}") from None
            raise
        context = self._context = _ScratchContext(repository, progress=progress, home=home)
        context.id, context.settings = id, self._settings
        if self._remover:
            context.workers = HoldingWorkers(home, id, lambda line: context.progress(line))
            _unclosed.add(self)

    @property
    def has_checkout(self) -> bool:
        return False

    def close(self) -> None:
        with self._closing:
            super().close()
            if remover := self._remover:
                self._remover = None
                remover.remove()
            _unclosed.discard(self)

    def _create(
        self, title: str, given: Config | Mapping[str, Any] | None, **options: Any
    ) -> Environment:
        context, values = self._context, {} if given is None else given
        if isinstance(values, Config):
            config, has_workdir = values, values.workdir != Config().workdir
        else:
            config = overridden(self._settings, values)
            has_workdir = self._has_workdir or values.get("workdir") is not None
        runner = context.workers.place(options["runner"] or config.runner)
        image = options["image_id"] or provide_image(
            context, runner, options["image"] or config.image
        )
        if not has_workdir:
            workdir = context.workers.connection(runner).call(ImageWorkdir(image=image))
            # The whole file system cannot be the workspace.
            if workdir := posixpath.normpath(f"/{workdir}").strip("/"):
                config = replace(
                    config, workdir=overridden(config, {"workdir": f"/{workdir}"}).workdir
                )
        if config.network.ssh_agent:
            context.workers.link.start()
        options |= {"runner": runner, "image_id": image}
        return super()._create(title, capped(config), **options)
