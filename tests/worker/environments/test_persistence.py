"""Scripts' shells, and the folder and variables that persistent commands keep."""

import os
import shlex
import subprocess

import pytest

from hutch.errors import ConfigError
from hutch.sdk.project import context_of
from hutch.worker.environments.journal import Journal

VALUES = ["", "a b", "it's", '"$x`\\', "one\nexport B='two'\n", "\t\x1b\x01é", "\udcff", "(a)"]


def kept(env, script, /, **options):
    return env.run(script, persistent=True, **options)


def test_scripts_run_in_bash_and_fail_in_its_words(env):
    for script in ("set -o pipefail; false | true", "nope", "if", "set -eux; echo $#$0; exit 3"):
        plain = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
        for result in (env.run(script), kept(env, script)):
            assert (result.exit_code, result.stdout) == (plain.returncode, plain.stdout)
            assert result.stderr == plain.stderr
            assert result.step.argv == result.step.processes[0].argv == ["bash", "-c", script]


def test_the_config_names_the_shell(repo, project):
    repo.configure('shell = "dash"')
    env = project.create()
    step = kept(env, "cd src").step
    assert step.argv == step.processes[0].argv == ["dash", "-c", "cd src"]
    assert kept(env, "pwd").stdout == "/workdir/src\n"
    repo.configure('shell = "nope"')
    with pytest.raises(ConfigError, match="no shell 'nope'"):
        project.create().run("true")


def test_every_shell_keeps_any_value(env):
    env.run("ln -s /bin/bash /tmp/ksh")  # Its `export -p` is not read.
    for shell in ("bash", "sh", "/tmp/ksh"):
        exports = (shlex.quote(f"V{n}={value}{shell}") for n, value in enumerate(VALUES))
        kept(env, f"export {' '.join(exports)}", shell=shell)
        names = " ".join(f'"$V{n}"' for n in range(len(VALUES)))
        kept(env, f"printf '%s\\0' {names} $B > /tmp/out")
        expected = b"".join(os.fsencode(f"{value}{shell}\0") for value in VALUES)
        assert bytes.fromhex(env.run("od -An -v -tx1 /tmp/out").stdout) == expected


def test_the_state_goes_through_fork_rewind_and_restart(own_home, project, env):
    look = 'echo "$PWD ${A-} ${PAGER-unset}"'
    first = kept(env, "cd src; export A=1; unset PAGER; exit 3").step
    assert first.details["folder"] == "/workdir/src" and first.exit_code == 3
    assert env.run(look).stdout == "/workdir  cat\n"
    env.write("between", "")
    assert "folder" not in kept(env, "cd ..; export A=2").step.details
    assert kept(env.fork(first.step), look).stdout == "/workdir/src 1 unset\n"
    env.rewind(first.step)
    context_of(project).workers.stop()
    assert kept(env, look).stdout == "/workdir/src 1 unset\n"


def test_a_virtual_environment_is_left_in_a_later_command(env):
    before = env.run("echo $PATH").stdout
    kept(env, "python3 -m venv --without-pip /tmp/v; source /tmp/v/bin/activate")
    assert kept(env, "command -v python").stdout == "/tmp/v/bin/python\n"
    assert kept(env, "deactivate").exit_code == 0
    assert kept(env, "echo $PATH$VIRTUAL_ENV; type -t deactivate").stdout == before


def test_git_opens_no_editor_but_the_configured_one(env):
    assert (
        env.run("git var GIT_EDITOR; git -c core.editor=own var GIT_EDITOR").stdout == "true\nown\n"
    )


def test_what_is_given_for_one_command_is_not_kept(env):
    kept(env, "cd src; export A=1")
    assert kept(env, "echo $PWD $A $B", cwd="..", env={"A": "2", "B": "3"}).stdout == (
        "/workdir 2 3\n"
    )
    for change in ("cd /", "export A=4", ":"):
        result = kept(env, f"id -un; {change}", user="nobody")
        assert result.stdout == "nobody\n"
        assert ["ran with `user`" in each for each in result.step.notes] == [True] * (change != ":")
    assert kept(env, "echo $PWD $A $B $USER").stdout == "/workdir/src 1 root\n"


def test_a_change_of_the_config_wins_over_a_kept_variable(env):
    kept(env, "export A=kept B=kept")
    env.configure(env={"A": "configured"})
    assert kept(env, "echo $A $B").stdout == "configured kept\n"


def test_no_state_locks_the_next_command_out(env):
    kept(env, "mkdir gone; cd gone; export PATH=/nowhere")
    env.run("rmdir gone")
    result = kept(env, "echo $PWD $PATH; export PATH=/usr/bin:/bin")
    assert result.stdout == "/workdir /nowhere\n" and "is gone" in result.step.notes[0]
    for script in ("export BIG=$(seq 100000)", "trap : EXIT; export BIG=1"):
        assert "not kept" in kept(env, script).step.notes[0]
    assert kept(env, "cd src; export BIG=1; sleep 600", timeout=0.3).timed_out
    assert kept(env, "echo $PWD $BIG; ls -A /dev | grep -c hutch").stdout == "/workdir\n1\n"


def test_kept_values_stay_out_of_records_and_secrets_out_of_the_journal(
    own_home, repo, project, monkeypatch
):
    monkeypatch.setenv("THE_TOKEN", "secret-value-1234 wJalr7K7MDENGbPxRfiCY " + "long" * 9)
    repo.configure('[secrets.TOKEN]\nfrom = "env://THE_TOKEN"')
    env = project.create()
    kept(env, 'export HEADER="Bearer $TOKEN" OWN=$(echo nekot-nwo | rev)')
    assert kept(env, 'test "$HEADER $OWN" = "Bearer $TOKEN $(echo nekot-nwo | rev)"').exit_code == 0
    assert "own-token" not in repr(env.log())
    (journal,) = own_home.glob(f"**/{env.id}/steps.jsonl")
    state = Journal(journal.parent).read()[-1].shell
    assert state.variables["HEADER"] == b"Bearer \0TOKEN\0"

    pieces = 'set -- $TOKEN; A="key=$2" B=$(echo "$TOKEN" | base64) C=${TOKEN:20:12}'
    kept(env, f"{pieces}; export A B C")
    stored = repr(Journal(journal.parent).read()[-1].shell)
    assert "K7MDENG" not in stored and "c2VjcmV0" not in stored
    assert kept(env, f'had="$A $B $C"; {pieces}; test "$had" = "$A $B $C"').exit_code == 0


def test_an_image_with_only_busybox(repo, project, busybox_tar):
    repo.configure(f'image = "rootfs:{busybox_tar}"')
    env = project.create()
    step = kept(env, 'cd src; export A="it\'s"; sleep 600 &').step
    (name,) = step.details["left_running"]
    assert step.argv[0] == "sh"
    assert kept(env, 'echo $PWD "$A"; pidof sleep').stdout.split() == [
        *("/workdir/src", "it's", str(env.processes()[0].pid))
    ]
    assert [each.status for each in env.stop(name)] == ["stopped"]
    env.run(["/bin/busybox", "rm", "/bin/sh"])
    env.write("remount", "")
    result = env.run(["/bin/busybox", "echo", "still"])
    assert (result.stdout, result.step.notes) == ("still\n", [])
    daemon = "sleep 600 & until pidof sleep; do :; done"
    (note,) = env.run(["/bin/busybox", "sh", "-c", daemon]).step.notes
    assert note.startswith("Ended with the command: sleep. ")
    assert env.run(["/bin/busybox", "sh", "-c", "sleep 0.01 & wait"]).step.notes == []
