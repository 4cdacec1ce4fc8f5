import os

import pytest

from tests.support.oci_layouts import Layout


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


@pytest.fixture
def busybox(busybox_tar):
    return busybox_tar.read_bytes()


@pytest.fixture
def unique():
    """A word that no other test has, since tests share a worker and a registry."""
    return f"x{os.urandom(6).hex()}"


@pytest.fixture(autouse=True)
def no_engine(tmp_path, monkeypatch):
    """Neither the machine's own Docker or Podman nor its logins are used."""
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    (tmp_path / "docker").mkdir()


@pytest.fixture
def local_docker(docker, no_engine, monkeypatch):
    for name, value in docker.variables.items():
        monkeypatch.setenv(name, value)
    return docker
