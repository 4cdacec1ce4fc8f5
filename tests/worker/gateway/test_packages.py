"""Package managers work with no settings, through the mirrors that this machine uses."""

import pytest

from hutch.client.host.settings import read_host_settings

pytestmark = pytest.mark.slow

PIP = "python3 -m pip install -q --no-deps --no-cache-dir --target /tmp/six six && ls /tmp/six"


def test_pip_and_npm_on_the_host_image(env):
    assert "six.py" in (result := env.run(PIP)).stdout, result.stderr
    assert result.step.network and all(each.allowed for each in result.step.network)
    npm = "npm install --silent --no-audit is-number && ls node_modules"
    assert (result := env.run(npm)).stdout == "is-number\n", result.stderr


def test_apt_and_pip_in_an_image(project, debian_tar):
    env = project.create(image=f"rootfs:{debian_tar}")
    result = env.run("apt-get -q update && apt-get -qy install hello && hello")
    assert result.stdout.endswith("Hello, world!\n"), result.stderr
    result = env.run(f"python3 -m venv /tmp/venv && . /tmp/venv/bin/activate && {PIP}")
    assert "six.py" in result.stdout, result.stderr


def test_the_users_own_settings_carry_over_without_their_logins(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = http://me:word@localhost:3141/simple\n"
    )
    (tmp_path / "npmrc").write_text(
        "registry=https://npm.corp.test/\n@lab:registry=https://lab.test:8443/\n"
        "//npm.corp.test/:_authToken=word\n"
    )
    for name in ("PIP_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))

    found = read_host_settings(tmp_path, is_local=True).host_settings
    assert {("localhost", 3141), ("npm.corp.test", 443), ("lab.test", 8443)} <= set(found.mirrors)
    assert found.variables["PIP_INDEX_URL"] == "http://host.hutch.internal:3141/simple"
    assert found.npm_settings == {
        "registry": "https://npm.corp.test/",
        "@lab:registry": "https://lab.test:8443/",
    }
    assert "word" not in next((tmp_path / "mirrors").iterdir()).read_text()
    assert (
        "PIP_INDEX_URL" not in read_host_settings(tmp_path, is_local=False).host_settings.variables
    )
