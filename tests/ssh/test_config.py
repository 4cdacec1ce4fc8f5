"""Host names, and the entry in the user's ssh config."""

import os

import pytest

import hutch
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.host_names import host_name, open_host
from hutch.ssh.client_config import install, uninstall
from tests.support.commands import run_command
from tests.support.repos import small_repo

MINE = b"User me\r\nInclude other\r\n# caf\xe9\r\nHost *\r\n  ForwardAgent yes\r\n  ProxyJump gate"


def test_install_leaves_the_rest_as_it_was(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HUTCH_HOME", str(tmp_path / "100% it's"))
    config, real = tmp_path / ".ssh/config", tmp_path / "dotfiles"

    def shown(host):
        return run_command(["ssh", "-F", config, "-G", host], check=False).stdout.splitlines()

    install()
    assert [each.stat().st_mode & 0o777 for each in (config.parent, config)] == [0o700, 0o600]
    uninstall()
    assert os.listdir(config.parent) == []

    real.write_bytes(MINE)
    real.chmod(0o640)
    config.symlink_to(real)
    others = ["example.com", "hutch", "a'b.hutch"]
    before = [*map(shown, others)]
    assert len(install()) == 2 and install() == []
    assert [*map(shown, others)] == before and "user me" in before[0]
    assert {"forwardagent no", "stricthostkeychecking true"} <= set(ours := shown("any.hutch"))
    assert f"userknownhostsfile {tmp_path}/100% it's/ssh/known_hosts" in ours
    assert any(line.startswith("proxycommand") for line in ours)
    uninstall()
    assert (config.readlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        real,
        MINE,
        0o640,
    )


def test_a_host_name_finds_its_repository(project, tmp_path):
    name = f"twin-{os.urandom(4).hex()}"

    def root_of(host):
        with open_host(host, print) as env:
            return env.project.root

    first = project.create(name=name)
    assert (host_name(first), root_of(f"{name}.hutch")) == (f"{name}.hutch", project.root)
    with hutch.open(small_repo(tmp_path / "My App").path) as other:
        assert host_name(other.create(name=name)) == f"{name}.my-app.hutch"
        assert root_of(f"{name}.my-app.hutch") == other.root
    with pytest.raises(InvalidInput, match=rf"{name}\.repo\.hutch \({project.root}\)"):
        root_of(f"{name}.hutch")
    with hutch.open(small_repo(tmp_path / "again/repo").path) as again:
        assert root_of(host_name(again.create(name=name))) == again.root
    with pytest.raises(NotFound, match="no environment has the host name"):
        root_of(f"{name[:-1]}.hutch")
