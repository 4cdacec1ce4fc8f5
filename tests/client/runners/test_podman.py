"""Podman as an ordinary user. As root it takes the same way through Hutch as Docker."""

import pytest

from hutch.errors import Unavailable
from tests.client.runners.conformance import Conformance
from tests.support import runners

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.xdist_group("podman")]


@pytest.fixture(scope="module")
def place():
    with runners.podman() as place:
        yield place


class TestRootlessPodman(Conformance):
    optional_needs = frozenset({"cgroups"})

    def test_the_engine_does_not_limit_the_processes_of_all_environments(self, place):
        (name,) = place.server.run("ps", "--quiet", "--filter=name=hutch-").split()
        assert int(place.server.run("inspect", "--format={{.HostConfig.PidsLimit}}", name)) <= 0

    def test_memory_limit(self, place, project, configure):
        """Only systemd gives an ordinary user a cgroup."""
        configure('limits.memory = "64M"')

        with pytest.raises(Unavailable, match="cannot be enforced"):
            project.create().run("true")
        assert "run Podman as root" in place.cli("runner", "check", "podman").stderr
