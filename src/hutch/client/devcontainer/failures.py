"""What to tell a user whose dev container cannot be fetched."""

from collections.abc import Iterator
from contextlib import contextmanager

from hutch.core.config import Config
from hutch.core.image_names import HOST
from hutch.errors import ConfigError, Disconnected, Error


@contextmanager
def naming_the_file(config: Config) -> Iterator[None]:
    """The user may not know that the project has a dev container, or that they can do without."""
    try:
        yield
    except (ConfigError, Disconnected):
        raise
    except Error as error:
        if config.devcontainer and config.image != HOST:
            choice = (
                f"The environment is described by {config.devcontainer}. To use this machine's "
                "tools instead, run `hutch create --image host`."
            )
            error.hint = "\n".join(filter(None, (error.hint, choice)))
        raise
