"""`limits.disk` holds the present files, as a file system's quota would."""

import pytest

from hutch.errors import Refused
from tests.support import eventually

MB = 1 << 20
SMALL_FILES = "mkdir /d; for n in $(seq 120); do head -c 100K /dev/urandom > /d/$n; done"
SUMS = "find /d -type f -exec cksum {} + | sort"


@pytest.fixture
def env(own_home, repo, project):
    repo.configure('limits.disk = "20MB"')
    return project.create()


def layer_bytes(home):
    files = {path.lstat() for path in home.glob("worker/layers/*/d/*")}
    return sum(status.st_blocks * 512 for status in files)


@pytest.mark.parametrize(
    "first, again",
    [
        ("mkdir /d; head -c 12M /dev/urandom > /d/0", "head -c 12M /dev/urandom > /d/0"),
        ("mkdir /d; head -c 12M /dev/urandom > /d/0", "mv /d/* /d/{0}"),
        ("mkdir /d; head -c 12M /dev/urandom > /d/0", "rm /d/*; head -c 12M /dev/urandom > /d/{0}"),
        (SMALL_FILES, f"rm -r /d; {SMALL_FILES}"),
        (SMALL_FILES, "for f in /d/*; do head -c 100K /dev/urandom > $f; done"),
        (SMALL_FILES, "mv /d /e; mv /e /d"),
    ],
    ids=["overwrite", "rename", "replace", "rebuild", "overwrite small", "rename folder"],
)
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a process"])
def test_files_of_over_half_the_limit_can_be_replaced(own_home, env, first, again, beside):
    env.run(first)
    if beside:
        env.start("sleep 600")
    for number in range(1, 4):
        result = env.run(f"{again.format(number)}; sleep 0.3; {SUMS}")
        assert result.exit_code == 0, result.step.notes
        assert (after := env.run(SUMS)).stdout == result.stdout
        assert number > 1 or "Hutch thinned" in after.step.notes[0]
        (fork := env.fork()).run(f"{SUMS} > /sums")
        assert fork.read("/sums") == result.stdout
        fork.delete(force=True)
    assert [each.status for each in env.processes()] == ["running"] * beside
    eventually(lambda: layer_bytes(own_home) < (20 + 12 * beside) * MB)

    assert env.run("head -c 12M /dev/urandom > /more").exit_code == 137


def test_a_file_tool_replaces_such_a_file_too(own_home, env):
    for number in range(4):
        env.write("/d/0", bytes([number + 1]) * 12 * MB)
    eventually(lambda: layer_bytes(own_home) < 20 * MB)
    with pytest.raises(Refused, match="disk limit"):
        env.write("/d/1", b"x" * 12 * MB)
    assert env.run("ls /d; head -c 1 /d/0").stdout == "0\n\x04"


def test_steps_go_on_beside_a_process_that_rewrites_a_large_file(own_home, env):
    env.run("mkdir /d")
    env.start("while :; do head -c 8M /dev/urandom 1<> /d/0; sleep 0.05; done")
    for number in range(8):
        result = env.run(f"echo {number} >> count; sleep 0.2")
        assert result.exit_code == 0, result.step.notes
        assert [each.path for each in result.step.files] == ["count"]
    eventually(lambda: layer_bytes(own_home) < 20 * MB)


def test_changes_past_the_limit_are_not_called_lost_while_a_process_has_them(env):
    env.run("head -c 12M /dev/urandom > /first")
    env.start("sleep 600")
    result = env.run("echo 1 >> count; head -c 20500K /dev/urandom > /first")
    assert result.exit_code == 137 and "still there" in result.step.notes[0]
    assert env.run("rm /first").exit_code == 0
    assert env.fork().read("count") == "1\n"


def test_they_are_called_lost_when_the_limit_ends_that_process_too(env):
    env.run("head -c 12M /dev/urandom > /first")
    env.start("sleep 600")
    result = env.run("echo 1 >> count; head -c 12M /dev/urandom > /second; sleep 60")
    assert result.exit_code == 137 and "were not kept" in result.step.notes[0]
    eventually(lambda: env.run("test -e count || test -e /second").exit_code == 1)


def test_no_step_is_thinned_for_a_command_that_the_limit_ended(env):
    kept = env.run("head -c 8M /dev/urandom > /first").step.step
    env.run("rm /first")
    result = env.run("head -c 15M /dev/urandom > /second; sleep 60")
    assert result.exit_code == 137 and "were not kept" in result.step.notes[0]
    assert env.fork(step=kept).run("test -e /first").exit_code == 0
