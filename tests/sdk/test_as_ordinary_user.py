"""Services, terminals and tunnels, where the worker has only a user namespace's powers."""

import urllib.request

import pytest

from tests.support import eventually
from tests.support.terminals import Terminal

SERVICE = """
image = "rootfs:{image}"
[services.web]
image = "rootfs:{image}"
command = '''
mkdir -p /www; echo start >>/www/starts; chown -R nobody /www
exec httpd -f -p 80 -h /www -u nobody'''
ports = [80]
"""


@pytest.fixture
def users_repo(ordinary_user):
    repo = ordinary_user.repo()
    yield repo
    repo.cli("delete", "--all", "--force")


def forwarded(repo, env, port, path):
    ports = {each["port"]: each["host_port"] for each in repo.cli("ports", env, "--json").json()}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{ports[port]}/{path}", timeout=30) as reply:
        return reply.read()


def test_a_service_is_reached_by_name_and_its_data_is_forked(
    ordinary_user, users_repo, busybox_tar
):
    repo = users_repo
    repo.configure(SERVICE.format(image=ordinary_user.give(busybox_tar)))
    repo.cli("create", "--name", "served")
    fetch = ("-c", "wget -qO- http://web/starts")

    assert repo.cli("exec", "served", *fetch).stdout == "start\n"
    repo.cli("fork", "served", "--name", "copy")

    assert repo.cli("exec", "copy", *fetch).stdout == "start\nstart\n"
    assert forwarded(repo, "served", 80, "starts") == b"start\n"
    assert "web: stopped" in repo.cli("stop", "served").stderr
    assert "Stopped all work" in repo.cli("stop", "served").stderr
    assert [each["status"] for each in repo.cli("ps", "served", "--json").json()] == ["stopped"]


def test_a_tunnel_reaches_a_background_command_that_sees_later_edits(users_repo):
    repo = users_repo
    repo.cli("create", "--name", "tunnel")
    serve = "exec python3 -um http.server --bind 127.0.0.1 8000"
    repo.cli("exec", "tunnel", "--background", "--name", "web", "--port", "8000", "-c", serve)
    eventually(lambda: "Serving HTTP" in repo.cli("logs", "tunnel", "web").stdout)

    repo.cli("exec", "tunnel", "-c", "head -c 3000000 /dev/zero >later")

    assert forwarded(repo, "tunnel", 8000, "later") == bytes(3_000_000)
    repo.cli("stop", "tunnel", "web")
    assert repo.cli("ports", "tunnel", "--json").json() == []


def test_a_terminal_has_job_control_and_becomes_a_step(ordinary_user, users_repo):
    repo = users_repo
    repo.cli("create", "--name", "visited")
    argv = ordinary_user.command([ordinary_user.hutch, "terminal", "visited"], cwd=repo.path)

    with Terminal(argv, "/", 30, 100) as terminal:
        terminal.type("stty size\r")
        terminal.expect("30 100")
        terminal.type("sh -c \"echo a''sleep; exec sleep 600\"\r")
        terminal.expect("asleep")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo $? >status; exit 7\r")
        assert terminal.wait() == 7

    assert repo.cli("log", "visited", "--json").json()[-1]["kind"] == "terminal"
    repo.cli("merge", "visited")
    assert repo.read("status") == "130\n"
