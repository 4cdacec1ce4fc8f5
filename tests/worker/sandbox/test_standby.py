"""A script that finds its bash started ahead runs just as one that does not."""

import os
import signal
from pathlib import Path

import pytest

from hutch.sdk.project import context_of
from hutch.worker.system.process_tree import is_stopped
from tests.support import eventually
from tests.support.processes import descendants, is_alive

DESCRIBE = r"""echo "$_ $0 $# $- $LINENO $BASH_EXECUTION_STRING é"
env | sort; pwd; umask; id -u; ls /proc/self/fd; readlink /proc/self/fd/0
for pid in $$ $PPID; do tr -s '\0' < /proc/$pid/cmdline; done
grep -E '^Sig(Blk|Ign)' /proc/self/status; echo x >> log; nope
set -x; true
if then
"""


def standby(project):
    """Its init and its shell."""

    def find():
        below = descendants(context_of(project).workers.status().pid)
        try:
            lines = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in below}
        except OSError:
            return None
        found[:] = sorted(pid for pid, line in lines.items() if "-c\0# Waiting" in line)
        return len(found) == 2 and lines[found[1]] != lines[found[0]]

    found = []
    eventually(find)
    return found


def inner_id(pid):
    return Path(f"/proc/{pid}/status").read_text().partition("NSpid:")[2].split("\n")[0].split()[-1]


@pytest.mark.parametrize("persistent", [False, True])
def test_it_gives_what_a_fork_gives(own_home, project, persistent):
    env = project.create()
    # Bash warns of the locale as it starts, which no other command may print.
    variables = {"ODD": "it's\n$x", "LC_ALL": "xx_XX"}

    def run(script):
        return env.run(script, cwd="src", env=variables, persistent=persistent)

    def described():
        result = run(DESCRIBE)
        step = result.step
        started = step.processes[0].argv, sorted(each.argv for each in step.processes)
        assert not result.left_running
        return result.exit_code, result.stdout, result.stderr, started, step.notes, len(step.files)

    forked = described()
    assert forked[0] == 2 and "ODD=it's\n" in forked[1] and "\n+ true\nbash: -c:" in forked[2]

    shell = inner_id(standby(project)[1])
    assert run("echo $$").stdout == f"{shell}\n"
    assert described() == forked

    for member, number in ((0, signal.SIGSTOP), (1, signal.SIGSTOP), (1, signal.SIGKILL)):
        os.kill(pid := standby(project)[member], number)
        if number == signal.SIGKILL:
            eventually(lambda pid=pid: not is_alive(pid))
        elif member == 0:  # A stop that lands later is one during the command.
            eventually(lambda pid=pid: is_stopped(pid))
        assert described() == forked

    other = env.run(["echo", "a"])
    assert [each.argv for each in other.step.processes] == [["echo", "a"]] and not other.stderr
    assert described() == forked
    assert env.run("cat", input="beside").stdout == "beside"
    assert described() == described() == forked
    assert run(f"echo long #{'x' * 5000}").stdout == "long\n"
    assert env.run("sleep 600", timeout=0.1).timed_out
    assert env.processes() == []


def test_it_is_not_used_once_its_folder_was_replaced(own_home, project):
    env = project.create()
    env.start("sleep 600")
    env.run("true", cwd="src")
    standby(project)
    env.delete_file("src")
    env.write("src/new", "")
    assert env.run("ls", cwd="src").stdout == "new\n"
