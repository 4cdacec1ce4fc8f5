"""A script that finds its init started ahead runs just as one that does not."""

import os
import signal
from pathlib import Path

import pytest

from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.processes import descendants, is_alive

DESCRIBE = """
env | sort; pwd; umask; id -u; ls /proc/self/fd; readlink /proc/self/fd/0
grep -E '^Sig(Blk|Ign)' /proc/self/status; echo "$0" >&2; echo x >> log; exit 3
"""


def standby(project):
    """Its init and its shell."""

    def find():
        below = descendants(context_of(project).workers.status().pid)
        try:
            lines = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in below}
        except OSError:
            return None
        found[:] = [pid for pid, line in lines.items() if "-c\0. /dev/.hutch-" in line]
        return len(found) == 2

    found = []
    eventually(find)
    return found


def described(env):
    result = env.run(DESCRIBE, cwd="src", env={"ODD": "it's\n$x"}, persistent=True)
    step = result.step
    started = sorted(each.argv for each in step.processes)
    assert not result.left_running
    return result.exit_code, result.stdout, result.stderr, started, step.notes, len(step.files)


@pytest.mark.parametrize("image", ["host", "busybox"])
def test_it_gives_what_a_fork_gives(own_home, repo, project, busybox_tar, image):
    if image == "busybox":
        repo.configure(f'image = "rootfs:{busybox_tar}"')
    env = project.create()
    forked = described(env)
    assert forked[0] == 3 and "ODD=it's\n" in forked[1]

    init, _ = standby(project)
    inner = Path(f"/proc/{init}/status").read_text().partition("NSpid:")[2].split("\n")[0].split()
    assert env.run("echo $PPID").stdout == f"{inner[-1]}\n"
    assert described(env) == forked

    for member, number in ((0, signal.SIGCONT), (1, signal.SIGSTOP), (1, signal.SIGKILL)):
        os.kill(pid := standby(project)[member], number)
        if number == signal.SIGKILL:
            eventually(lambda pid=pid: not is_alive(pid))
        assert described(env) == forked

    assert [each.argv for each in env.run(["echo", "a"]).step.processes] == [["echo", "a"]]
    assert described(env) == forked
    assert env.run("cat", input="beside").stdout == "beside"
    assert described(env) == described(env) == forked
    assert env.run("sleep 600", timeout=0.1).timed_out
    assert env.processes() == []
