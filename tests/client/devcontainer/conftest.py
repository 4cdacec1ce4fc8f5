import pytest

import hutch
from tests.client.images.conftest import busybox, layout, no_engine, unique  # noqa: F401


@pytest.fixture
def said():
    return []


@pytest.fixture
def project(repo, said):
    with hutch.open(repo.path, progress=said.append) as opened:
        yield opened


@pytest.fixture
def image(busybox_tar):
    return f"rootfs:{busybox_tar}"
