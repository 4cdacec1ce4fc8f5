"""Network rules, tried from inside as root."""

import json
import socket
import threading
import tomllib
from pathlib import Path

import pytest

from hutch.core.records import Caller
from hutch.errors import InvalidInput, Refused
from tests.support import eventually, fuzzing
from tests.support.repos import small_repo
from tests.support.sites import Site

CLIENTS = {
    "curl": "curl -fsS {url}",
    "python": "python3 -c 'import sys, urllib.request as r; "
    "print(r.urlopen(sys.argv[1]).read().decode())' {url}",
    "node": "node -e 'fetch(process.argv[1]).then(r => r.ok ? r.text() : process.exit(1))"
    ".then(console.log)' {url}",
    "java": "java Fetch.java {url}",
}
FETCH = """class Fetch { public static void main(String[] urls) throws Exception {
  new java.net.URL(urls[0]).openStream().transferTo(System.out);
} }"""
RAW = """
import socket, sys, time
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stream:
    for piece in sys.stdin.buffer.read().split(b"<pause>"):
        stream.sendall(piece)
        time.sleep(0.5 if sys.argv[3:] else 0)
    stream.shutdown(socket.SHUT_WR)
    while data := stream.recv(65536):
        sys.stdout.buffer.write(data)
"""


def send(env, host, port, data):
    slowly = ["slowly"] if "<pause>" in data else []
    return env.run(["python3", "-c", RAW, host, str(port), *slowly], input=data, timeout=60)


def attempts(result):
    return {(each.host, each.port, each.allowed) for each in result.step.network}


@pytest.fixture
def greeter():
    """Speaks first, as SSH and mail servers do, then echoes."""

    def serve():
        while True:
            try:
                stream, _ = listener.accept()
            except OSError:
                return
            with stream:
                stream.sendall(b"220 ready\n")
                while data := stream.recv(65536):
                    stream.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("client", ["curl", "python", "node"])
def test_a_client_reaches_what_is_allowed_and_nothing_else(bounded, web, secure_web, client):
    env = bounded("api.test")
    for site in (web, secure_web):
        allowed = env.run(CLIENTS[client].format(url=site.url("api.test")))
        assert "hello from api.test" in allowed.stdout, allowed.stderr
        assert attempts(allowed) == {("api.test", site.port, True)}

        refused = env.run(CLIENTS[client].format(url=site.url("other.test")), timeout=60)
        assert refused.exit_code and not refused.timed_out
        assert attempts(refused) == {("other.test", site.port, False)}
        assert f"`hutch allow {env.id} other.test:{site.port}`" in refused.step.notes[0]
        assert site.connections == 1


@pytest.mark.parametrize("client", ["python", "node", pytest.param("java", marks=pytest.mark.slow)])
def test_a_client_trusts_the_gateway_where_it_reads_requests(bounded, secure_web, client):
    env = bounded("GET api.test/v1/*")
    env.write("Fetch.java", FETCH)
    result = env.run(CLIENTS[client].format(url=secure_web.url("api.test", "/v1/a")))
    assert "hello from api.test" in result.stdout, result.stderr


def test_git_clones_only_from_an_allowed_host(bounded, secure_web, tmp_path):
    small_repo(tmp_path / "served" / "app")
    secure_web.serve_git(tmp_path / "served")
    env = bounded("api.test")
    clone = "git clone -q {} /tmp/app && ls /tmp/app".format
    assert env.run(clone(secure_web.url("other.test", "/git/app"))).exit_code
    assert "README.md" in env.run(clone(secure_web.url("api.test", "/git/app"))).stdout


def test_deny_wins_and_a_port_is_a_bound(bounded, web):
    with Site() as elsewhere:
        env = bounded(f"api.test:{web.port}", "ads.test", deny=("ads.test",))
        urls = web.url("api.test"), web.url("ADS.test."), elsewhere.url("api.test")
        result = env.run("; ".join(f"curl -s {url}" for url in urls))
        assert result.stdout == "hello from api.test\n"
        assert (web.connections, elsewhere.connections) == (1, 0)
    assert f"Refused ads.test:{web.port}: it is denied by the rule ads.test." in result.step.notes


def test_off_lets_nothing_out_until_the_user_allows_it(bounded, web):
    env = bounded("api.test", "other.test", mode="off")
    both = f"curl -s {web.url('api.test')} {web.url('other.test')}"
    assert "the network is off" in env.run(both).step.notes[0]
    assert web.connections == 0
    env.allow("api.test")
    assert env.run(both).stdout == "hello from api.test\n"


def test_the_machine_needs_an_exact_rule(bounded, web):
    env = bounded("*.test", "*", mode="open")
    for host in ("127.0.0.1", "localhost", "host.hutch.internal", "api.test"):
        assert env.run(f"curl -s {web.url(host)}").exit_code
    assert web.connections == 0
    env.allow(f"host.hutch.internal:{web.port}")
    assert env.run(f"curl -s {web.url('host.hutch.internal')}").exit_code == 0


def test_a_mirror_on_this_machine_opens_its_own_port_alone(project, web, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", web.url("localhost", "/simple"))
    with Site() as other:
        result = project.create().run(f"curl -s $PIP_INDEX_URL {other.url('host.hutch.internal')}")
        assert (web.targets, other.connections) == (["/simple"], 0), result.step.notes


def test_a_false_host_or_server_name_is_refused(bounded, web, secure_web):
    env = bounded("api.test")
    for options in (
        f"-H 'Host: ads.test' {web.url('api.test')}",
        f"--request-target http://ads.test/ {web.url('api.test')}",
        f"--connect-to ::api.test: {secure_web.url('ads.test')}",
    ):
        result = env.run(f"curl -fsS {options}")
        assert result.exit_code and "it asked for ads.test" in result.step.notes[0]
    assert web.seen == secure_web.seen == []


@pytest.mark.parametrize(
    "sent",
    [
        "GET /a HTTP/1.1\r\nHost: api.test\r\n\r\nGET /b HTTP/1.1\r\nHost: ads.test\r\n\r\n",
        "GET /b <pause>HTTP/1.1\r\nHost: ads.test\r\n\r\n",
        " <pause>GET /b HTTP/1.1\r\nHost: ads.test\r\n\r\n",
        "GET /b HTTP/1.1\r\nHost: api.test\r\nHost: ads.test\r\n\r\n",
        "POST /b HTTP/1.1\r\nHost: api.test\r\nContent-Length: 4\r\n"
        "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ],
)
def test_no_framing_carries_a_false_host(bounded, web, sent):
    result = send(bounded("api.test"), "api.test", web.port, sent)
    assert ("api.test", web.port, False) in attempts(result)
    assert [each.target for each in web.seen if each.headers] == ["/a"] * ("/a" in sent)


@pytest.mark.parametrize("site", ["web", "secure_web"])
def test_each_request_on_a_kept_connection_is_checked(bounded, site, request):
    site = request.getfixturevalue(site)
    env = bounded("GET api.test/v1/*", deny=("api.test/v1/admin/*",))
    url = site.url("api.test", "")
    status = "curl -s --path-as-is -w '%{stderr}%{http_code}:%{num_connects} '"
    kept = env.run(f"{status} {url}/v1/a {url}/v1/b?c=d {url}/v2/a")
    assert kept.stderr == "200:1 200:0 403:0 "
    assert f"hutch allow {env.id}" in kept.stdout
    assert [(each.path, each.allowed) for each in kept.step.network] == [
        ("/v1/a", True),
        ("/v1/b", True),
        ("/v2/a", False),
    ]
    others = [
        f"-X DELETE {url}/v1/a",
        f"-H 'X-HTTP-Method-Override: DELETE' {url}/v1/a",
        f"-H 'Host: ads.test' {url}/v1/a",
        *(f"{url}/v1/{path}" for path in ("../v2/a", "%2e%2e/v2/a", "%41dmin/a", "/admin")),
    ]
    tried = env.run("; ".join(f"{status} {each}" for each in others))
    assert tried.stderr == "403:1 " * len(others)
    assert site.targets == ["/v1/a", "/v1/b?c=d"]


@pytest.mark.parametrize("site", ["web", "secure_web"])
def test_bodies_arrive_whole_in_every_framing(bounded, site, request):
    site = request.getfixturevalue(site)
    site.routes["chunked"] = lambda handler, _: handler.reply(
        b"2\r\nin\r\n6\r\npieces\r\n0\r\n\r\n",
        headers={"Content-Length": None, "Transfer-Encoding": "chunked"},
    )
    site.routes["open"] = lambda handler, _: handler.reply(
        b"to the end", headers={"Content-Length": None, "Connection": "close"}
    )
    url = site.url("api.test", "")
    result = bounded("api.test/*").run(
        f"""set -e; head -c 3000000 /dev/urandom > /tmp/a
        curl -fsS --data-binary @/tmp/a {url}/echo | cmp - /tmp/a
        curl -fsS -T - {url}/echo < /tmp/a | cmp - /tmp/a
        curl -fsS {url}/zeros/20 | wc -c
        curl -fsSI {url}/a {url}/b | grep -c 200
        curl -fsS {url}/chunked {url}/open {url}/a
        curl -fsS --http1.0 {url}/chunked"""
    )
    assert result.stderr == ""
    assert result.stdout == f"{20 << 20}\n2\ninpiecesto the endhello from api.test\ninpieces"


def test_a_websocket_goes_on_after_its_request_is_checked(bounded, secure_web):
    def upgrade(handler, _):
        handler.reply(b"", 101, {"Upgrade": "websocket", "Connection": "Upgrade"})
        handler.wfile.write(handler.rfile.read(4).upper())
        handler.close_connection = True

    secure_web.routes["socket"] = upgrade
    script = f"""require("https").get("{secure_web.url("api.test", "/socket")}",
      {{headers: {{Connection: "Upgrade", Upgrade: "websocket"}}}})
      .on("upgrade", (_, socket) => {{ socket.write("ping"); socket.pipe(process.stdout) }})"""
    assert bounded("GET api.test/socket").run(["node", "-e", script], timeout=60).stdout == "PING"


def test_any_protocol_works_unless_the_rule_is_about_requests(bounded, greeter):
    env = bounded("api.test", "GET other.test/*")
    for sent in ("", "QUIT\n", "\0\1binary", "no end <pause>of line"):
        expected = "220 ready\n" + sent.replace("<pause>", "")
        assert send(env, "api.test", greeter, sent).stdout == expected
    assert send(env, "other.test", greeter, "\0\1binary").stdout == ""


def test_a_host_that_is_down_is_not_called_refused(bounded):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        result = bounded("api.test").run(f"curl -s http://api.test:{port}")
    assert result.exit_code
    assert result.step.notes == [f"Could not reach api.test:{port}: Connection refused."]


def test_environments_do_not_reach_each_other_and_may_bind_any_port(bounded):
    one, other = bounded(mode="open"), bounded(mode="open")
    one.start("python3 -m http.server 443")
    here = "curl -so /dev/null http://localhost:443"
    eventually(lambda: one.run(here).exit_code == 0)
    address = one.run("ip -o -4 address show scope global").stdout.split()[3].partition("/")[0]
    assert one.run(f"curl -so /dev/null http://{address}:443").exit_code == 0
    assert other.run(f"{here} || curl -s http://{address}:443").exit_code


def test_root_inside_cannot_rewire_its_network(env):
    for command in ("/usr/sbin/nft flush ruleset", "ip route del default", "ip link add type veth"):
        assert "not permitted" in env.run(command).stderr
    assert env.run("ip -o link show up | cut -d: -f2").stdout.split() == ["lo"]


def test_allow_takes_effect_in_a_running_command(bounded, web, cli):
    env = bounded()
    results = []
    retry = f"until curl -s {web.url('api.test')}; do sleep 0.1; done"
    running = threading.Thread(target=lambda: results.append(env.run(retry, timeout=120)))
    running.start()
    eventually(lambda: env.inspect().status == "blocked")
    assert cli("network", "log", env.id, "--json").json()[0]["step"] is None
    cli("allow", env.id, f"api.test:{web.port}")
    running.join()
    assert results[0].stdout == "hello from api.test\n"
    assert env.inspect().status != "blocked"
    assert env.fork().run(f"curl -s {web.url('api.test')}").exit_code == 0


def test_allowing_localhost_points_to_the_machines_name(bounded, cli):
    env = bounded()
    assert "use host.hutch.internal" in cli("allow", env.id, "localhost:3000").stderr
    assert "Inside" not in cli("allow", env.id, "api.test", "127.0.0.1:3000").stderr


def test_only_the_user_widens_a_bound_and_only_with_a_sound_rule(bounded, cli):
    env = bounded(deny=("ads.test",))
    agent = env.acting_as(Caller("agent"))
    for widen in (lambda: agent.allow("api.test"), lambda: agent.set_budget(steps=9)):
        with pytest.raises(Refused, match="only the user"):
            widen()
    with pytest.raises(InvalidInput):
        env.allow("https://api.test")
    assert "deny wins" in cli("allow", env.id, "ads.test", check=False).stderr
    assert env.inspect().step == 0


def test_lock_turns_what_was_used_into_the_list(repo, project, web, cli):
    repo.configure(
        f"""setup = ["curl -s {web.url("ads.test")}"]
        [network]
        allow = ["api.test", "ads.test", "unused.test"]
        hosts = {json.dumps(dict.fromkeys(["api.test", "ads.test"], "127.0.0.1")).replace(":", "=")}
        """
    )
    project.create()
    env = project.create()  # Its set-up comes from the cache.
    env.run(f"curl -s {web.url('other.test')}")
    # A process that was left behind counts too, before any step has recorded what it did.
    env.run(f"(sleep 0.3; curl -s {web.url('api.test')}; sleep 600) &")
    eventually(lambda: any(each.host == "api.test" for _, each in env.network_log()))
    log = cli("network", "log", env.id).stdout
    assert "allowed" in log and "refused: no rule allows it" in log

    rules = [f"ads.test:{web.port}", f"api.test:{web.port}"]
    assert cli("network", "lock", env.id).stdout.split() == rules
    assert tomllib.loads(repo.read(".hutch/config.toml"))["network"]["allow"] == rules
    assert project.create().run(f"curl -s {web.url('api.test')}").exit_code == 0
    env.stop()


FUZZ = """
import socket, sys
from contextlib import suppress
from damage import client_hello, damaged
request = b"POST /v1/a HTTP/1.1\\r\\nHost: api.test\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n"
for sound in (request + b"1\\r\\na\\r\\n0\\r\\n\\r\\n", client_hello("api.test")):
    for data in damaged(sound, 150):
        with suppress(ConnectionError), socket.create_connection(("api.test", sys.argv[1])) as s:
            s.sendall(data)
            with suppress(OSError):
                s.shutdown(socket.SHUT_WR)
            while s.recv(65536):
                pass
"""


def test_malformed_bytes_end_only_their_own_connection(bounded, web, home):
    env = bounded("POST api.test/v1/*")
    env.write("damage.py", Path(fuzzing.__file__).read_text())
    result = env.run(["python3", "-c", FUZZ, str(web.port)], timeout=200)
    assert (result.exit_code, result.stderr) == (0, "")
    assert all(each.method == "POST" and each.target.startswith("/v1/") for each in web.seen)
    assert env.run(f"curl -sd a {web.url('api.test', '/v1/a')}").stdout == "hello from api.test\n"
    assert f"a connection of {env.id}" not in (home / "worker" / "worker.log").read_text()
