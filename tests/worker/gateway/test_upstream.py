"""The `open` mode, DNS and proxies, in a small internet that leads nowhere else.

The user's machine is one network namespace and the world is another. Hutch itself runs in the
first, so the addresses here are never sought on a real network.
"""

import os
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from dnslib import QTYPE, RCODE, RR, A, DNSRecord

from hutch.util.relay import relay
from hutch.util.threads import start_thread
from tests.support.commands import HUTCH, run_command
from tests.support.homes import open_folder
from tests.support.namespaces import Namespaces
from tests.support.sites import Site, authority

pytestmark = [pytest.mark.root, pytest.mark.slow]

MACHINE, PUBLIC, PRIVATE, MIRROR = "11.0.0.2", "11.0.0.1", "10.9.0.1", "10.9.0.2"
LINK_LOCAL = "169.254.9.9"
ZONE = {
    **dict.fromkeys(["www.public.test", "ads.public.test"], PUBLIC),
    **dict.fromkeys(["mirror.test", "files.mirror.test"], MIRROR),
    "wiki.test": PRIVATE,
    **dict.fromkeys(["payroll.test", "payroll.corp", "payroll.office.test"], MIRROR),
    "loop.test": "127.0.0.1",
    "link.test": LINK_LOCAL,
    "machine.test": MACHINE,
}


def socket_in(namespaces, address, kind=socket.SOCK_STREAM):
    made = namespaces.in_network(lambda: socket.socket(type=kind))
    if address:
        made.bind(address)
        if kind == socket.SOCK_STREAM:
            made.listen()
    return made


def forever(step):
    def loop():
        with suppress(OSError):
            while True:
                step()

    threading.Thread(target=loop, daemon=True).start()


@pytest.fixture(scope="module")
def internet():
    with ExitStack() as stack:
        folder = stack.enter_context(open_folder("internet"))
        machine, world = (stack.enter_context(Namespaces(folder, "net")) for _ in range(2))
        machine.run(
            *("sh", "-ec"),
            f"""ip link add out type veth peer name in netns {world.pid}
            ip address add {MACHINE}/24 dev out; ip link set lo up; ip link set out up
            ip route add default via {PUBLIC}""",
        )
        more = "".join(f"; ip address add {a} dev lo" for a in (PRIVATE, MIRROR, LINK_LOCAL))
        world.run(
            *("sh", "-ec"),
            f"ip address add {PUBLIC}/24 dev in; ip link set lo up; ip link set in up{more}",
        )
        machine.replace_file("/etc/resolv.conf", f"nameserver {PUBLIC}\nsearch office.test\n")
        (folder / "company.pem").write_bytes(authority().certificate)

        def site(where, port, **options):
            return stack.enter_context(Site(listener=socket_in(where, ("", port)), **options))

        net = SimpleNamespace(machine=machine, folder=folder, asked=[], proxied=[], socks=[])
        net.sites = [site(world, 80), site(world, 443, tls=authority()), site(world, 8443)]
        net.own_site = site(machine, 80)
        resolver = stack.enter_context(socket_in(world, (PUBLIC, 53), socket.SOCK_DGRAM))
        proxy = stack.enter_context(socket_in(world, (PRIVATE, 3128)))
        secure_proxy = stack.enter_context(socket_in(world, (PRIVATE, 3129)))
        socks_proxy = stack.enter_context(socket_in(world, (PRIVATE, 1080)))

        def resolve():
            packet, sender = resolver.recvfrom(4096)
            reply = DNSRecord.parse(packet).reply()
            net.asked.append(name := str(reply.q.qname).rstrip("."))
            if name not in ZONE:
                reply.header.rcode = RCODE.NXDOMAIN
            elif reply.q.qtype == QTYPE.A:
                reply.add_answer(RR(name, rdata=A(ZONE[name])))
            resolver.sendto(reply.pack(), sender)

        def forward(accepted):
            """Every name is on the world's loopback. As in Squid, CONNECT is for port 443."""
            with accepted as client, socket_in(world, None) as server:
                net.proxied.append((head := client.recv(65536)).decode())
                is_tunnel = head.startswith(b"CONNECT")
                server.connect(("127.0.0.1", 443 if is_tunnel else 80))
                if is_tunnel:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(head)
                with suppress(OSError):
                    relay(client, server)

        def forward_socks(client):
            """SOCKS5 with a password. It notes the login and the target's address or name."""
            with client, socket_in(world, None) as server, suppress(OSError):
                client.recv(512)
                client.sendall(b"\5\2")
                login = client.recv(512)
                client.sendall(b"\1\0")
                request = client.recv(512)
                is_name = request[3] == 3
                target = request[5:-2].decode() if is_name else socket.inet_ntoa(request[4:8])
                net.socks.append((login, target))
                server.connect(("127.0.0.1", int.from_bytes(request[-2:])))
                client.sendall(b"\5\0\0\1" + bytes(6))
                relay(client, server)

        forever(resolve)
        forever(lambda: forward(proxy.accept()[0]))
        tls = authority().server_context("wiki.test")
        forever(lambda: forward(tls.wrap_socket(secure_proxy.accept()[0], server_side=True)))
        forever(lambda: start_thread(forward_socks, socks_proxy.accept()[0]))
        try:
            yield net
        finally:
            hutch(net, folder, "worker", "stop")


def hutch(net, cwd, *args, program=(HUTCH,), **variables):
    variables = {
        "HUTCH_HOME": str(net.folder / "home"),
        "SSL_CERT_FILE": str(net.folder / "company.pem"),
        "PIP_INDEX_URL": "https://me:password@mirror.test/simple",
        **{name: "" for name in os.environ if name.lower().endswith("_proxy")},
        **variables,
    }
    argv = net.machine.command(["env", f"--chdir={cwd}", *program, *args])
    return run_command(argv, env=variables, check=False)


@pytest.fixture
def inside(internet, repo):
    """Creates an environment on that machine. Returns a function that runs `hutch` about it."""

    def create(config="", **variables):
        repo.configure(config, trust=False)
        made = hutch(internet, repo.path, "create", **variables)
        assert made.returncode == 0, made.stderr
        internet.asked.clear()
        name = made.stdout.strip()
        return lambda command, *args: hutch(internet, repo.path, *command.split(), name, *args)

    return create


def reached(run, *urls):
    script = 'for url; do curl -fso /dev/null --max-time 20 "$url" && echo "$url"; done; true'
    return run("exec", "--", "sh", "-c", script, "sh", *urls).stdout.split()


def test_open_is_the_public_internet_and_the_users_mirrors(internet, inside):
    run = inside()
    public = ["http://www.public.test", "https://www.public.test", f"http://{PUBLIC}:8443"]
    mirrors = ["https://mirror.test", "http://files.mirror.test"]
    near = ["wiki.test", PRIVATE, "loop.test", "link.test", LINK_LOCAL, "machine.test", MACHINE]
    near += ["payroll.test", MIRROR, "mirror.test:8443", "[::ffff:10.9.0.1]", "0x0a090001"]
    assert reached(run, *public, *mirrors, *near) == public + mirrors
    assert internet.own_site.connections == 0
    refused = run("network log", "--refused", "--json").json()
    assert {each["host"] for each in refused} == {each.partition(":")[0] for each in near[:10]}
    as_another_site = run("exec", "--", "curl", "-s", "-H", "Host: payroll.test", "mirror.test")
    assert "it asked a package mirror for payroll.test" in as_another_site.stdout

    assert run("exec", "-c", "echo $PIP_INDEX_URL").stdout == "https://mirror.test/simple\n"
    assert run("exec", "--", "curl", "-s", "missing.test").returncode == 6

    run("allow", "wiki.test:80", "loop.test", f"{MACHINE}:80")
    assert reached(run, *near) == ["wiki.test", "machine.test", MACHINE]


def test_a_cache_of_the_public_indexes_does_not_open_the_networks_own_sites(
    internet, inside, tmp_path
):
    (tmp_path / "pip").write_text(
        "#!/bin/sh\necho '--index-url URL (default https://mirror.test/simple)'\n"
    )
    (tmp_path / "pip").chmod(0o755)
    run = inside(PATH=f"{tmp_path}:{os.environ['PATH']}", PIP_INDEX_URL="")
    # Nothing tells the second from another package registry.
    public = ["mirror.test", "payroll.test"]
    assert reached(run, *public, MIRROR, "payroll.corp", "payroll.office.test", "payroll") == public


def test_a_refused_name_is_refused_at_once_and_never_looked_up(internet, inside):
    run = inside('[network]\nallow = ["*.public.test"]\ndeny = ["ads.public.test"]\n')
    urls = [
        f"{scheme}://{name}.test" for name in ("data", "ads.public") for scheme in ("http", "https")
    ]
    assert reached(run, *urls, PUBLIC, "mirror.test", "www.public.test") == ["www.public.test"]
    assert set(internet.asked) == {"www.public.test"}

    ask_directly = f"""
import socket
question = bytes.fromhex("{DNSRecord.question("data.test", "TXT").pack().hex()}")
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.settimeout(30)
    udp.connect(("{PUBLIC}", 53)); udp.send(question); udp.recv(512)
    udp.connect(("{PUBLIC}", 443)); udp.send(question); udp.recv(512)"""
    assert "PermissionError" in run("exec", "--", "python3", "-c", ask_directly).stderr
    over_tcp = run("exec", "-c", "RES_OPTIONS=use-vc getent hosts data.test")
    assert over_tcp.stdout.startswith("198.19.")
    assert set(internet.asked) == {"www.public.test"}


def test_a_denied_name_is_not_reached_by_its_address_or_a_neighbours(internet, inside):
    run = inside('[network]\ndeny = ["ads.public.test"]\n')
    script = f"""curl -fs -H 'Host: ads.public.test' {PUBLIC} www.public.test
        curl -fs --resolve ads.public.test:443:{PUBLIC} https://ads.public.test
        curl -fs --connect-to ::www.public.test: https://ads.public.test
        curl -fs --http2-prior-knowledge -H 'Host: ads.public.test' www.public.test:8443
        curl -fs https://www.public.test"""
    done = run("exec", "-c", script)
    assert done.stdout == "hello from www.public.test\n"
    assert "unencrypted HTTP/2 could ask for another site" in done.stderr


def test_the_users_proxy_is_used_within_the_rules(internet, inside):
    proxy = f"http://me:pass%40word@{PRIVATE}:3128"
    mirror = {"PIP_INDEX_URL": "http://packages.corp/simple"}
    run = inside(http_proxy=proxy, https_proxy=proxy, no_proxy="public.test", **mirror)
    urls = ["https://far.test", "http://far.test/a", "https://www.public.test"]
    assert reached(run, *urls, "https://wiki.test", f"{PRIVATE}:3128") == urls
    tunnel, plain = internet.proxied
    assert tunnel.startswith("CONNECT far.test:443 ") and plain.startswith(
        "GET http://far.test:80/a "
    )
    assert all("Proxy-Authorization: Basic bWU6cGFzc0B3b3Jk" in head for head in (tunnel, plain))
    assert "proxy" not in run("exec", "--", "env").stdout.lower()

    # Only the proxy can resolve these, and they cannot be public.
    internal = ["packages.corp", "https://wiki.corp", "intranet", "db.internal/a", "db.internal/b"]
    assert reached(run, *internal) == internal[:1]
    run("allow", "wiki.corp", "GET db.internal/a")
    assert reached(run, *internal) == ["packages.corp", "https://wiki.corp", "db.internal/a"]


def test_other_kinds_of_proxy_are_used_or_are_an_error(internet, inside):
    urls = ["https://www.public.test", "http://far.test"]
    assert reached(inside(all_proxy=f"socks5://me:word@{PRIVATE}"), *urls) == urls
    # The proxy gets the address that was checked, where there is one.
    assert internet.socks == [(b"\1\2me\4word", each) for each in (PUBLIC, "far.test")]
    assert "proxy-authorization" not in internet.sites[0].seen[-1].headers

    internet.proxied.clear()
    assert reached(inside(all_proxy="https://wiki.test:3129"), *urls) == urls
    assert [head.split()[0] for head in internet.proxied] == ["CONNECT", "GET"]

    run = inside(ALL_PROXY=f"socks4://me:word@{PRIVATE}")
    before = [site.connections for site in internet.sites]
    done = run("exec", "--", "curl", "-f", "https://www.public.test", "http://www.public.test")
    assert "the proxy cannot be used: ALL_PROXY names a kind of proxy other than" in done.stderr
    assert [site.connections for site in internet.sites] == before


def test_a_name_that_leads_to_a_private_address_needs_trust(internet, inside, repo):
    config = '[network]\nallow = ["wiki.test", "www.public.test"]\n'
    run = inside(config)
    done = run("exec", "--", "curl", "-fs", "wiki.test", "www.public.test")
    assert done.stdout == "hello from www.public.test\n"
    assert f"private address {PRIVATE}" in done.stderr and "`hutch trust`" in done.stderr

    asked = hutch(internet, repo.path, "trust", "--yes", "--json").json()["asks"]
    assert asked == [f"network.allow: wiki.test leads to the private address {PRIVATE}"]
    assert reached(inside(config), "wiki.test") == ["wiki.test"]


_PULL = """
import os, sys, hutch
from hutch.core.records import Caller
with hutch.open() as project:
    agent = project.create().acting_as(Caller("agent"))
    for name in sys.argv[1:]:
        for pull in (lambda: agent.configure(image=name), lambda: project.create(image=name)):
            try:
                pull()
            except hutch.Error as error:
                print(error.message)
        os.environ.pop("https_proxy", None)
"""


def test_a_registry_cannot_send_a_pull_inward(internet, repo):
    def registry(handler, seen):
        """/v2/PLACE/manifests/TAG redirects there. The host `ads` has its tokens on loopback."""
        if seen.headers["host"].startswith("ads"):
            handler.reply(b"", 401, {"WWW-Authenticate": 'Bearer realm="http://127.0.0.1/token"'})
        elif place := seen.target.split("/")[2]:
            handler.reply(b"", 307, {"Location": f"http://{place}/redirected"})
        else:
            handler.reply(b"{}")

    def pull(*names, **variables):
        done = hutch(
            internet, repo.path, *names, program=(sys.executable, "-c", _PULL), **variables
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    internet.sites[1].routes["v2"] = registry
    before = internet.own_site.connections
    places = ["127.0.0.1", "localhost", "loop.test", "wiki.test", "machine.test", LINK_LOCAL]
    names = [f"www.public.test/{place}" for place in places]
    unusable, _, *errors = pull(names[0], *names, "ads.public.test/a", https_proxy="ftp://far.test")

    assert "the proxy cannot be used: https_proxy" in unusable
    assert ["the network rules refuse" in each for each in errors[::2]] == [True] * 7, errors
    assert ["the registry refers to" in each for each in errors[1::2]] == [True] * 7, errors
    assert internet.own_site.connections == before
    assert "/redirected" not in internet.sites[0].targets

    internet.socks.clear()
    names = ["www.public.test/www.public.test", "www.public.test/wiki.corp"]
    *_, agents, users = pull(*names, all_proxy=f"socks5h://me:word@{PRIVATE}")
    assert "a name on a private network" in agents and "refers to wiki.corp:80" in users
    assert internet.sites[0].targets.count("/redirected") >= 2
    assert {target for _, target in internet.socks} == {"www.public.test"}
