import textwrap

import pytest

from hutch.client.config.sources import project_source
from tests.support.record_fixtures import remote  # noqa: F401


@pytest.fixture
def load(repo):
    """Commits a compose file, a config that names it and any other files. Gives the `Source`."""

    def load(compose, config='compose = "compose.yaml"', files=None):
        files = {"compose.yaml": compose, ".hutch/config.toml": config, **(files or {})}
        for name, text in files.items():
            repo.write(name, textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else text)
        repo.git("add", "--all")
        return project_source(repo.path)

    return load
