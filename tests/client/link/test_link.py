import base64
import hashlib
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from hutch.client.link.tunnels import stable_port
from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.processes import is_alive
from tests.support.web import fetch

ECHO = """
import base64, hashlib, re, socketserver

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\\r\\n"))
        key = re.search(rb"Sec-WebSocket-Key: (\\S+)", head)[1]
        digest = hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\\r\\nSec-WebSocket-Accept: ")
        self.wfile.write(base64.b64encode(digest) + b"\\r\\n\\r\\n")
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.wfile.write(b"bye")

socketserver.ThreadingTCPServer(("127.0.0.1", 3000), Handler).serve_forever()
"""


def status(cli):
    return cli("worker", "status", "--json").json()


@pytest.fixture
def serve(project, busybox_tar):
    started = []

    def serve(text):
        env = project.create(image=f"rootfs:{busybox_tar}")
        env.write("index.html", text)
        env.start("httpd -f -p 3000", ports=[3000])
        started.append(env)
        return env

    yield serve
    for env in started:
        env.delete(force=True)


def test_the_branch_follows_with_no_client_left(repo, cli):
    name = cli("create").stdout.strip()

    cli("exec", name, "-c", "echo new >file")

    eventually(lambda: repo.git("show", f"hutch/{name}:file") == "new")


def test_a_killed_link_is_replaced_and_catches_up(own_home, repo, env, cli):
    killed = status(cli)["link_pid"]
    os.kill(killed, signal.SIGKILL)

    eventually(lambda: env.write("file", "new") and status(cli)["link_pid"] not in (None, killed))

    eventually(lambda: repo.git("show", f"hutch/{env.id}:file") == "new")


def test_stop_ends_both_after_a_last_fetch(own_home, repo, env, cli):
    eventually(lambda: repo.git("rev-parse", f"hutch/{env.id}"))
    env.write("file", "last")
    before = status(cli)

    cli("worker", "stop")

    assert repo.git("show", f"hutch/{env.id}:file") == "last"
    assert status(cli) == {"pid": None, "link_pid": None}
    eventually(lambda: not is_alive(before["pid"]) and not is_alive(before["link_pid"]))
    assert "not running" in cli("worker", "stop").stderr


def test_nothing_is_written_after_a_stop(own_home, project, monkeypatch):
    monkeypatch.setenv("HUTCH_SYNC", "1")  # The last write follows the last sync.
    project.create().run("echo new >file")
    worker = context_of(project).workers.status().pid
    parent = int(Path(f"/proc/{worker}/stat").read_text().rpartition(") ")[2].split()[1])

    context_of(project).workers.stop()
    shutil.rmtree(own_home / "link")
    at_stop = (own_home / "worker/synced").stat().st_ino

    eventually(lambda: not is_alive(parent))
    assert (own_home / "worker/synced").stat().st_ino == at_stop
    assert not (own_home / "link").exists()


def test_both_leave_when_idle(own_home, cli):
    cli("list", env={"HUTCH_IDLE_SECONDS": "2"})
    link = int((own_home / "link/lock").read_text())

    eventually(lambda: not is_alive(link))  # Asking the worker would keep it awake.

    assert status(cli) == {"pid": None, "link_pid": None}


def test_a_state_folder_with_a_long_path(own_home, repo, cli):
    variables = {"HUTCH_HOME": str(own_home / ("long " * 30))}
    try:
        name = cli("create", env=variables).stdout.strip()
        cli("exec", name, "-c", "echo new >file", env=variables)
        eventually(lambda: repo.git("show", f"hutch/{name}:file") == "new")
    finally:
        cli("worker", "stop", env=variables)


def test_ten_environments_listen_on_one_port(serve, cli):
    envs = [serve(str(number)) for number in range(10)]

    for number, env in enumerate(envs):
        assert eventually(lambda env=env: fetch(env.ports()[3000])) == str(number)
    port = envs[0].ports()[3000]
    assert cli("ports", envs[0].id, "--json").json() == [{"port": 3000, "host_port": port}]
    assert f"127.0.0.1:{port}" in cli("ports", envs[0].id).stdout


def test_a_port_in_use_is_left_to_its_owner(project, env):
    with socket.socket() as owner:
        owner.bind(("127.0.0.1", stable_port(project.id, env.id, 3000)))
        owner.listen()
        env.start("python3 -m http.server 3000", ports=[3000])
        port = env.ports()[3000]

        assert port != owner.getsockname()[1]
        assert eventually(lambda: fetch(port, "/README.md")) == "# Sample\n"
    env.stop()


def test_a_port_where_nothing_listens_resets(env):
    env.start("sleep 600", ports=[3000])

    address = ("127.0.0.1", env.ports()[3000])

    with pytest.raises(ConnectionResetError), socket.create_connection(address) as client:
        client.recv(1)
    env.stop()


def test_a_websocket_talks_both_ways_and_may_half_close(env):
    env.start(["python3", "-c", ECHO], ports=[3000])
    env.run("until grep -q :0BB8 /proc/net/tcp; do sleep 0.05; done")
    key = base64.b64encode(bytes(16))
    accept = hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()

    with socket.create_connection(("127.0.0.1", env.ports()[3000]), 60) as client:
        answers = client.makefile("rb")
        client.sendall(
            b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nSec-WebSocket-Key: %s\r\n\r\n" % key
        )
        assert base64.b64encode(accept) in b"".join(iter(answers.readline, b"\r\n"))
        for frame in (b"\x81\x02hi", os.urandom(50_000)):
            client.sendall(frame)
            assert answers.read(len(frame)) == frame
        client.shutdown(socket.SHUT_WR)
        assert answers.read() == b"bye"
    env.stop()
