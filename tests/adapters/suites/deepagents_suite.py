"""LangChain's own suite for sandboxes, and what it leaves out."""

import asyncio
import os

import pytest
from deepagents.backends import LocalShellBackend
from langchain_tests.integration_tests import SandboxIntegrationTests

import hutch
from hutch.adapters.deepagents import HutchSandbox

ABSOLUTE = "glob gives absolute paths"
OUTDATED = {
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
    "test_glob_with_directories": "glob gives only files",
    "test_write_existing_file_fails": "write replaces a file",
}
"""Tests that disagree with this release of deepagents, with the reason."""


@pytest.fixture(scope="module")
def project():
    with hutch.scratch() as opened:
        yield opened


@pytest.fixture(scope="module")
def env(project):
    # As root, the suite's test of permissions would prove nothing.
    env = project.create(image=os.environ["IMAGE"], config={"user": "nobody"})
    assert env.run("ln -s /usr/bin/python3 /usr/local/bin/python", user="root").exit_code == 0
    return env


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, env):
        return HutchSandbox(env)

    @pytest.fixture(autouse=True)
    def expected_failures(self, request):
        if reason := OUTDATED.get(request.node.name):
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


@pytest.mark.parametrize("name", OUTDATED)
def test_it_fails_without_hutch_too(name, tmp_path):
    local = LocalShellBackend(root_dir=tmp_path, virtual_mode=False, inherit_env=True)

    with pytest.raises(AssertionError):
        getattr(TestConformance(), name)(local, str(tmp_path))


def test_output_timeouts_and_bad_commands(env):
    sandbox = HutchSandbox(env, timeout=2, max_output=1000)

    both = sandbox.execute("printf out; printf err >&2; exit 3", timeout=0)
    late = sandbox.execute("echo begun; sleep 600")
    long = sandbox.execute("seq 10000", timeout=60)

    assert (both.output, both.exit_code, both.truncated) == ("out\nerr", 3, False)
    assert late.output == "begun\nError: the command timed out after 2 seconds."
    assert late.exit_code == 124
    assert long.truncated and long.output.endswith("10000\n") and len(long.output) < 1100
    for bad in ("", "echo \0"):
        assert sandbox.execute(bad).output.startswith("Error: ")


async def test_cancelling_ends_the_command_and_deleting_raises(env):
    fork = env.fork()
    sandbox = HutchSandbox(fork)

    async def started(name):
        task = asyncio.create_task(sandbox.aexecute(f"echo $$ > /tmp/{name}; exec sleep 600"))
        await sandbox.aexecute(f"until test -s /tmp/{name}; do sleep 0.05; done")
        return task

    (await started("a")).cancel()
    assert (
        await sandbox.aexecute("while kill -0 $(cat /tmp/a); do sleep 0.05; done")
    ).exit_code == 0

    running = await started("b")
    fork.delete(force=True)
    for lost in (running, sandbox.aexecute("true")):
        with pytest.raises(hutch.errors.NotFound):
            await lost
    assert fork.id in sandbox.download_files(["/etc/passwd"])[0].error


def test_steps_are_an_agents(env):
    sandbox = HutchSandbox(fork := env.fork())
    sandbox.execute("true")
    assert [*fork.steps()][-1].actor == "agent"

    fork.pause()
    assert "paused" in sandbox.execute("true").output
    assert "paused" in sandbox.upload_files([("/tmp/a", b"")])[0].error
    assert "paused" in sandbox.read("/etc/passwd").error
    assert "paused" in sandbox.ls("/etc").error
    assert "paused" in asyncio.run(sandbox.als("/etc")).error
    assert "paused" in sandbox.delete("/etc/passwd").error
    fork.resume()
    fork.set_budget(steps=0)
    assert "budget" in sandbox.execute("true").output
