import pytest
from mcp.types import ListRootsResult, Root

from hutch.client.git.repository import Repository
from hutch.functions.scope import Scope
from hutch.integrations.agents.setup import set_up
from tests.support import eventually
from tests.support.repos import small_repo


@pytest.fixture
def other(home, tmp_path):
    return small_repo(tmp_path / "other place").path


def test_only_the_repository_that_it_started_in(agent, repo, other):
    nested = small_repo(repo.path / "nested").path
    (repo.path / "link").symlink_to(other)

    for source in (other, nested, repo.path / "link", "../other place"):
        assert "hutch init" in agent.error("create", title="x", environment_source=str(source))
    assert "repository" in agent.error("list", environment_source=str(other.parent))
    assert agent.json("list", environment_source="src") == []


@pytest.mark.parametrize("how", ["init", "setup"])
def test_and_those_that_the_user_set_up(agent, cli, other, how):
    agent.error("list", environment_source=str(other))

    if how == "init":
        cli("init", cwd=other)
    else:
        set_up(Repository.discover(other).root, "cursor")

    assert agent.json("list", environment_source=str(other)) == []


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_and_the_clients_roots(serve, other, tmp_path, mode):
    async def roots(_):
        return ListRootsResult(roots=[Root(uri=other.as_uri())])

    agent = serve(client={"list_roots_callback": roots, "mode": mode})

    assert agent.json("list", environment_source=str(other / "src")) == []
    agent.error("list", environment_source=str(small_repo(tmp_path / "third").path))


@pytest.mark.filterwarnings("ignore:The roots capability is deprecated")
@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_but_not_a_root_that_the_client_has_dropped(serve, other, mode):
    offered = [Root(uri=other.as_uri())]

    async def roots(_):
        return ListRootsResult(roots=offered)

    agent = serve(single_tenant=True, client={"list_roots_callback": roots, "mode": mode})
    agent.create(environment_source=str(other))
    agent.source = None
    agent.call("file_list", path=".")

    offered.clear()
    if mode == "legacy":  # The later protocol has no such notification.
        agent.portal.call(agent.client.session.send_roots_list_changed)

    eventually(lambda: agent.begin("file_list", path=".").result().is_error)
    for arguments in ({}, {"environment_source": str(other)}):
        assert "may not reach" in agent.error("list", **arguments)


def test_own_reaches_only_what_it_made_or_was_given(serve, project):
    given, theirs = project.create(name="given"), project.create(name="theirs")
    agent = serve(own=True, given=["giv"], scope=Scope(stdlib=True))

    made = agent.create()
    fork = agent.json("fork", made)["id"]

    assert {each["id"] for each in agent.json("list")} == {given.id, made, fork}
    assert "theirs" not in agent.call("call", made, name="list")
    assert "hutch assign" in agent.error("call", made, name="get", arguments={"name": "theirs"})
    agent.call("run_cmd", given.id, command="true")
    for tool in ("open", "diff", "log", "fork", "changes", "functions", "run_cmd"):
        for name in (theirs.id, "thei"):
            assert "hutch assign" in agent.error(tool, name)
