"""Fixtures for the tests of records and of sharing."""

import pytest

from hutch.core.config import Config, Network
from hutch.core.records import Caller
from tests.support.repos import Repo
from tests.support.sites import Site


@pytest.fixture
def agent(env):
    """`env`, with its steps recorded as an agent's."""
    return env.acting_as(Caller("agent", "test-agent"))


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def online(project, site):
    """An environment that may reach `site` as api.test, and nothing else."""
    hosts = {"api.test": "127.0.0.1", "other.test": "127.0.0.1"}
    network = Network(mode="allow", allow=(f"api.test:{site.port}",), hosts=hosts)
    return project.create("Online", config=Config(network=network))


@pytest.fixture
def remote(repo, tmp_path):
    """A bare repository that is `repo`'s origin, and has its `main`."""
    bare = Repo(tmp_path / "remote.git", "--bare")
    repo.git("remote", "add", "origin", bare.path)
    repo.git("push", "--quiet", "origin", "main")
    return bare
