"""What Harbor expects of an environment. It ships no suite for that."""

import asyncio

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from hutch.adapters import harbor
from tests.support.images import busybox_tar

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def make(tmp_path):
    (tmp_path / "environment").mkdir()

    def make(task=None, **options):
        config = EnvironmentConfig(docker_image=f"rootfs:{busybox_tar()}", **task or {})
        return harbor.HutchEnvironment(
            tmp_path / "environment", "task", "trial", TrialPaths(tmp_path), config, **options
        )

    return make


async def test_commands_files_and_bounds(make, tmp_path, monkeypatch):
    (tmp_path / "environment/given").write_text("given\n")
    allowed = ["a.test", "*.b.test", "127.0.0.2", "127.1.0.0/16"]
    box = make(
        {"workdir": "/app", "env": {"PRICE": "5$PATH"}, "storage_mb": 64},
        network_policy=NetworkPolicy(network_mode="allowlist", allowed_hosts=allowed),
    )
    await box.start(force_build=False)

    result = await box.exec("pwd; cat given; echo $PRICE $MORE; id -u >&2; exit 3", user=7)
    assert (result.stdout, result.stderr, result.return_code) == ("/app\ngiven\n5$PATH\n", "7\n", 3)
    assert (await box.exec("true", cwd="/missing")).return_code == 126
    assert "stranger" in (await box.exec("true", user="stranger")).stderr

    await box.upload_file(tmp_path / "environment/given", "/new/folder/renamed")
    await box.upload_dir(tmp_path / "environment", "/new/folder")
    await box.download_file("/new/folder/renamed", tmp_path / "out/file")
    await box.download_dir("/new/folder", tmp_path / "out")
    assert {each.name: each.read_text() for each in (tmp_path / "out").iterdir()} == dict.fromkeys(
        ["file", "given", "renamed"], "given\n"
    )
    await box.exec("mkdir -p /repo/.git/refs; echo ref > /repo/.git/HEAD")
    await box.download_dir("/repo", tmp_path / "repo")
    assert (tmp_path / "repo/.git/HEAD").read_text() == "ref\n"
    assert (tmp_path / "repo/.git/refs").is_dir()
    with pytest.raises(FileNotFoundError):
        await box.download_file("/missing", tmp_path / "missing")

    config = (await box.environment.inspect()).config
    assert (config.network.mode, sorted(config.network.allow)) == ("allow", sorted(allowed))
    assert config.limits.disk == 64 << 20

    with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
        await box.exec("sleep 60", timeout_sec=1)
    monkeypatch.setattr(harbor, "MOST_OUTPUT", 100)
    with pytest.raises(RuntimeError, match="more than 100 bytes"):
        await box.exec("seq 1000")

    await box.environment.pause()
    for call in (box.exec("true"), box.upload_dir(tmp_path / "environment", "/new")):
        with pytest.raises(RuntimeError, match="paused"):
            await call
    await box.environment.resume()

    running = asyncio.create_task(box.exec("touch started; sleep 60"))
    await box.exec("until [ -e started ]; do sleep 0.05; done")
    await box.environment.delete(force=True)
    for call in (running, box.exec("true")):
        with pytest.raises(RuntimeError, match="environment"):
            await call
    await box.stop(delete=True)
    await box.stop(delete=True)


def test_what_cannot_be_honoured_is_refused_by_name(make, tmp_path):
    ipv6 = NetworkPolicy(network_mode="allowlist", allowed_hosts=["::1"])
    refused = {
        "GPU": {"task": {"gpus": 1}},
        "/data": {"mounts": [{"type": "bind", "source": str(tmp_path), "target": "/data"}]},
        "IPv6": {"network_policy": ipv6},
        "colour": {"colour": "red"},
        "request": {"task": {"cpus": 1}, "cpu_enforcement_policy": "request"},
    }
    for name, options in refused.items():
        with pytest.raises((RuntimeError, ValueError), match=name):
            make(**options)

    (tmp_path / "environment/docker-compose.yaml").touch()
    with pytest.raises(ValueError, match="Compose"):
        make()
