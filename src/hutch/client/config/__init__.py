"""The project's settings: read from the user's checkout, trusted and capped."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.client.config.bounds import capped_by
from hutch.client.config.sources import project_source, user_source
from hutch.client.config.trust import Trust
from hutch.core.config import Config
from hutch.errors import NotFound, Refused

if TYPE_CHECKING:
    from hutch.client.git.repository import Repository


def load_config(
    repository: "Repository", home: Path, warn: Callable[[str], object] | None = None
) -> Config:
    """What a new environment gets. `warn` is told of keys that are not supported."""
    source, user = project_source(repository.root), user_source()
    Trust(repository, home, source).require()
    if warn and source.warning:
        warn(source.warning)
    return capped_by(source.config(user), user.config())


def preview_config(root: Path) -> Config:
    """What a new environment would get once it is trusted. Only for showing."""
    user = user_source()
    return capped_by(project_source(root).config(user), user.config())


def capped(config: Config) -> Config:
    """A config from anywhere, held to the user's own bounds."""
    return capped_by(config, user_source().config())


def check_mounts(config: Config, runner: str) -> None:
    for mount in config.mounts:
        if runner != "local":
            raise Refused(
                f"the mount of {mount.source} cannot work on the runner {runner}",
                hint="A mount needs the `local` runner. `hutch cp` copies files to any.",
            )
        if not os.path.exists(mount.source):
            raise NotFound(
                f"there is no {mount.source} to mount at {mount.to}",
                hint="Make it, or take it out of `mounts`.",
            )
