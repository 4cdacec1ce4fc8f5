import os

import pytest

from tests.client.runners.conformance import Conformance, Upgrade
from tests.support import runners

pytestmark = pytest.mark.xdist_group("local")


@pytest.fixture(scope="module")
def place():
    with runners.local() as place:
        yield place


class TestLocal(Upgrade, Conformance):
    optional_needs = frozenset({"cgroups"} if os.getuid() else ())

    @pytest.mark.root  # Only systemd gives an ordinary user a cgroup.
    def test_memory_limit(self, project, configure):
        super().test_memory_limit(project, configure)
