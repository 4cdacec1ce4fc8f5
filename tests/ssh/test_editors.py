"""What editors do over SSH, beside an agent that works."""

import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.core.records import Actor, Caller
from hutch.sdk.activity import take_notices
from hutch.sdk.host_names import full_host_name
from tests.support import eventually
from tests.support.commands import run_command
from tests.support.openssh import OpenSsh
from tests.support.servers import free_port

AGENT = Caller(Actor.AGENT, "coder")

# It keeps its log open, and saves in place what it is sent.
SERVER = """
import socketserver, sys
log = open(sys.argv[1] + "/log", "a", buffering=1)
class Save(socketserver.StreamRequestHandler):
    def handle(self):
        name, text = self.rfile.readline().decode().split()
        with open("/workdir/" + name, "w") as file:
            file.write(text)
        print("saved", name, file=log)
        self.wfile.write(b"saved")
server = socketserver.UnixStreamServer(sys.argv[1] + "/socket", Save)
print("listening", flush=True)
server.serve_forever()
"""


def authors(env):
    found = {}
    for step in env.steps(1):
        for each in (*step.files, *step.other_files):
            found.setdefault(each.path, set()).add(step.actor)
    return found


def test_vs_code(env, sockets):
    """It pipes a script to `ssh -T -D PORT HOST bash`, which leaves a server running."""
    ssh, agent, port = OpenSsh(sockets, full_host_name(env)), env.acting_as(AGENT), free_port()
    home = env.run("echo $HOME").stdout.strip() + "/.vscode-server"
    env.write("/tmp/server.py", SERVER)
    install = f"""
    mkdir -p {home}; cd {home}
    python3 /tmp/server.py {home} >out 2>&1 </dev/null &
    until grep -q listening out; do sleep .05; done; echo ready
    """

    def save(name):
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(str(sockets / "editor"))
            stream.sendall(f"{name} mine\n".encode())
            assert stream.recv(5) == b"saved"

    with ssh.shared(f"-D{port}", f"-L{sockets}/editor:{home}/socket"), ThreadPoolExecutor() as pool:
        with ssh.started("-T", ssh.host, "bash") as shell:
            shell.stdin.write(install.encode())
            assert shell.stdout.readline() == b"ready\n"
            agent.run("true")
            take_notices(agent)
            last = env.inspect().step
            assert agent.run("true").step.step == last + 1  # The server's files can wait.

            # The agent's command writes all the while, and sees the save at once.
            script = "until [ -e go ]; do date +%N >busy; sleep .01; done; cat README.md"
            running = pool.submit(agent.run, script)
            eventually(lambda: any(each.name == "busy" for each in env.list_files()))
            save("README.md")
            eventually(lambda: "README.md" in authors(env))
            ssh.sftp(f"put {ssh.config} go")
            result = running.result()
            assert (result.stdout, [each.path for each in result.step.files]) == ("mine", ["busy"])
            told = " ".join(take_notices(agent))
            assert "README.md (modified)" in told and "go (added)" in told
            assert "busy" not in told and "vscode" not in told
            shell.stdin.close()
            assert shell.wait() == 0

        # The server outlives the command that started it, and is still the person's.
        agent.start("while :; do date +%N >background; sleep .01; done")
        save("later")
        agent.write("written", "by a tool")
        eventually(lambda: "background" in authors(env))
        assert "later (added)" in " ".join(take_notices(agent))
    env.stop()

    found = authors(env)
    assert all(found[name] == {"user"} for name in ("README.md", "go", "later", f"{home}/log"))
    assert all(found[name] == {"agent"} for name in ("busy", "background", "written"))
    assert env.fork().read(f"{home}/log") == "saved README.md\nsaved later\n"


def test_zed(connect, tmp_path):
    """It shares one connection, and uploads its server to a path that starts at the home."""
    env, ssh = connect()
    (tmp_path / "server").write_text('#!/bin/sh\nread -r line; echo "$1 $line"\n')
    run_command(["gzip", tmp_path / "server"])
    server = ".zed_server/zed-remote-server"
    with ssh.shared():
        assert ssh("cd; sh -s", input='echo "$SHELL" $(uname -s)').stdout == "/bin/sh Linux\n"
        assert ssh(f"cd; {server} version", check=False).returncode == 127
        ssh("cd; mkdir -p .zed_server")
        ssh.sftp(f'put "{tmp_path}/server.gz" "{server}-1.gz"')
        ssh(
            f"cd; sh -c 'gunzip -f {server}-1.gz && chmod 755 {server}-1 && mv {server}-1 {server}'"
        )
        assert ssh(f"cd; {server} proxy", input="hello\n").stdout == "proxy hello\n"
    assert env.diff() == "" and take_notices(env.acting_as(AGENT)) == []


def test_what_the_agent_wrote_first_stays_the_agents(connect):
    env, ssh = connect()
    agent = env.acting_as(AGENT)
    changes = {
        "appended": lambda: ssh("echo user >>appended"),
        "mode": lambda: ssh("chmod +x mode"),
        "folder/in": lambda: ssh("mv folder moved"),
        "saved": lambda: ssh.sftp(f"put {ssh.config} saved"),
        "renamed": lambda: ssh.sftp("rename renamed other"),
    }
    script = f"""mkdir folder; for name in {" ".join(changes)}; do
        echo agent >$name; until [ -e go ]; do sleep .01; done; rm go; done; echo >last"""
    with ssh.shared(), ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, script)
        for name, change in changes.items():
            ssh(f"until [ -s {name} ]; do sleep .01; done")
            change()
            ssh("touch go")
        result = running.result()

    steps = list(env.steps(1))
    for name in changes:
        actors = [step.actor for step in steps for each in step.files if each.path == name]
        assert actors == ["agent", "user"], name
    assert "last" in [each.path for each in result.step.files]
    assert "the command's changes up to then" in result.step.notes[0]
    assert env.fork().read("appended") == "agent\nuser\n"


@pytest.mark.parametrize("seed", [9, 43])
def test_each_change_is_recorded_once_under_its_author(connect, seed):
    """Two shells change their own names in the same folders, and steps come at any time."""
    env, ssh = connect()
    agent, chance = env.acting_as(AGENT), random.Random(seed)
    env.run("for d in . d e; do for n in user agent; do mkdir -p $d/$n.2; echo >$d/$n.0; "
            "echo >$d/$n.2/in; done; done; mkfifo /tmp/in /tmp/out")  # fmt: skip
    first = env.inspect().step + 1
    agent.start("exec 3<>/tmp/in 4<>/tmp/out; sh <&3 >&4")
    changes = (
        "echo $RANDOM >{a}", "echo more >>{a}", "rm -rf {a}", "mv -T {a} {b}", "chmod +x {a}",
        "mkdir {a}; echo $RANDOM >{a}/in", "ln -sT /no/where {a}", "rm -rf {a}; mkdir {a}",
        "ln -T {a} {b}", "touch {a}",
    )  # fmt: skip
    with ssh.started(ssh.host, "sh") as shell:
        for _ in range(30):
            lines = {}
            for who in ("user", "agent"):
                a, b = (f"{chance.choice('.de')}/{who}.{chance.randrange(3)}" for _ in range(2))
                lines[who] = f"({chance.choice(changes).format(a=a, b=b)}) 2>/dev/null; echo\n"
            in_background = f"echo '{lines['agent']}' >/tmp/in; read line </tmp/out"
            shell.stdin.write(lines["user"].encode())
            agent.run(chance.choice((lines["agent"], in_background)))
            shell.stdout.readline()
        shell.stdin.close()
        shell.wait()
    listing = "find . -name .git -prune -o -print | sort | xargs stat -c '%N %a'"
    listing += "; grep -r . [dea-u]* | sort"
    live = agent.run(listing).stdout
    env.stop()

    assert env.fork().run(listing).stdout == live
    changed = [(each.path, step.actor) for step in env.steps(first) for each in step.files]
    assert {actor for _, actor in changed} == {"user", "agent"}
    assert [(path, actor) for path, actor in changed if actor not in path] == []


def test_open(cli, project, tmp_path):
    env = project.create(name=f"Open-{os.urandom(4).hex()}")
    (programs := tmp_path / "bin").mkdir()
    scripts = dict.fromkeys(("code", "cursor", "zeditor"), 'echo "${0##*/}" "$@"')
    # ssh takes the home from the user's account, and not from HOME.
    scripts["ssh"] = 'c=$HOME/.ssh/config; [ -e "$c" ] || c=none; exec /usr/bin/ssh -F "$c" "$@"'
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    variables = {"HOME": str(tmp_path), "PATH": f"{programs}:/usr/bin:/bin", "VISUAL": "cursor -w"}

    def opened(*options, **more):
        return cli("open", env.id, *options, env=variables, **more)

    assert "hutch ssh --install" in opened(check=False).stderr
    cli("ssh", "--install", env=variables)
    place = f"{env.id}.hutch/workdir"
    assert opened().stdout == f"cursor --folder-uri vscode-remote://ssh-remote+{place}\n"
    assert opened("--editor", "zed").stdout == f"zeditor ssh://{place}\n"
    assert "Choose one of code" in opened("--editor", "ed", check=False).stderr
    reached = run_command([programs / "ssh", f"{env.id.lower()}.hutch", "pwd"], env=variables)
    assert (reached.stdout, reached.stderr) == ("/workdir\n", "")
