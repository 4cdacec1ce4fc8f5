"""Inspect's own checks of a sandbox, and what they leave out."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxTimeoutError,
    SandboxUnavailableError,
    override_sandbox_output_limit,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.local import LocalSandboxEnvironment
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

import hutch
from hutch.adapters.inspect_ai import HutchSandboxEnvironment
from hutch.adapters.inspect_ai.config import plan_for
from tests.support.cache import CHECKOUT
from tests.support.images import busybox_tar

pytestmark = pytest.mark.anyio

IMAGE = f"rootfs:{busybox_tar()}"
NOT_FOR_ROOT = [
    "test_read_file_not_allowed",
    "test_write_binary_file_without_permissions",
    "test_write_text_file_without_permissions",
]
ROOT_MAY = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="mode bits do not keep root out"
)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def sample(config, kind=HutchSandboxEnvironment, **metadata):
    sandboxes = await kind.sample_init("check", config, metadata)
    try:
        yield sandboxes["default"]
    finally:
        await kind.sample_cleanup("check", config, sandboxes, False)


def compose(**keys):
    service = {"image": IMAGE, "command": "tail -f /dev/null", "network_mode": "none", **keys}
    return ComposeConfig.model_validate({"services": {"default": service}})


@pytest.fixture(scope="module")
async def as_root():
    async with sample(compose(image="host")) as sandbox:  # Busybox lacks `adduser`.
        yield sandbox


@pytest.fixture
def sandbox_env(request, as_root):
    if request.node.originalname in NOT_FOR_ROOT:
        request.applymarker(ROOT_MAY)
    return as_root


async def test_the_exceptions_pass_for_another_user():
    async with sample(compose(user="1000")) as sandbox:
        for name in NOT_FOR_ROOT:
            await getattr(self_check, name)(sandbox)


async def test_a_pause_is_an_error_that_the_model_is_shown():
    async with sample(compose()) as sandbox:
        await sandbox.environment.pause()
        for call in (sandbox.exec(["true"]), sandbox.write_file("a", "")):
            with pytest.raises(PermissionError, match="paused"):
                await call


@pytest.mark.parametrize("name", NOT_FOR_ROOT)
async def test_without_hutch_too_the_exceptions_fail_only_for_root(name):
    async with sample(None, LocalSandboxEnvironment) as sandbox:
        if os.getuid():
            await getattr(self_check, name)(sandbox)
        else:
            with pytest.raises(AssertionError, match="no exception was raised"):
                await getattr(self_check, name)(sandbox)


def test_hutch_comes_from_the_wheel_and_all_checks_are_here():
    assert not hutch.__file__.startswith(str(CHECKOUT))
    assert len(self_check.__all__) == 50


async def test_a_time_out_and_too_much_output_keep_what_was_printed(as_root):
    with pytest.raises(SandboxTimeoutError) as timed_out:
        await as_root.exec(["sh", "-c", "echo so far; sleep 60"], timeout=2)
    with override_sandbox_output_limit(1024), pytest.raises(OutputLimitExceededError) as too_much:
        await as_root.exec(["seq", "10000"])

    assert (timed_out.value.reason, timed_out.value.truncated_output) == ("command", "so far\n")
    assert too_much.value.truncated_output.endswith("9999\n10000\n")


async def test_a_command_that_cannot_start_fails_and_the_sample_goes_on(as_root):
    assert "/missing" in (await as_root.exec(["true"], cwd="/missing")).stderr
    assert "128 KB" in (await as_root.exec(["echo", "x" * (200 << 10)])).stderr
    assert (await as_root.exec(["no-such-program"])).returncode == 127


async def test_a_lost_environment_is_unavailable():
    async with sample(compose()) as sandbox:
        running = asyncio.create_task(sandbox.exec(["sh", "-c", "touch started; sleep 60"]))
        await sandbox.exec(["sh", "-c", "until [ -e started ]; do sleep 0.05; done"])
        await sandbox.environment.delete(force=True)

        for call in (running, sandbox.exec(["true"]), sandbox.read_file("started")):
            with pytest.raises(SandboxUnavailableError):
                await call


async def test_a_compose_file_is_honoured(tmp_path):
    (tmp_path / "compose.yaml").write_text(f"""
services:
  default:
    image: {IMAGE}
    x-local: true
    init: true
    command: sh -c 'echo $$LEVEL >/tmp/level; exec sleep 600'
    working_dir: /srv/task
    network_mode: none
    pids_limit: 200
    environment: ["LEVEL=${{SAMPLE_METADATA_LEVEL}}", "PRICE=${{UNSET:-5}}$$PATH"]
  web:
    image: {IMAGE}
    network_mode: none
    command: sh -c 'echo served >/tmp/page; exec httpd -f -p 80 -h /tmp'
    ports: ["8080:80"]
""")
    script = "until [ -s /tmp/level ]; do sleep 0.05; done; cat /tmp/level; pwd; echo $PRICE"

    async with sample(str(tmp_path / "compose.yaml"), level="hard") as sandbox:
        result = await sandbox.exec(["sh", "-c", script], timeout=60)
        page = await sandbox.exec(["wget", "-qO-", "localhost:8080/page"])
        config = (await sandbox.environment.inspect()).config

    assert page.stdout == "served\n", page.stderr
    assert result.stdout == "hard\n/srv/task\n5$PATH\n"
    assert (config.network.mode, config.limits.processes) == ("off", 200)


def test_builds_and_limits_are_translated(tmp_path):
    (tmp_path / "Dockerfile").touch()
    (tmp_path / "compose.yaml").write_text(
        "services: {default: {build: ., mem_limit: 2gb, deploy: {resources: {limits: {cpus: 2}}}}}"
    )

    alone = plan_for(str(tmp_path / "Dockerfile"), {}).config
    composed = plan_for(str(tmp_path / "compose.yaml"), {}).config

    assert alone["image"].startswith(f"dockerfile:{tmp_path}/Dockerfile?")
    assert alone["network"] == plan_for(None, {}).config["network"] == {"mode": "off"}
    assert composed["image"] == f"dockerfile:{tmp_path}/Dockerfile?context={tmp_path}"
    assert composed["limits"] == {"memory": 2 << 30, "cpus": 2.0}
    assert "network" not in composed


async def test_what_cannot_be_honoured_is_refused_by_name(tmp_path):
    (tmp_path / "hutch.toml").write_text("gpus = 1\n")
    two = {"victim": {"image": IMAGE, "network_mode": "none"}, "default": {"image": IMAGE}}
    refused = {
        "default.privileged, services.default.volumes": compose(
            privileged=True, volumes=["./data:/data"]
        ),
        "network_mode: host": compose(network_mode="host"),
        "deploy.resources.reservations.devices": compose(
            deploy={"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}}
        ),
        "victim": ComposeConfig.model_validate({"services": two}),
        "gpus": str(tmp_path / "hutch.toml"),
        "python:3.13": "python:3.13",
        "exited with 127": compose(command="no-such-program"),
    }

    for name, config in refused.items():
        with pytest.raises(hutch.Error, match=name):
            await HutchSandboxEnvironment.sample_init("check", config, {})
