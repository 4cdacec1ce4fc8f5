"""The fixtures that every test can ask for."""

import gc
import os
from functools import partial

import pytest

import hutch
from hutch.util.garbage import collect_less_often
from hutch.util.signals import reset_signals
from tests.support import images, servers, users
from tests.support.commands import run_hutch
from tests.support.homes import scratch_home
from tests.support.repos import small_repo
from tests.support.scripted_model import ScriptedModel

SET_UP_ONCE = ("docker", "ordinary_user", "debian_tar", "internet", "damaged_home")
"""Fixtures that are slow to set up. The tests of each run in one process, and start early."""


@pytest.fixture(scope="session", autouse=True)
def shared_home():
    """Keeps every test away from the state, settings and engines of whoever runs it."""
    with scratch_home() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith(("DOCKER_", "GIT_", "HUTCH_", "OTEL_"))
        ]:
            if not name.startswith(("GIT_SSL_", "HUTCH_TEST_")):
                patch.delenv(name)
        patch.setenv("HUTCH_HOME", str(folder))
        patch.setenv("XDG_CONFIG_HOME", str(folder.with_name("config")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for name in ("DOCKER_HOST", "CONTAINER_HOST"):
            patch.setenv(name, f"unix://{folder.with_name('none.sock')}")
        patch.setenv("DOCKER_CONFIG", str(folder.with_name("docker")))
        patch.setenv("HUTCH_SYNC", "0")  # Many workers, each syncing the whole disk, slow all.
        patch.setenv("HUTCH_FORK_SERVER", "0")  # Few tests make enough calls to gain from one.
        patch.setenv("KUBECONFIG", os.devnull)
        yield folder


@pytest.fixture
def home(request, shared_home, tmp_path_factory, monkeypatch):
    """HUTCH_HOME. Its worker is shared by this process's tests, unless one asks for `own_home`."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    if "own_home" not in request.fixturenames:
        yield shared_home
        return
    with scratch_home() as folder:
        monkeypatch.setenv("HUTCH_HOME", str(folder))
        yield folder


@pytest.fixture
def own_home(home):
    """A fresh HUTCH_HOME, whose worker the test may stop or kill. `project` and `cli` use it."""
    return home


@pytest.fixture
def repo(home, tmp_path):
    """README.md, src/app.py and .gitignore, committed on `main`."""
    return small_repo(tmp_path / "repo")


@pytest.fixture
def project(repo):
    with hutch.open(repo.path) as opened:
        yield opened


@pytest.fixture
def env(project):
    return project.create("A test")


@pytest.fixture
def cli(repo):
    """`cli("list", "--json").json()` runs the real command in `repo`. See `run_hutch`."""
    return partial(run_hutch, cwd=repo.path)


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="session")
def busybox_tar():
    return images.busybox_tar()


@pytest.fixture(scope="session")
def debian_tar():
    return images.debian_tar()


@pytest.fixture(scope="session")
def postgres_tar():
    return images.postgres_tar()


@pytest.fixture(scope="session")
def ordinary_user():
    """Someone who is not root, with Hutch installed from a wheel. See `users.User`."""
    with users.ordinary_user() as user:
        yield user


@pytest.fixture(scope="session")
def registry():
    """`127.0.0.1:PORT` of an image registry that speaks plain HTTP."""
    with servers.registry() as address:
        yield address


@pytest.fixture(scope="session")
def postgres():
    """The superuser's URL of a PostgreSQL server on loopback, which asks for passwords."""
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def docker():
    """A Docker daemon with no images and no way out. See `servers.Engine`."""
    with servers.docker() as engine:
        yield engine


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        shared = [name for name in SET_UP_ONCE if name in item.fixturenames]
        if shared and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"with-{shared[0]}"))
        if "docker" in item.fixturenames:
            item.add_marker("root")
        if {"debian_tar", "docker", "ordinary_user", "postgres", "registry"} & {*item.fixturenames}:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # The modules and the tests stay to the end, so no collection need look at them.


def pytest_configure(config):
    collect_less_often()
    reset_signals()  # A script's `&` ignores SIGINT, which many tests send.
    config.addinivalue_line("markers", "root: needs a server or a cgroup that only root can make")
