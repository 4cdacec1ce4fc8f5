"""With no limits in the config, on a machine that is said to be small."""

import re
import shutil
from functools import partial
from pathlib import Path

import pytest

import hutch
from hutch.sdk.project import context_of
from hutch.util import apparmor
from tests.support.commands import HUTCH, run_command

HOG = "import time; held = b'x' * (%d << 20); time.sleep(60)"
FORK_AS_MANY_USERS = """if True:
    import os, time
    for count in range(200):
        try:
            os.fork() or os.setuid(count + 1) or time.sleep(60)
        except OSError:
            break
    else:
        time.sleep(60)
    print(count, flush=True)"""


@pytest.mark.root
def test_a_cgroup_holds_memory_and_processes(own_home, repo, cli, monkeypatch):
    monkeypatch.setenv("HUTCH_MEMORY_GB", "0.5")
    monkeypatch.setenv("HUTCH_PROCESSES", "200")
    with hutch.open(repo.path) as project:
        env = project.create()
        step = env.run(["python3", "-c", HOG % 600]).step
        assert (step.exit_code, step.ended_by) == (137, "memory")
        assert re.search(r"409\.6 MB .* `limits\.memory`", step.notes[0])

        result = env.run(["python3", "-c", FORK_AS_MANY_USERS])
        assert 80 < int(result.stdout) <= 100
        assert "100 processes by default. `limits.processes`" in result.step.notes[-1]
        env.stop()
        assert env.run("echo fine").step.notes == []
        own = Path(f"/proc/{context_of(project).workers.status().pid}/cgroup").read_text()
    assert "460.8 MB with the worker in all, held by a cgroup" in cli("doctor").stdout

    name = re.search(r"/(hutch-\w+)/worker$", own, re.MULTILINE)[1]
    cli("worker", "stop")
    assert not list(Path("/sys/fs/cgroup").rglob(name))


def test_an_ordinary_user_is_held_too(ordinary_user):
    repo = ordinary_user.repo()
    small = {"HUTCH_MEMORY_GB": "0.5", "HUTCH_PROCESSES": "160"}
    cli = partial(repo.cli, env={"HUTCH_HOME": str(repo.path.parent / "state"), **small})
    try:
        env = cli("create").stdout.strip()
        hog = cli("exec", env, "--", "python3", "-c", HOG % 450, check=False)
        assert hog.returncode == 137 and "`limits.memory`" in hog.stderr
        forks = cli("exec", env, "--", "python3", "-c", FORK_AS_MANY_USERS, check=False)
        assert "80 processes by default" in forks.stderr
        assert "default memory: 409.6 MB for each environment" in cli("doctor").stdout
    finally:
        cli("worker", "stop")


@pytest.mark.root
def test_commands_leave_some_disk_free(repo, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    slowly = "while head -c 2M /dev/zero >> /slow; do sleep 0.02; done"
    script = f"""
        exec 2>&1; mount -t tmpfs -o size=256m tmpfs {disk}
        export HUTCH_HOME={disk}/home HUTCH_MIN_FREE_GB=0.125
        trap '$HUTCH worker stop' EXIT
        e=$($HUTCH create); $HUTCH exec $e -c 'head -c 20M /dev/zero > /fits'
        $HUTCH exec $e -c '{slowly}'; echo status $?
        $HUTCH exec $e -c 'fallocate -l 150M /at-once'
        $HUTCH exec $e -c 'echo small > /small; ls /at-once /fits /slow /small 2>/dev/null'
    """
    argv = ["unshare", "--mount", "sh", "-c", script]
    said = run_command(argv, cwd=repo.path, env={"HUTCH": HUTCH}, check=False).stdout
    assert said.count("less than 128.0 MB free, and its changes were not kept") == 2, said
    assert "status 137" in said and "No space" not in said
    assert "\n/fits\n/small\n" in said and "/at-once" not in said


def test_a_setting_that_is_no_number_is_named(own_home, cli):
    failed = cli("create", env={"HUTCH_MEMORY_GB": "lots"}, check=False)
    assert "HUTCH_MEMORY_GB is 'lots'" in failed.stderr


@pytest.mark.root
def test_a_partly_covered_proc_is_named_as_the_cause(own_home, repo):
    script = 'mount --bind /dev/null /proc/uptime; "$0" doctor'
    argv = ["unshare", "--mount", "sh", "-c", script, HUTCH]
    said = run_command(argv, cwd=repo.path, check=False).stdout
    assert "other mounts cover /proc/uptime" in said and "max_user_namespaces" not in said


def test_the_apparmor_profile_covers_only_what_starts_the_worker(tmp_path, monkeypatch):
    state, argv = tmp_path / "a b/worker", [shutil.which("echo"), "the worker's"]
    state.parent.mkdir()
    monkeypatch.setattr(apparmor, "restricts_namespaces", lambda: True)

    (script,) = apparmor.worker_command(state, argv)
    assert re.findall(r'profile \S+ "(.*)"', apparmor.profile_hint(state)) == [script]
    assert run_command([script, "-c", "anything else"]).stdout == "the worker's\n"
    assert r"/\*/start-worker" in apparmor.profile_hint(tmp_path / "*/worker")
