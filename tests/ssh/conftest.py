import tempfile
from pathlib import Path

import pytest

from hutch.sdk.host_names import full_host_name
from tests.support.openssh import OpenSsh


@pytest.fixture
def sockets():
    """A folder whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def connect(repo, project, busybox_tar, sockets):
    """An environment of the busybox image with more config, and ssh for it."""

    def connect(more=""):
        repo.configure(f'image = "rootfs:{busybox_tar}"\n{more}')
        env = project.create("A test")
        return env, OpenSsh(sockets, full_host_name(env))

    return connect
