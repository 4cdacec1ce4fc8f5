"""Commands, terminals and forwarded ports, with the real ssh."""

import asyncio
import random
import shlex
import socket

import asyncssh
import pytest

from hutch.ssh.client_config import settings
from tests.support import eventually
from tests.support.commands import run_command
from tests.support.openssh import BARE
from tests.support.servers import free_port
from tests.support.terminals import Terminal
from tests.support.web import fetch

SECRET = "a-value-to-keep-out-of-records"


def test_commands_and_terminals(connect, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    config = 'user = "1000"\nenv.MODE = "dev"\nlimits.command_seconds = 0.3\nbudget.steps = 2\n'
    env, ssh = connect(f'{config}secrets.TOKEN.from = "env://TOKEN"')
    data = random.Random(1).randbytes(3 << 20) + SECRET.encode() + SECRET[:9].encode()

    with ssh.shared():
        shown = ssh("sleep 0.5; echo $MODE $PWD $(id -u) $SHELL ${EDITOR-none}; echo bad >&2")
        assert (shown.stdout, shown.stderr) == ("dev /workdir 1000 /bin/sh none\n", "bad\n")
        assert ssh("cat", input=data, text=False).stdout == data
        piped = shlex.join(ssh.argv("ssh", ssh.host, "yes")) + " | head -1"
        assert run_command(["sh", "-c", piped]).stdout == "y\n"
        assert ssh("exit 7", check=False).returncode == 7
        assert ssh("kill -TERM $$", check=False).returncode == 143
        assert ssh.run("ssh", "-T", ssh.host, input="echo $((6 * 7))\n").stdout == "42\n"
        assert "no subsystem" in ssh.run("ssh", "-s", ssh.host, "other", check=False).stderr

        with Terminal(ssh.argv("ssh", "-t", ssh.host), "/", rows=30, columns=100) as terminal:
            terminal.expect(f"({env.id}) /workdir $ ")
            terminal.type("stty size; while [ \"$(stty size)\" != '40 90' ]; do sleep .05; done\n")
            terminal.expect("30 100")
            terminal.resize(40, 90)
            terminal.expect("/workdir $ ")
            terminal.type("echo be$((1))gun; sleep 600\n")
            terminal.expect("be1gun")
            terminal.type("\x03")
            terminal.expect("/workdir $ ")
            terminal.type("echo $TOKEN >/dev/null; echo typed >typed.txt; exit 3\n")
            assert terminal.wait() == 3

    # A lost connection hangs up. What ignores that goes on, and its log is masked.
    # The end of `sleep` can interrupt busybox as it opens the file: see docs/storage.md.
    on_hang_up = "until echo hup >hup.txt; do :; done; exit"
    with ssh.started(ssh.host, f"trap '{on_hang_up}' HUP; echo; sleep 600 & wait") as one:
        one.stdout.readline()
    eventually(lambda: "hup.txt" in env.diff())
    argv = ("sh", "-c", "(sleep .2; echo $TOKEN; exec sleep 600) & echo 'a  b'; exit 4")
    quoted = cli("ssh", env.id, "--", *argv, check=False)
    assert (quoted.stdout, quoted.returncode) == ("a  b\n", 4)
    assert eventually(lambda: env.logs(env.processes()[-1].name)) == "***\n"

    steps = list(env.steps(1))
    assert {(each.actor, each.ended_by, each.output) for each in steps} == {("user", None, "")}
    assert "typed.txt" in env.diff()
    assert env.run("true").exit_code == 0  # None of that counted against the budget.


def test_another_client(connect, tmp_path):
    """Unlike OpenSSH's, it sends signals, asks for holes, and has its own order for a link."""
    env, ssh = connect()

    async def interrupt():
        proxy = settings()["ProxyCommand"].replace("%n", ssh.host)
        options = {"known_hosts": None, "client_keys": None, "config": None}
        async with asyncssh.connect(ssh.host, proxy_command=proxy, **options) as connection:
            async with connection.start_sftp_client() as sftp:
                await sftp.symlink("README.md", "link")
                await sftp.get("link", tmp_path / "copy", follow_symlinks=True)
            script = "trap 'exit 9' USR1; cat; echo; sleep 600 & wait"
            process = await connection.create_process(script)
            process.stdin.write_eof()
            await process.stdout.readline()
            process.send_signal("USR1")
            return (await process.wait()).exit_status

    assert asyncio.run(interrupt()) == 9
    assert (tmp_path / "copy").read_text() == env.read("README.md")


def test_forwarding(connect, busybox_tar):
    web = f'image = "rootfs:{busybox_tar}"\ncommand = "httpd -f -p 80 -h /etc"\nports = [80]'
    env, ssh = connect(f"[services.web]\n{web}")
    env.start("httpd -f -p 3000 -h /workdir")
    env.start("nc -ll -p 3001 -e wc -c")
    own, service, counter, socks = (free_port() for _ in range(4))
    forwards = f"-L{own}:localhost:3000", f"-L{service}:web:80", f"-L{counter}:127.0.0.1:3001"

    with ssh.shared(*forwards, f"-D{socks}"):
        ssh("for p in 3000 3001; do until nc localhost $p; do sleep .05; done; done")
        assert fetch(own, "/README.md") == env.read("README.md")
        assert "root" in fetch(service, "/passwd")
        proxied = ("curl", "-sS", "--noproxy", "", "--socks5-hostname", f"127.0.0.1:{socks}")
        assert "root" in run_command([*proxied, "http://web/passwd"]).stdout
        with socket.create_connection(("127.0.0.1", counter)) as stream:
            stream.sendall(bytes(5 << 20))
            stream.shutdown(socket.SHUT_WR)
            assert stream.makefile().read() == f"{5 << 20}\n"

    # localhost is the environment's, and nothing leads back to this machine.
    with socket.create_server(("127.0.0.1", 0)) as mine:
        port = mine.getsockname()[1]
        closed = ssh.run("ssh", "-W", f"localhost:{port}", ssh.host, check=False)
        assert f"nothing listens on localhost:{port} in {env.id}" in closed.stderr
        argv = [*BARE, "DISPLAY=:99", "ssh-agent", "ssh", "-F", ssh.config]
        argv += "-A", "-Y", f"-R9000:localhost:{port}"
        script = "cat; echo ${SSH_AUTH_SOCK-none} ${DISPLAY-none}; ! nc localhost 9000"
        refused = run_command([*argv, ssh.host, script])
    assert refused.stdout == "none none\n"
    for name in ("remote forwarding (-R)", "agent forwarding (-A)", "X11 forwarding (-X)"):
        assert f"{name} is refused" in refused.stderr


@pytest.mark.slow
def test_an_ordinary_user(ordinary_user, busybox_tar):
    repo = ordinary_user.repo("ssh")
    repo.configure(f'image = "rootfs:{ordinary_user.give(busybox_tar)}"')
    repo.cli("create", "--name", "mine")
    repo.write("ssh_config", repo.cli("ssh", "--print-config").stdout)
    script = """
    rsync -e 'ssh -F ssh_config' -a src/ mine.hutch:copy/ &&
    echo 'rename src lib' | sftp -F ssh_config -b - mine.hutch >&2 &&
    ssh -F ssh_config mine.hutch ls copy/* lib/*
    """
    listed = ordinary_user.run(["sh", "-c", script], cwd=repo.path)
    assert listed.stdout == "copy/app.py\nlib/app.py\n"
