import pytest

from hutch.core.config import Config, Network
from tests.support.sites import Site, authority

NAMES = ("api.test", "other.test", "ads.test")


@pytest.fixture
def web():
    with Site() as site:
        yield site


@pytest.fixture
def secure_web(tmp_path, monkeypatch):
    """Its authority is one that the user's machine trusts."""
    (tmp_path / "company.pem").write_bytes(authority().certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    with Site(tls=authority()) as site:
        yield site


@pytest.fixture
def bounded(project):
    """Makes an environment in which each of `NAMES` leads to this machine's loopback."""

    def create(*allow, deny=(), mode="allow", ssh_agent=False, **sections):
        hosts = dict.fromkeys(NAMES, "127.0.0.1")
        network = Network(mode=mode, allow=allow, deny=deny, hosts=hosts, ssh_agent=ssh_agent)
        return project.create(config=Config(network=network, **sections))

    return create
