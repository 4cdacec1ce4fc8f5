"""Telling the user, once, that their project's compose file could be used."""

import posixpath
from pathlib import Path

from hutch.client.config.compose.key import default_file
from hutch.client.config.sources import own_file, project_source
from hutch.client.git.env_files import mentioned
from hutch.client.git.repository import Repository
from hutch.core.config import Config


def unused_compose_file(
    repository: Repository, home: Path, config: Config
) -> tuple[str, str] | None:
    """The file's path from the top, and what to say. None if the config has chosen its services."""
    folder = config.config_folder
    if config.services or not (name := default_file(repository.root / folder)):
        return None
    path = posixpath.join(folder, name)
    if path in mentioned(repository, home):
        return None
    if "compose" in project_source(repository.root, folder).settings:
        return None
    return path, f'To run the services of {path}, put compose = "{name}" in {own_file(folder)}.'
