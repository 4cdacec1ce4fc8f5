"""Pydantic AI's own suite for workspaces, and what it leaves out."""

import asyncio
import os
from functools import partial

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel as CallsEveryTool
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import hutch
from hutch.adapters.pydantic_ai import HutchWorkspace, HutchWorkspaceBackend

pytestmark = pytest.mark.anyio

# As root, the suite would skip its test of permissions.
OPTIONS = {"image": os.environ["IMAGE"], "config": {"user": "nobody"}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def project():
    with hutch.scratch() as opened:
        yield opened


@pytest.fixture(scope="module")
def backend(project):
    return HutchWorkspaceBackend(project, **OPTIONS)


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, backend):
        return backend

    @pytest.fixture
    def fresh_backend(self, project):
        return partial(HutchWorkspaceBackend, project, **OPTIONS)

    @pytest.fixture
    def attach_backend(self, project):
        return lambda ref: HutchWorkspaceBackend(project, ref=ref)

    @pytest.fixture
    def destroy_environment(self, project):
        return lambda backend: asyncio.to_thread(project.get(backend.ref.id).delete, force=True)


async def test_output_is_whole_or_an_error(project, backend):
    await backend.working_dir()
    small = HutchWorkspaceBackend(project, ref=backend.ref, max_output=1000)

    assert len((await small.run(["head", "-c", "1000", "/dev/zero"])).stdout) == 1000
    with pytest.raises(WorkspaceOutputLimitError) as too_much:
        await small.run("seq 1000 >&2", shell=True)
    with pytest.raises(WorkspaceTimeoutError) as late:
        await small.run("echo begun; sleep 600", shell=True, timeout=2)

    assert (too_much.value.limit, too_much.value.stderr[:4]) == (1000, "1\n2\n")
    assert late.value.stdout == "begun\n"
    assert (await small.run("exit 124", shell=True)).exit_code == 124
    for bad in ({"timeout": 0}, {"timeout": float("nan")}, {"env": {"A": "\0"}}):
        with pytest.raises(ValueError):
            await small.run(["true"], **bad)


async def test_modes_and_links_are_respected(backend):
    workspace = Workspace(backend)
    await workspace.run("touch a; chmod 750 a; ln -s / up; ln -s loop loop", shell=True)

    await workspace.copy("a", "b")
    await workspace.move("b", "c")

    assert (await workspace.run(["stat", "-c", "%a", "c"])).stdout == "750\n"
    assert not await workspace.exists("loop")
    with pytest.raises(ValueError):
        await workspace.remove(f"up{await workspace.working_dir()}")
    for refused in (workspace.remove("/etc/passwd"), workspace.move("c", "/etc/c")):
        with pytest.raises(PermissionError):
            await refused


async def test_a_cancelled_first_call_keeps_its_environment(project):
    backend = HutchWorkspaceBackend(project, name="cancelled", **OPTIONS)
    first = asyncio.create_task(backend.working_dir())
    while not backend._lock.locked() and not backend.ref:
        await asyncio.sleep(0)

    first.cancel()

    assert (await backend.run(["true"])).exit_code == 0
    assert backend.ref.id == "cancelled"
    with pytest.raises(WorkspaceUnavailableError):
        await HutchWorkspaceBackend(project, ref=WorkspaceRef(provider="hutch", id="cancel")).stat(
            "/"
        )


async def test_a_conversation_returns_to_its_environment(project):
    agent = Agent(CallsEveryTool(), capabilities=[HutchWorkspace(project, **OPTIONS)])

    @agent.tool
    async def work(ctx: RunContext) -> str:
        return (await ctx.workspace.run("echo once >> log", shell=True)).stdout

    first, other = await agent.run("Work"), await agent.run("Work")
    again = await agent.run("Go on", message_history=first.all_messages())

    assert again.workspace.ref == first.workspace.ref != other.workspace.ref
    assert await again.workspace.read_text("log") == "once\n"
    only = HutchWorkspace(project.get(first.workspace.ref.id))
    assert only.get_workspace(None, ref=None).ref == first.workspace.ref
    assert only.get_workspace(None, ref=other.workspace.ref) is None


async def test_steps_are_an_agents(project):
    backend = HutchWorkspaceBackend(project, **OPTIONS)
    await backend.run(["true"])
    env = project.get(backend.ref.id)
    assert [*env.steps()][-1].actor == "agent"

    env.pause()
    for call in (backend.run(["true"]), HutchWorkspaceBackend(env).write_bytes("a", b"")):
        with pytest.raises(WorkspaceError, match="paused"):
            await call
