"""What every runner must do. A test module gives the fixture `place`, and inherits the rest."""

import json
import os
import subprocess
import sys

import pytest

import hutch
from hutch import run_each
from hutch.core.config import Model
from hutch.errors import OverBudget, Refused
from hutch.sdk.host_names import host_name
from hutch.sdk.records import awaiting_trust
from hutch.wire.frames import HEADER, Kind
from hutch.wire.transport import Transport
from hutch.worker.maintenance.stamp import FORMAT
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.devcontainers import FILE, write_feature
from tests.support.docker_inside import engine_tar
from tests.support.openssh import OpenSsh
from tests.support.pictures import PNG
from tests.support.releases import earlier_release
from tests.support.repos import Repo
from tests.support.scripted_model import Call
from tests.support.servers import free_port
from tests.support.sites import Site
from tests.support.terminals import Terminal
from tests.support.web import fetch

SERVE = "httpd -f -p 3000 -h /workdir"


class OnRunner:
    """Turns the usual fixtures towards the place's runner."""

    @pytest.fixture
    def home(self, place, monkeypatch):
        for name, value in place.variables.items():
            monkeypatch.setenv(name, value)

    @pytest.fixture
    def configure(self, repo, place, busybox_tar):
        def configure(more=""):
            repo.configure(f'runner = "{place.runner}"\nimage = "rootfs:{busybox_tar}"\n{more}')

        return configure

    @pytest.fixture
    def env(self, project, configure):
        configure()
        return project.create("A test")


class Conformance(OnRunner):
    optional_needs = frozenset()
    """What this kind of runner may lack."""

    def test_a_dev_container(self, repo, project, configure):
        write_feature(repo, "tool", "echo $VERSION >/version")
        values = {"features": {"./tool": "2"}, "postStartCommand": "cp /version /started"}
        repo.write(FILE, json.dumps(values))
        configure(f'devcontainer = "{FILE}"')
        assert project.create().read("/started") == "2\n"

    def test_a_shared_install_and_an_applied_config(self, project, configure):
        install = 'install = ["cat /proc/sys/kernel/random/uuid > /stamp"]'
        configure(install)
        on_worker = {}  # Each worker of a cluster installs for itself.
        while (first := on_worker.get((second := project.create()).runner)) is None:
            on_worker[second.runner] = second
        assert first.read("/stamp") == second.read("/stamp")
        configure(f'{install}\nenv.NEW = "yes"')
        second.apply_config()
        assert second.run("echo $NEW").stdout == "yes\n"
        assert first.read("/stamp") != second.read("/stamp")

    def test_a_service_with_volumes(self, project, configure, busybox_tar):
        configure(
            f"""
            [services.web]
            image = "rootfs:{busybox_tar}"
            command = "echo started >>/www/data/log; exec httpd -f -p 80 -h /www"
            healthcheck.command = ["test", "-e", "/www/data/log"]
            ports = [80]
            localhost = ["8080:80"]
            volumes = [{{ from = "src", to = "/www/src" }}, {{ name = "data", to = "/www/data" }}]
            """
        )
        fork = (env := project.create()).fork()
        fork.write("src/page", "edited\n")
        served = fork.run("wget -qO- localhost:8080/src/page web/data/log")
        assert served.stdout == "edited\nstarted\nstarted\n"
        for each in (env, fork):
            each.delete(force=True)

    def test_steps(self, place, env, cli):
        failed = env.run("echo draft >note; cat >/etc/piped; echo bad >&2; exit 3", input="in")
        late = env.run("echo early; sleep 600", timeout=0.5)

        assert (failed.exit_code, failed.stderr) == (3, "bad\n")
        assert (late.timed_out, late.stdout) == (True, "early\n")
        assert env.run("chown 1234:99 note; stat -c %u:%g note").stdout == "1234:99\n"
        assert env.run("mv src lib && ls lib").stdout == "app.py\n"
        assert cli("exec", env.id, "--", "cat", "note", "/etc/piped").stdout == "draft\nin"
        assert [each["runner"].partition("#")[0] for each in cli("list", "--json").json()] == [
            place.runner
        ]

    def test_docker_works_or_names_what_is_missing(self, place, project, configure, busybox_tar):
        configure("docker = true")
        env = project.create()
        env.copy_in(busybox_tar, "/tmp/box.tar")

        ran = env.run("docker import /tmp/box.tar box && docker run --rm box echo inside")

        if place.runner.startswith(("local", "ssh")):  # They have this machine's programs.
            assert ran.stdout.endswith("inside\n")
        else:
            assert "neither the image nor the runner" in ran.step.notes[0]
        assert env.run("unshare -Urm mount -t tmpfs none /tmp").exit_code == 0
        env.delete(force=True)

    def test_it_is_an_ssh_host(self, env, repo, tmp_path):
        env.start(SERVE)
        ssh, port = OpenSsh(tmp_path, host_name(env), bare=False), free_port()
        with ssh.shared(f"-L{port}:localhost:3000"):
            ssh.run("rsync", repo.path / "README.md", f"{ssh.host}:synced")
            ssh.sftp("rename synced moved")
            assert ssh("cat - moved", input="in ").stdout == "in " + env.read("README.md")
            assert fetch(port, "/moved") == env.read("README.md")

    def test_a_scratch_project_goes_with_its_owner(self, place, home, busybox_tar):
        config = {"runner": place.runner, "image": f"rootfs:{busybox_tar}"}
        program = f"""
import asyncio, hutch.aio
env = hutch.scratch({config!r}).create()
run = hutch.aio.Environment(env).run
for size in (1, 1, 5_000_000):
    assert len(asyncio.run(run(f"yes | head -c {{size}}")).stdout) == size
env.write("a", b"\\xff")
assert env.run("cat a").stdout_bytes == b"\\xff" and env.stat("a").size == 1 and "b/a" in env.diff()
env.run("echo; sleep 600", on_output=lambda *_: print(env.project.id, flush=True))
"""

        def projects():
            return {each.project for each in hutch.list_all().environments}

        with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as owner:
            try:
                id = owner.stdout.readline().decode().strip()
                assert id in projects()
            finally:
                owner.kill()
        eventually(lambda: id not in projects())

    def test_copying_between_environments(self, env, project, cli):
        other = project.create(runner="local")
        env.run("mkdir -m 700 d; echo x >d/x; chmod 751 d/x; ln d/x d/y; ln -s x d/link")
        facts = "stat -c '%a %h' {0}/x {0}/y; stat -c %a {0}; readlink {0}/link"

        cli("cp", f"{env.id}:d", f"{other.id}:")
        cli("cp", f"{other.id}:d", f"{env.id}:back")
        missing = cli("cp", f"{env.id}:missing", f"{other.id}:", check=False)
        other.write(".git/own", "")
        cli("cp", f"{other.id}:.", f"{env.id}:")

        for place, folder in ((other, "d"), (env, "back")):
            assert place.run(facts.format(folder)).stdout == "751 2\n751 2\n700\nx\n"
        assert missing.returncode == 1 and "missing" in missing.stderr
        assert env.run("test -e .git/own").exit_code == 1

    def test_a_conversation_goes_on_in_a_fork(self, env, model):
        settings = Model(name="scripted", base_url=model.base_url)
        model.play(Call("run_cmd", command="echo '*.json' >.gitignore; touch data.json"))
        run_each([env], "First", models=[settings])
        run_each([env.fork()], "Second", models=[settings], resume=True)

        (result,) = model.requests[-1].results
        assert len(model.requests) == 3 and "not handed over to the user: data.json" in result

    def test_users(self, env):
        made = env.run("cp /bin/busybox /tmp/x && chown 339315 /tmp/x && sudo -u nobody id -un")

        assert made.stdout == "nobody\n"
        assert "kept their owner" in made.step.notes[0]
        assert env.run("grep NoNewPrivs /proc/self/status").stdout.split()[1] == "0"
        assert "127.0.0.1" in env.run("nslookup app.localhost").stdout

    def test_links_and_new_variables(self, env):
        env.run("echo 1 >/etc/x; ln /etc/x /etc/y")
        fork = env.fork()
        fork.configure(env={"NEW": "2"})

        assert fork.run("echo $NEW >>/etc/x; cat /etc/y").stdout == "1\n2\n"

    def test_a_step_is_one_round_trip(self, env, monkeypatch):
        sent, write = [], Transport.write_packed
        monkeypatch.setattr(Transport, "write_packed", lambda *a: [sent.append(a[1]), write(*a)])

        env.run("echo out; echo new >file")

        (frames,) = sent
        length, _, kind, _ = HEADER.unpack_from(frames)
        assert (Kind(kind), len(frames)) == (Kind.CALL, HEADER.size + length)

    def test_large_data_passes_both_ways(self, env, cli):
        data = os.urandom(6 << 20)

        assert cli("exec", env.id, "--", "cat", input=data, text=False).stdout == data

    def test_git(self, env, repo):
        env.write("src/app.py", "print('changed')\n")

        eventually(lambda: repo.git("show", f"hutch/{env.id}:src/app.py") == "print('changed')")
        assert repo.read("src/app.py") == 'print("hello")\n'
        assert "+print('changed')" in env.diff()
        env.merge()
        assert repo.read("src/app.py") == "print('changed')\n"

    def test_merge_keeps_the_commit_that_a_sync_made_inside(self, env, repo):
        env.retitle("First part")
        env.write("first", "1")
        repo.write("other", "1")
        head = repo.commit()
        env.sync(rebase=True)
        env.write("second", "2")

        env.merge(rebase=True, message="The rest")

        assert repo.git("log", "--format=%s", f"{head}..") == "The rest\nFirst part"

    def test_checks_judge_the_merged_files(self, project, repo, configure):
        configure('[checks]\nboth = "cat mine theirs && test ! -e ignored.log"')
        env = project.create()
        env.run("echo work >theirs; touch ignored.log")
        assert env.check()[0].status == "failed"
        repo.write("mine", "user\n")
        repo.commit()

        assert env.merge(check=True).checks[0].output == "user\nwork\n"

    def test_sync_needs_no_git_in_the_image(self, env, repo):
        env.write("README.md", "agent\n")
        repo.write("other", "1")
        repo.git("tag", "v1", "-m", "One", repo.commit())
        assert env.sync(rebase=True)[0].details["conflicts"] == []
        assert "refs/tags/v1" in env.run("head /.hutch/objects/origin/*").stdout

        repo.write("README.md", "user\n")
        commit = repo.commit()
        assert env.sync()[0].details["conflicts"] == ["README.md"]
        assert env.read(".git/MERGE_HEAD").strip() == commit
        env.write("README.md", "both\n")
        env.merge()
        assert repo.read("README.md") == "both\n"

    def test_deleting_names_what_would_be_lost(self, env, cli):
        env.write("nest/.git/HEAD", "ref: refs/heads/main\n")

        assert "the nested repository nest/" in cli("delete", env.id, check=False).stderr
        listed = {each["id"]: each["runner"] for each in cli("list", "--all", "--json").json()}
        assert listed[env.id] == env.runner

        env.delete_file("nest")
        env.fork().delete()

    def test_fork_and_rewind(self, env):
        first = env.run("echo one >/opt-file; echo one >file").step.step
        env.run("echo two >/opt-file; echo two >file")
        fork = env.fork()

        env.rewind(first)

        assert fork.runner == env.runner
        assert env.run("cat /opt-file file").stdout == "one\none\n"
        assert fork.run("cat /opt-file file").stdout == "two\ntwo\n"

    def test_ports(self, env):
        env.start(SERVE, ports=[3000])
        port = env.ports()[3000]

        assert eventually(lambda: fetch(port, "/README.md")) == "# Sample\n"
        env.write("README.md", "edited")
        assert fetch(port, "/README.md") == "edited"
        port = free_port()
        assert env.forward({3000: port}) == {3000: port}
        assert fetch(port, "/README.md") == "edited"
        assert env.forward(remove=[3000]) == {}
        env.stop()
        env.start(SERVE, ports={3000: port})
        assert eventually(lambda: fetch(port, "/README.md")) == "edited"
        env.stop()
        assert env.ports() == {}
        assert fetch(port) is None

    def test_terminal(self, env, repo):
        with Terminal([HUTCH, "terminal", env.id], repo.path, rows=31, columns=97) as terminal:
            terminal.expect("# ")
            terminal.type("stty size >size; exit\n")
            assert terminal.wait() == 0

        assert env.read("size") == "31 97\n"

    def test_a_folder_variables_and_processes_are_kept(self, env):
        script = "cd src; export A=kept; sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid"
        (name,) = env.run(script, persistent=True).left_running
        show = 'echo "$PWD,$A,$(id -u)"; kill -0 "$(cat /tmp/pid)"'

        assert env.fork().run(show, persistent=True).stdout == "/workdir/src,kept,0\n"
        assert env.run(show, user="1234", cwd="/tmp", env={"A": "a"}).stdout == "/tmp,a,1234\n"
        assert env.run(show).exit_code == 0
        env.stop(name)
        assert env.run(show).exit_code == 1

    def test_an_interactive_program(self, env, repo):
        env.start('while read -r line; do eval "$line"; done', name="loop", tty=True)

        env.send_input("loop", "echo $((6 * 7))\n")

        eventually(lambda: env.screen("loop").endswith("\n42"))
        with Terminal([HUTCH, "attach", env.id, "loop"], repo.path, 31, 97) as terminal:
            terminal.expect("42")
            terminal.type("stty size; exit 7\r")
            terminal.expect("31 97")
            assert terminal.wait() == 7

    def test_file_tools(self, env):
        env.write("src/a.txt", b"one\r\ntwo\r\n")
        env.write("src/a.png", PNG)

        env.edit_many("src/a.txt", [("one", "1"), ("two", "2\n3")])

        assert env.read_bytes("src/a.txt") == b"1\r\n2\r\n3\r\n"
        assert env.view("src/a.png").pixels == (3, 2)
        assert [each.name for each in env.list_files(glob="a.*")] == ["src/a.png", "src/a.txt"]
        assert [(m.before, m.after) for m in env.search("^2", context=1)] == [(["1"], ["3"])]

    def test_network_bound_and_secrets(self, place, project, configure, monkeypatch):
        monkeypatch.setenv("BOUND", "the-bound-secret")
        monkeypatch.setenv("PLAIN", "the-plain-secret")
        listener = place.listen()
        address, port = listener.getsockname()
        configure(f"""
            [network]
            allow = ["api.test:{port}"]
            hosts = {{ "api.test" = "{address}", "other.test" = "{address}" }}
            [secrets]
            BOUND = {{ from = "env://BOUND", hosts = ["http://api.test:{port}"] }}
            PLAIN = {{ from = "env://PLAIN" }}
        """)
        env = project.create()
        get = 'wget -qO- --header "Authorization: Bearer $BOUND"'

        with Site(listener=listener) as api:
            allowed = env.run(f"{get} http://api.test:{port}/")
            refused = env.run(f"{get} http://other.test:{port}/")

        assert (allowed.stdout, refused.exit_code) == ("hello from api.test\n", 1)
        assert [each.headers["authorization"] for each in api.seen] == ["Bearer the-bound-secret"]
        assert {(each.host, each.allowed) for each in refused.step.network} == {
            ("other.test", False)
        }
        assert env.run('echo "$BOUND" | grep -c "the-bound"').stdout == "0\n"
        assert env.run('echo "$PLAIN" | tr a-z A-Z').stdout == "THE-PLAIN-SECRET\n"
        assert "the-plain-secret" not in env.run("env").stdout

    def test_an_included_key_stays_out_of_a_push(self, project, repo, configure, tmp_path):
        remote = Repo(tmp_path / "remote.git", "--bare")
        configure('files.include = [".env"]')
        repo.write(".env", "API_KEY=the-included-key\n")
        env = project.create()
        env.run("cat .env")

        env.push(str(remote.path))

        assert "API_KEY=***" in remote.git("log", "-p", f"refs/hutch/shared/{env.id}/records")
        assert "the-included-key" not in remote.git("log", "-p", "--all") + env.report()
        env.run("cp .env copy")
        with pytest.raises(Refused, match="API_KEY from"):
            env.merge()

    def test_a_pull_moves_an_environment_forward(self, project, env, tmp_path):
        remote = str(Repo(tmp_path / "remote.git", "--bare").path)
        behind = env.fork()
        behind.write("mine.log", "mine\n")
        env.run("echo new > new; echo tool > /etc/tool")
        env.push(remote)

        project.pull(env.id, remote=remote, name=behind.id)
        awaiting_trust(project)[0].trust()

        assert behind.run("cat mine.log new /etc/tool").stdout == "mine\nnew\ntool\n"

    def test_budget(self, project, configure):
        configure("budget.steps = 2")
        env = project.create()

        with pytest.raises(OverBudget):
            for _ in range(3):
                env.run("true")

    def test_memory_limit(self, project, configure):
        configure('limits.memory = "64M"')
        env = project.create()

        assert env.run("dd if=/dev/zero of=/dev/null bs=400M count=1").exit_code != 0
        assert env.run("dd if=/dev/zero of=/dev/null bs=4M count=1").exit_code == 0

    def test_a_module(self, env, repo, cli):
        source = "import hutch\n@hutch.function\ndef who(env):\n    return env.run('id -u')\n"
        repo.write(".hutch/module.py", source)

        assert cli("shell", "--env", env.id, "-c", "who").stdout == "0\n"

    def test_every_need_is_met(self, place):
        findings = place.cli("runner", "check", place.runner, "--json").json()

        assert {each["runner"].partition("#")[0] for each in findings} == {place.runner}
        assert {each["need"] for each in findings if not each["ok"]} <= self.optional_needs


class Upgrade(OnRunner):
    """Installs a second release, which is slow. Remote runners all do that with the same script."""

    def test_another_release_is_replaced_once_nothing_runs(self, place, env, repo, cli, tmp_path):
        other = earlier_release(tmp_path, store_format=FORMAT)
        stop = ("worker", "stop", "--on", place.runner)
        cli(*stop)
        cli("worker", "stop")
        script = "echo kept >file; echo started; read line; echo $line"
        with subprocess.Popen(
            [*other.argv, "exec", env.id, "-c", script],
            cwd=repo.path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as running:
            assert running.stdout.readline() == b"started\n"
            refused = cli("exec", env.id, "--", "true", check=False)
            assert running.communicate(b"unharmed\n")[0] == b"unharmed\n"
        assert "`hutch worker stop`" in refused.stderr

        assert cli("exec", env.id, "--", "cat", "file").stdout == "kept\n"

        cli(*stop)
        cli("worker", "stop")
        other.cli("exec", "--background", env.id, "-c", "echo late >late; sleep 600", cwd=repo.path)
        other.cli("exec", env.id, "-c", "until [ -e late ]; do sleep 0.05; done", cwd=repo.path)
        refused = cli("exec", env.id, "--", "true", check=False)
        assert "processes or agents are running there" in refused.stderr
        cli(*stop)
        assert env.read("late") == "late\n"


class EngineInImage(OnRunner):
    """For a runner that has crun, but no engine."""

    def test_docker_comes_from_the_image(self, place, repo, project, busybox_tar):
        repo.configure(f'runner = "{place.runner}"\nimage = "rootfs:{engine_tar()}"\ndocker = true')
        env = project.create()
        env.copy_in(busybox_tar, "/tmp/box.tar")
        served = env.run(
            """set -e; docker import /tmp/box.tar box; docker network create own
            docker run -d --name web --network own -v $PWD:/w box httpd -f -h /w
            docker run --network own box sh -c 'until wget -qO- web/README.md; do sleep 1; done'
            docker run box nslookup -type=a host.hutch.internal""",
            timeout=120,
        )

        assert "# Sample" in served.stdout, served.stderr
        assert "Address: 198.19." in served.stdout
        env.run("mv /usr/bin/dockerd /tmp; docker kill web")
        env.stop()
        assert "the runner lacks dockerd" in env.run("docker ps").stderr
        env.delete(force=True)
