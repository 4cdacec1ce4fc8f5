import json
import sys

import pytest

from hutch.errors import Error
from tests.client.runners.conformance import SERVE, Conformance, EngineInImage, Upgrade
from tests.client.runners.macos import AS_ON_MACOS
from tests.support import runners
from tests.support.commands import HUTCH, run_command
from tests.support.mcp_client import connect
from tests.support.terminals import Terminal

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.xdist_group("docker")]


@pytest.fixture(scope="module")
def place():
    with runners.docker() as place:
        yield place


class TestDocker(Upgrade, Conformance, EngineInImage):
    def test_the_container_is_not_privileged(self, place):
        (container,) = json.loads(place.server.run("inspect", place.server.run("ps", "-q").strip()))

        assert not container["HostConfig"]["Privileged"]
        assert container["HostConfig"]["CapDrop"] == ["ALL"]
        assert {each.removeprefix("CAP_") for each in container["HostConfig"]["CapAdd"]} == {
            *("SYS_ADMIN", "SETUID", "SETGID", "SETFCAP", "DAC_OVERRIDE", "FOWNER")
        }
        assert [mount["Type"] for mount in container["Mounts"]] == ["volume"]

    def test_a_stopped_container_records_and_comes_back(self, place, env):
        env.start("echo late >late; sleep 600")
        env.run("until [ -e late ]; do sleep 0.05; done")

        place.server.run("stop", place.server.run("ps", "-q").strip())

        assert env.read("late") == "late\n"

    def test_an_agent_that_passes_no_variables_finds_the_daemon(self, place, env, cli, monkeypatch):
        cli("worker", "stop")
        monkeypatch.delenv("DOCKER_HOST")

        assert cli("exec", env.id, "--", "echo", "found").stdout == "found\n"

    def test_what_needs_this_machine_is_refused_by_name(self, project, configure, tmp_path):
        configure()
        with pytest.raises(Error, match=r"host.*docker|docker.*host"):
            project.create(image="host")
        configure(f'[[mounts]]\nfrom = "{tmp_path}"\nto = "/data"')
        with pytest.raises(Error, match=r"mount of .* docker"):
            project.create()

    def test_a_client_that_is_not_linux_comes_here_by_default(self, repo, busybox_tar):
        def hutch(*args):
            program = f"{AS_ON_MACOS}from hutch.cli.main import main; main()"
            return run_command([sys.executable, "-c", program, *args], cwd=repo.path)

        name = hutch("create", "--image", f"rootfs:{busybox_tar}").stdout.strip()
        hutch("exec", name, "-c", "echo new >file")
        hutch("merge", name)

        assert repo.read("file") == "new\n"
        assert [each["runner"] for each in hutch("list", "--json").json()] == ["docker"]

    def test_list_and_watch_show_all_runners_together(self, project, env, repo):
        here = project.create(runner="local")

        listed = {each.id: each.runner for each in project.list()}
        assert listed == {env.id: "docker", here.id: "local"}
        with Terminal([HUTCH, "watch", "--plain"], repo.path) as watch:
            for each in (env, here):
                each.run("true")
                watch.expect(each.id)

    def test_an_mcp_server_can_be_sent_here(self, repo, project, busybox_tar):
        repo.configure(f'image = "rootfs:{busybox_tar}"')

        with connect(repo.path, "--on", "docker") as agent:
            assert "# Sample" in agent.call("run_cmd", agent.create(), command="cat README.md")

        assert [each.runner for each in project.list()] == ["docker"]

    def test_changing_and_removing_spare_the_work(self, place, env, cli):
        env.start(SERVE)

        changed = cli("runner", "add", "docker", "--base-image=other", check=False)
        refused = cli("runner", "remove", "docker", check=False)
        assert (changed.returncode, refused.returncode) == (1, 1)
        assert "processes are running" in changed.stderr
        assert "environments" in refused.stderr or "1 environment" in refused.stderr

        cli("runner", "remove", "docker", "--force")
        assert place.server.run("ps", "--all", "-q") + place.server.run("volume", "ls", "-q") == ""
        assert [each["name"] for each in cli("runner", "list", "--json").json()] == ["local"]
