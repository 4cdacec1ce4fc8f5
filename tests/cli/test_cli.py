import signal
import subprocess

import pytest

from hutch.cli.main import SECTIONS
from tests.support.commands import HUTCH, run_hutch


@pytest.fixture
def name(env):
    return env.id


def test_create_exec_and_list_from_a_subfolder(repo, cli):
    name = cli("create", "Fix \x1b[31m it", "--name", "fix-it", cwd=repo.path / "src").stdout
    assert name == "fix-it\n"
    assert cli("exec", "fix", "--", "ls", "-d", "src").stdout == "src\n"
    (listed,) = cli("list", "--json").json()
    keys = {"id", "title", "status", "base_ref", "base_commit", "runner", "created", "updated"}
    assert keys <= set(listed)
    assert (listed["runner"], listed["base_commit"]) == ("local", repo.git("rev-parse", "HEAD"))
    assert "\x1b" not in cli("list").stdout
    assert cli("inspect", "fix").json()["state"]["title"] == "Fix \x1b[31m it"


def test_creation_names_what_it_leaves_out(repo, cli):
    repo.write("draft.txt", "")
    assert "draft.txt" in cli("create").stderr


def test_exec_passes_on_bytes_input_and_status(cli, name):
    done = cli(
        "exec", name, "-c", "cat; echo e >&2; exit 9", input=b"\xff\0", text=False, check=False
    )
    assert (done.stdout, done.stderr, done.returncode) == (b"\xff\0", b"e\n", 9)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["exec", "ENV", "--timeout", "0.2", "--", "sleep", "600"], 124, "timed out"),
        (["exec", "nobody", "-c", "true"], 125, "no environment 'nobody'"),
        (["exec", "ENV"], 2, "-c SCRIPT"),
        (["create", "--name", "a/b"], 1, "cannot name"),
        (["fork", "ENV@x"], 1, "ENV@N"),
        (["cp", "a", "b"], 2, "ENV:PATH"),
        (["cp", "missing", "ENV:x"], 1, "no file 'missing'"),
        (["nonsense"], 2, "No such command"),
    ],
)
def test_failures_have_their_status_and_one_message(cli, name, arguments, status, words):
    done = cli(*(each.replace("ENV", name) for each in arguments), check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_outside_a_repository(home, tmp_path):
    done = run_hutch("list", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "git repository" in done.stderr


def test_an_interrupt_ends_the_command_and_keeps_its_writes(repo, env):
    argv = [HUTCH, "exec", env.id, "-c", "touch kept; echo; sleep 600"]
    with subprocess.Popen(
        argv, cwd=repo.path, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert env.read("kept") == ""


def test_cp_in_and_out(repo, cli, env, tmp_path):
    (tool := repo.write("tools/run", "#!/bin/sh\necho ran\n")).chmod(0o755)
    cli("cp", "tools", f"{env.id}:/srv2/")
    cli("cp", "tools/run", f"{env.id}:renamed")
    assert env.run("/srv2/tools/run; ./renamed").stdout == "ran\nran\n"
    env.run(f"mkdir -p out/.git; cp renamed out; touch out/.git/config; ln -s {tool} out/link")
    cli("cp", f"{env.id}:out", str(tmp_path))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["link", "renamed"]
    env.run("rm out/link; echo planted > out/link")
    cli("cp", f"{env.id}:out", str(tmp_path))
    assert "ran" in tool.read_text()
    cli("cp", f"{env.id}@2:renamed", str(tmp_path / "old"))
    assert (tmp_path / "old").stat().st_mode & 0o100


def test_background_commands(cli, name):
    cli("exec", name, "--background", "--name", "job", "-c", r"printf '\033[1mup\n'; exit 2")
    assert cli("logs", name, "job", "-f").stdout == "up\n"
    assert "exited (2)" in cli("ps", name).stdout
    sleeper = cli("exec", name, "--background", "--", "sleep", "600").stdout.strip()
    assert cli("stop", name).stderr == f"{sleeper}: stopped\n"


def test_fork_and_rewind(cli, env):
    env.write("a", "1")
    fork = cli("fork", f"{env.id}@0").stdout.strip()
    assert cli("exec", fork, "--", "test", "-e", "a", check=False).returncode == 1
    assert f"To undo: hutch rewind {env.id} 1" in cli("rewind", env.id, "0").stderr


def test_without_a_runtime_doctor_and_create_name_the_fix(own_home, cli):
    missing = {"HUTCH_RUNTIME": "no-such-runtime"}
    for command in ("doctor", "create"):
        done = cli(command, env=missing, check=False)
        assert done.returncode == 1 and "apt-get install crun" in done.stdout + done.stderr
    assert cli("list", "-q").stdout == ""


def test_doctor_is_content_here(cli):
    assert all(each["ok"] for each in cli("doctor", "--json").json() if each["required"])


def test_help_has_every_command(cli):
    listed = {line.split()[0] for line in cli("--help").stdout.splitlines() if line.strip()}
    assert set(" ".join(SECTIONS.values()).split()) <= listed


def test_completion_offers_ids(cli, name):
    assert "_HUTCH_COMPLETE" in cli("completion", "bash").stdout
    asking = {"_HUTCH_COMPLETE": "bash_complete", "COMP_WORDS": "hutch exec ", "COMP_CWORD": "2"}
    assert cli(env=asking).stdout == f"plain,{name}\n"
