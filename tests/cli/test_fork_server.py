"""`hutch exec` and `hutch list` in a fork of a server. No caller may be able to tell."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hutch.cli.fork_server import IDLE_SECONDS, MAX_SERVERS
from hutch.sdk.daemons import daemon_status, fork_server_folder, stop_fork_servers
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.processes import is_alive
from tests.support.releases import next_release
from tests.support.terminals import Terminal

pytestmark = pytest.mark.skipif(
    "NoNewPrivs:\t0" not in Path("/proc/self/status").read_text(), reason="no server in a sandbox"
)

SERVER = b"hutch.cli.fork_server"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


class Calls:
    """Git is wrapped, to note which process ran the command, and with what."""

    def __init__(self, repo, folder):
        self._repo, self._folder = repo, folder
        (git := folder / "git").write_text(
            "#!/bin/sh\n"
            f"cat /proc/$PPID/cmdline >{folder}/parent; echo $PPID >{folder}/pid\n"
            f"(umask; ulimit -n; nice; pwd; env | grep -v FORK_SERVER | sort) >{folder}/given\n"
            'PATH=${PATH#*:} exec git "$@"\n'
        )
        git.chmod(0o755)

    def start(self, *args, served=True, before=(), env=None, **options):
        variables = os.environ | {"HUTCH_FORK_SERVER": str(int(served))} | (env or {})
        options = {"cwd": self._repo.path, "start_new_session": True} | PIPES | options
        return subprocess.Popen([*before, HUTCH, *args], env=variables, **options)

    def run(self, *args, input=b"", **options):
        with self.start(*args, **options) as process:
            return *process.communicate(input), process.returncode

    def warm(self, **options):
        eventually(lambda: self.run("list", **options) and self.was_served)

    @property
    def was_served(self):
        return SERVER in (self._folder / "parent").read_bytes()

    @property
    def pid(self):
        return int((self._folder / "pid").read_text())

    @property
    def given(self):
        return (self._folder / "given").read_bytes()


@pytest.fixture
def calls(repo, env, home, tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    yield Calls(repo, folder)
    stop_fork_servers(home)
    eventually(lambda: not servers(home))


def servers(home):
    """The pids of a state folder's servers and their forks."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if b"%b\0%b/" % (SERVER, bytes(home)) in file.read_bytes():
                found.append(int(file.parent.name))
    return found


def test_both_ways_give_the_same(calls, env, repo, tmp_path):
    cases = [
        (["exec", env.id, "-c", "cat; echo é >&2; exit 7"], {"input": os.urandom(1 << 20)}),
        (["exec", env.id, "--", "printf", b"%s\xff", ""], {"stdin": subprocess.DEVNULL}),
        (["exec", env.id, "-c", "true"], {"env": {"LARGE": "x" * 100_000, "ODD": "\udcff"}}),
        (["exec", "absent", "-c", "true"], {"cwd": repo.path / "src"}),
        (["list"], {"cwd": tmp_path}),
        (["list", "--quiet"], {}),
        (["exec", env.id], {}),
    ]
    calls.warm()
    for args, options in cases:
        served = calls.run(*args, **options), calls.given
        assert calls.was_served or args == ["exec", env.id]
        assert (calls.run(*args, served=False, **options), calls.given) == served
        assert not calls.was_served


def test_a_file_or_a_closed_pipe_as_output(calls, env, tmp_path):
    def outcomes(served):
        with open(file := tmp_path / "output", "wb", buffering=0) as output:
            output.write(b"before\n")
            calls.run("exec", env.id, "-c", "echo a", served=served, stdout=output, env=buffered)
            output.write(b"after\n")
        with calls.start("exec", env.id, "-c", "yes", served=served, env=buffered) as process:
            process.stdout.close()
            complaint = process.stderr.read()
        assert calls.was_served == served
        return file.read_bytes(), complaint, process.returncode

    calls.warm(env=(buffered := {"PYTHONUNBUFFERED": ""}))
    assert outcomes(True) == outcomes(False)


def test_signals_end_the_command_in_the_same_way(calls, env):
    def outcome(number, served):
        step = env.inspect().step
        with calls.start("exec", env.id, "-c", "echo on; sleep 600", served=served) as process:
            assert process.stdout.readline() == b"on\n" and calls.was_served == served
            process.send_signal(number)
            printed = process.stdout.read(), process.stderr.read()
        eventually(lambda: env.inspect().step > step and not is_alive(calls.pid))
        return printed, process.returncode, env.log()[-1].ended_by

    calls.warm()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        assert outcome(number, True) == outcome(number, False)


def test_the_status_is_the_same_when_a_cancellation_is_not_confirmed(own_home, calls, env):
    calls.warm()
    worker = daemon_status().worker.pid
    with calls.start("exec", env.id, "-c", "echo on; sleep 600") as process:
        assert process.stdout.readline() == b"on\n" and calls.was_served
        os.kill(worker, signal.SIGSTOP)
        try:
            process.terminate()
            assert process.wait() == 128 + signal.SIGTERM
        finally:
            os.kill(worker, signal.SIGCONT)


def test_calls_overlap_outlive_the_server_and_end_with_their_fork(calls, env, home):
    def begin():
        process = calls.start("exec", env.id, "--shared", "-c", "echo on; cat")
        assert process.stdout.readline() == b"on\n" and calls.was_served
        return process

    calls.warm()
    with begin() as first, begin() as second:
        os.kill(calls.pid, signal.SIGKILL)
        assert second.wait() == -signal.SIGKILL
        stop_fork_servers(home)
        assert first.communicate(b"still") == (b"still", b"") and first.returncode == 0


def test_a_callers_variables_stay_in_its_call(calls, env, home):
    secrets = dict.fromkeys(("TOKEN", "LANGSMITH_API_KEY", "PYTHON_TOKEN"), "the-first-callers")
    calls.warm(env=secrets)
    assert b"the-first-callers" in calls.given

    calls.run("list")
    assert calls.was_served and b"the-first-callers" not in calls.given
    server = min(servers(home), key=lambda pid: os.getsid(pid) != pid)
    assert b"the-first-callers" not in Path(f"/proc/{server}/environ").read_bytes()
    assert fork_server_folder(home).stat().st_mode & 0o077 == 0
    assert env.run(["test", "-e", str(fork_server_folder(home))]).exit_code == 1


def test_a_caller_with_other_attributes_is_not_served_by_the_same_server(calls, home):
    calls.warm()
    (usual,) = fork_server_folder(home).iterdir()
    other = {"before": ["sh", "-c", 'umask 027; ulimit -n 321; exec nice "$@"', "sh"]}
    calls.warm(**other)
    given = calls.given
    calls.run("list", served=False, **other)
    assert calls.given == given and given.startswith(b"0027\n321\n")

    # The server checks for itself, whatever socket the caller comes to.
    (theirs,) = set(fork_server_folder(home).iterdir()) - {usual}
    theirs.unlink()
    theirs.symlink_to(usual)
    assert calls.run("list", **other)[-1] == 0 and not calls.was_served


def test_it_runs_directly_where_a_fork_could_differ(calls, repo, home, monkeypatch):
    for before in (
        ["setpriv", "--no-new-privs"],
        ["sh", "-c", 'exec "$@" 5</dev/null', "sh"],
        ["sh", "-c", 'exec "$@" 5</dev/null <&-', "sh"],
    ):
        assert calls.run("list", before=before)[-1] == 0
    monkeypatch.delenv("HUTCH_FORK_SERVER")
    with Terminal(["sh", "-c", f"{HUTCH} list </dev/null 2>&1 | cat"], repo.path) as terminal:
        terminal.expect("A test")
        assert terminal.wait() == 0
    assert not servers(home)


def test_an_edit_takes_effect_at_the_next_call(own_home, calls, tmp_path):
    source = next_release(tmp_path / "copy").source
    options = {"env": {"PYTHONPATH": str(source)}}
    calls.warm(**options)

    file = source / "hutch/cli/environment_table.py"
    file.write_text(file.read_text().replace('"STATUS": ', '"EDITED_STATUS": '))

    assert b"EDITED_STATUS" in calls.run("list", **options)[0]
    calls.warm(**options)
    assert b"EDITED_STATUS" in calls.run("list", **options)[0]


def test_servers_are_few_and_end_by_themselves(calls, home):
    folder = fork_server_folder(home)
    calls.warm()
    os.utime(next(folder.iterdir()), (0, folder.stat().st_mtime - IDLE_SECONDS - 1))
    eventually(lambda: not servers(home))

    for number in range(MAX_SERVERS):
        (folder / str(number)).touch()
    assert calls.run("list")[-1] == 0 and not servers(home)


def test_worker_stop_ends_the_server_of_the_default_state_folder(own_home, calls, tmp_path):
    (tmp_path / "hutch").symlink_to(own_home)
    options = {"env": {"HUTCH_HOME": "", "XDG_DATA_HOME": str(tmp_path)}}
    calls.warm(**options)
    assert servers(tmp_path / "hutch")

    calls.run("worker", "stop", **options)

    eventually(lambda: not servers(tmp_path / "hutch"))
    assert not list(fork_server_folder(own_home).iterdir())


def test_the_launcher_imports_nothing_slow():
    script = "import sys; a = {*sys.modules}; import hutch.cli.launcher; print(*{*sys.modules} - a)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert all(name.startswith(("_", "hutch")) for name in imported)
