import termios

from tests.support.commands import HUTCH, run_command
from tests.support.terminals import Terminal

SHOW = 'echo "$PWD,$A,$(id -un)"'


def test_exec_starts_afresh_unless_it_is_persistent(env, cli):
    def shown(*flags):
        return cli("exec", env.id, *flags, "-c", SHOW).stdout.strip()

    moved = cli("exec", env.id, "--persistent", "-c", "cd src; export A=kept")

    assert "/workdir/src" in moved.stderr
    assert shown() == "/workdir,,root"
    assert shown("--persistent") == "/workdir/src,kept,root"
    assert (
        shown("--cwd", "/tmp", "-e", "A=b=c", "--user", "nobody", "--shared") == "/tmp,b=c,nobody"
    )
    for wrong in (["-e", "A"], ["--tty"]):
        assert cli("exec", env.id, *wrong, "-c", "true", check=False).returncode == 2
    script = f"run --persistent --user nobody '{SHOW}'"
    assert cli("shell", "--env", env.id, "-c", script).stdout.startswith("/workdir/src,kept,nobody")


def test_a_process_left_behind_is_named_listed_and_stopped(env, cli):
    done = cli("exec", env.id, "-c", "sleep 600 >/dev/null 2>&1 & echo $!")

    (process,) = cli("ps", env.id, "--json").json()
    assert process["name"] in done.stderr and process["pid"] == int(done.stdout)
    assert done.stdout.strip() in cli("ps", env.id).stdout.split()
    cli("stop", env.id, process["name"])
    assert env.run(f"kill -0 {process['pid']}").exit_code


def test_attach_joins_a_terminal_and_leaves_it_running(env, repo, cli):
    script = 'echo ready; while read -r line; do eval "$line"; done'
    cli("exec", env.id, "--background", "--tty", "--name", "loop", "-c", script)
    attach = [HUTCH, "attach", env.id, "loop"]

    with Terminal(attach, repo.path, 30, 100) as terminal:
        modes = termios.tcgetattr(terminal.device)
        terminal.expect("ready")
        terminal.type("stty size\r")
        terminal.expect("30 100")
        terminal.type("\x1d")
        assert terminal.wait() == 0
        assert termios.tcgetattr(terminal.device) == modes
    assert "30 100" in cli("logs", env.id, "loop", "--screen").stdout
    assert "42" in cli("shell", "--env", env.id, "-c", "send-input loop 'echo $((6 * 7))'").stdout

    with Terminal(attach, repo.path) as terminal:
        terminal.expect("42")
        terminal.type("exit 7\r")
        assert terminal.wait() == 7
    env.start("sleep 600", name="plain")
    assert "has no terminal" in cli("attach", env.id, "plain", check=False).stderr


def test_exec_with_a_closed_standard_stream(repo, env):
    def run(closed, script):
        argv = ["sh", "-c", f'"$@" {closed}', "sh", HUTCH, "exec", env.id, "-c", script]
        return run_command(argv, cwd=repo.path, timeout=30).stdout

    assert run("<&-", "cat; echo out") == "out\n"
    assert run("2>&-", "echo error >&2; sleep 0.1; echo out") == "out\n"
    assert run(">&-", "echo out; sleep 0.1; echo done > file") == ""
    assert env.read("file") == "done\n"
