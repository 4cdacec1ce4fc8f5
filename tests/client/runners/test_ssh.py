import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from hutch import __version__
from hutch.client.runners.bundle import build_name
from hutch.errors import Disconnected
from hutch.sdk.project import context_of
from hutch.wire.messages.worker import GetStatus
from tests.client.runners.conformance import SERVE, Conformance
from tests.support import eventually, runners
from tests.support.cache import run
from tests.support.scripted_model import Call
from tests.support.web import fetch

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.xdist_group("ssh")]


@pytest.fixture(scope="module")
def place():
    with runners.ssh() as place:
        yield place


def link_pid(cli):
    return cli("worker", "status", "--json").json()["link_pid"]


def ssh_pids(cli):
    """The link's children that are `ssh`."""
    return [int(pid) for pid in run("pgrep", "--parent", link_pid(cli), "--exact", "ssh").split()]


def received_bytes(cli):
    """What the link's `ssh` has read, from both sides."""
    return int(Path(f"/proc/{ssh_pids(cli)[0]}/io").read_text().split()[1])


def run_and_interrupt(env, interrupt):
    def on_output(*_):
        threading.Thread(target=interrupt).start()

    with pytest.raises(Disconnected, match="ssh://server was lost"):
        env.run("echo once >>runs; echo begun; sleep 600", on_output=on_output)


class TestSsh(Conformance):
    def test_the_worker_is_the_remote_users_own(self, place, env):
        files = place.server.home / ".local/share/hutch/runner"

        assert {each.name for each in files.iterdir()} == {"code", "worker"}
        assert files.stat().st_uid != 0

    def test_every_call_shares_one_connection(self, env, cli):
        before = ssh_pids(cli)

        with ThreadPoolExecutor(4) as threads:
            outputs = threads.map(lambda n: cli("exec", env.id, "--", "echo", n).stdout, "abcd")

        assert list(outputs) == ["a\n", "b\n", "c\n", "d\n"]
        assert ssh_pids(cli) == before
        assert len(before) == 1

    def test_only_missing_objects_are_sent(self, repo, project, configure, cli):
        repo.write("large", os.urandom(3 << 20))
        configure()
        project.create()
        repo.write("small", "new")
        repo.commit()
        before = received_bytes(cli)

        assert project.create().read("small") == "new"
        assert received_bytes(cli) - before < 1 << 20

    def test_a_step_whose_stream_is_cut_is_not_run_again(self, env, cli):
        (ssh,) = ssh_pids(cli)

        run_and_interrupt(env, lambda: os.kill(ssh, signal.SIGKILL))

        assert env.read("runs") == "once\n"

    def test_a_stream_that_goes_silent_is_given_up(self, env, cli):
        cli("worker", "stop")
        cli("list", env={"HUTCH_RUNNER_SECONDS": "3"})
        frozen = []

        def freeze():
            frozen.extend(ssh_pids(cli))
            os.kill(frozen[-1], signal.SIGSTOP)

        try:
            run_and_interrupt(env, freeze)
        finally:
            with suppress(ProcessLookupError):
                os.kill(frozen[-1], signal.SIGKILL)

        assert env.read("runs") == "once\n"

    def test_tunnels_come_back_with_nobody_asking(self, env, cli):
        env.start(SERVE, ports=[3000])
        port = env.ports()[3000]
        eventually(lambda: fetch(port, "/README.md"))

        os.kill(ssh_pids(cli)[0], signal.SIGKILL)

        assert eventually(lambda: fetch(port, "/README.md")) == "# Sample\n"
        env.stop()

    def test_a_detached_run_outlives_the_link(self, repo, configure, cli, model):
        model.key = "the-key"
        configure(model.config() + 'api_key = "env://KEY"\n[secrets.TOKEN]\nfrom = "env://TOKEN"')
        away, finished = threading.Event(), threading.Event()
        command = Call("run_cmd", command="echo $TOKEN | tr a-z A-Z >seen")
        model.play(lambda _: away.wait(120) and command, lambda _: finished.set() or "Done.")
        secrets = {"KEY": "the-key", "TOKEN": "the-token"}
        name = cli("run", "--detach", "Work", env=secrets).stdout.strip()

        for pid in (link_pid(cli), *ssh_pids(cli)):
            os.kill(pid, signal.SIGKILL)
        away.set()

        assert finished.wait(120)
        assert link_pid(cli) is None
        eventually(lambda: cli("list", "--json").json()[0]["status"] == "finished")
        eventually(lambda: repo.git("show", f"hutch/{name}:seen") == "THE-TOKEN")

    def test_a_restart_of_the_worker_pauses_a_detached_run(self, place, configure, cli, model):
        configure(model.config())
        over = threading.Event()
        model.play(lambda _: over.wait(120) and "Too late.")
        name = cli("run", "--detach", "Work").stdout.strip()
        eventually(lambda: model.requests)

        cli("worker", "stop", "--on", place.runner)
        over.set()

        eventually(lambda: [each["status"] for each in cli("list", "--json").json()] == ["paused"])
        model.play(Call("run_cmd", command="echo yes >resumed"), "Done.")
        cli("resume", name)
        eventually(lambda: cli("list", "--json").json()[0]["status"] == "finished")
        assert cli("exec", name, "--", "cat", "resumed").stdout == "yes\n"

    def test_an_older_worker_is_upgraded(self, place, env, cli, project):
        env.write("kept", "yes")
        cli("worker", "stop", "--on", place.runner)
        root = place.server.home / ".local/share/hutch/runner"
        older = (root / "code" / build_name()).rename(root / "code/older")
        module = next(older.glob("lib/*/site-packages/hutch/core/version.py"))
        module.write_text(module.read_text().replace(__version__, "0.0.1"))
        run(
            *place.server.command.split(),
            "server",
            f"{older}/bin/python -m hutch.worker {root}/worker",
        )

        assert env.read("kept") == "yes"
        assert (
            context_of(project).workers.connection(env.runner).call(GetStatus()).version
            == __version__
        )

    def test_a_refused_login_is_explained(self, cli):
        added = cli("runner", "add", "ssh://nobody@server", check=False)

        assert added.returncode == 1
        assert "Permission denied" in added.stderr
        assert "`ssh nobody@server python3 -V`" in added.stderr

    def test_removing_leaves_nothing_on_the_server(self, place, env, cli):
        env.run("mkdir /owned && touch /owned/file && chown -R 1234 /owned")

        cli("runner", "remove", place.runner, "--force")

        assert list((place.server.home / ".local/share/hutch").iterdir()) == []
