"""A proxy that does not answer is named, without its login."""

import socket
import ssl

import pytest

from hutch.client.host.proxies import user_proxies
from hutch.util.http_connect import Proxy


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
def test_a_tunnel_names_the_proxy(scheme, closed, monkeypatch):
    monkeypatch.setenv("https_proxy", f"{scheme}://me:hunter2@{closed}")
    proxies, logins = user_proxies()
    proxy = Proxy(proxies["https"], logins["https"], ssl.create_default_context)
    with pytest.raises(ConnectionError) as failed:
        proxy.tunnel("mock.test", 443, [])
    expected = f"the proxy {scheme}://{closed} cannot be reached: Connection refused"
    assert str(failed.value) == expected


def test_a_pull_names_the_proxy(closed, cli, project, monkeypatch):
    for name in ("https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://me:hunter2@{closed}")
    said = cli("image", "pull", "mock.test/app:1", check=False).stderr
    assert f"{closed} cannot be reached" in said and "hunter2" not in said
