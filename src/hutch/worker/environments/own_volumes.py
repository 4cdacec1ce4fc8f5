"""The `volumes` of the environment itself.

All of its files already go along with each step, so they need no mount: each is a part of its file
system, which the services that name the same volume then mount.
"""

from contextlib import suppress

from hutch.core.config import Config
from hutch.core.paths import is_within
from hutch.errors import ConfigError, Error, NotFound
from hutch.worker.layers.root import Root, explained


def check_volumes(config: Config) -> None:
    """Refuse what only a mount could do."""
    for volume in config.volumes:
        if volume.read_only:
            raise ConfigError(
                f"the environment's own volume at {volume.to} cannot be `read_only`",
                hint="Only a service's can. `files.read_only` protects files of the workspace.",
            )
        if name := next((it for it in config.secrets if f"${{{it}}}" in (volume.text or "")), None):
            raise ConfigError(
                f"the secret {name} cannot go into the environment's own volume at {volume.to}",
                hint=f"That file would be stored with each step. Commands can read ${name}.",
            )


def add_volumes(root: Root, config: Config) -> None:
    """What is made belongs to the root's owner. In the workspace, the branch decides what is."""
    first_places: dict[str, str] = {}
    for volume in sorted(config.volumes, key=lambda each: each.to.count("/")):
        if is_within(volume.to, config.workdir):
            continue
        try:
            with explained(volume.to):
                if volume.text is not None:
                    contents = volume.text.encode(errors="surrogateescape")
                    root.write(volume.to, [contents], 0o444 if volume.mode is None else volume.mode)
                elif volume.source is not None:
                    root.symlink(volume.to, f"{config.workdir}/{volume.source}")
                elif volume.name in first_places:
                    root.symlink(volume.to, first_places[volume.name])
                else:
                    if volume.tmpfs or not volume.copy:
                        with suppress(NotFound):
                            root.remove(volume.to)
                    root.make_folders(volume.to)
                    first_places |= {volume.name: volume.to} if volume.name else {}
        except Error as error:
            raise ConfigError(
                f"there can be no volume at {volume.to}: {error.message}",
                hint="Choose another `to`. On the host image, /usr and /opt are read-only.",
            ) from None


def kept_paths(config: Config) -> list[str]:
    """What a rebuild takes over, besides the workspace."""
    kept = (each for each in config.volumes if each.text is None and each.source is None)
    return [*(each.to for each in kept if not each.tmpfs), *config.container.folders]
