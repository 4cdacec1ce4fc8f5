"""Loading a project's config: reading it, checking trust, and applying the user's own bounds."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from hutch.client.config.bounds import capped_by
from hutch.client.config.protocols import Checkout
from hutch.client.config.sources import project_source, user_source
from hutch.client.config.trust import Trust
from hutch.core.config import Config
from hutch.errors import NotFound, Refused


def load_config(
    repository: Checkout, home: Path, folder: str, warn: Callable[[str], object] | None = None
) -> Config:
    """What a new environment gets in `folder`. `warn` hears of keys that are not supported."""
    source, user = project_source(repository.root, folder), user_source()
    trust = Trust(repository, home, source)
    trust.require()
    if warn and source.warning:
        warn(source.warning)
    config = capped_by(source.config(user), user.config())
    untrusted = tuple(trust.untrusted_names(config.network))
    limits = replace(config.limits, untrusted=tuple(trust.untrusted_limits()))
    return replace(config, network=replace(config.network, untrusted=untrusted), limits=limits)


def preview_config(root: Path, folder: str = "") -> Config:
    """What a new environment would get once it is trusted. For display only."""
    user = user_source()
    return capped_by(project_source(root, folder).config(user), user.config())


def capped(config: Config) -> Config:
    """Any config, restricted by the bounds in the user's own config."""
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
