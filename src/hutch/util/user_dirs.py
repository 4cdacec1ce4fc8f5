"""Where Hutch keeps things on the user's machine."""

import os
from pathlib import Path


def state_folder() -> Path:
    if chosen := os.environ.get("HUTCH_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("hutch")


def project_link(home: Path, project: str) -> Path:
    """A symbolic link to the checkout in which a project was last used."""
    return home / "link/projects" / project


def config_folder() -> Path:
    import platformdirs

    return platformdirs.user_config_path("hutch")
