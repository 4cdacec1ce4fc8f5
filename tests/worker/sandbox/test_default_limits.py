"""With no limits in the config, on a machine that is said to be small."""

import json
import os
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

import hutch
from hutch.client.config.validation import check_pulled
from hutch.sdk.project import context_of
from hutch.util import apparmor
from hutch.worker.system.cgroups import OWN_PROCESSES
from hutch.worker.system.machine import Size
from hutch.worker.system.reserve import Space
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
QUIET_THREADS = """if True:
    import contextlib, threading, time
    with contextlib.suppress(RuntimeError):
        for _ in range(150):
            threading.Thread(target=time.sleep, args=(1,)).start()"""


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

        repo.configure('limits = { processes = 100, disk = "30M" }', trust=False)
        made = cli("create")
        assert re.search(r"`limits.processes` is held at 80.*`hutch trust`", made.stderr)
        run = partial(cli, "exec", made.stdout.strip(), check=False)
        assert "disk limit of 30.0 MB" in run("-c", "truncate -s 1G /tmp/sparse").stderr
        assert "limited to 80 processes" in run("--", "python3", "-c", QUIET_THREADS).stderr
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


WRITERS = """if True:
    import os, shutil, sys, hutch
    from hutch.core.config import Config
    own, other, source = sys.argv[1:]
    env, big = hutch.open(".").create(), "x" * (40 << 20)

    def refused(work, *named):
        try:
            work()
        except hutch.Error as error:
            assert all(each in str(error) for each in named), error
        else:
            raise AssertionError(named)

    def leave(disk, megabytes):
        with open(f"{disk}/filler", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - (megabytes << 20))

    env.write("/data/kept", "old")
    refused(lambda: env.write("/data/kept", big), "no room for /data/kept", "64.0 MB", other)
    refused(lambda: env.copy_in(source, "/data/new/big"), "no room for /data/new/big")
    assert "No space" in env.run("fallocate -l 90M /data/at-once").stderr
    assert env.run("fallocate -l 2M /data/fits && rm /data/fits /data/at-once").exit_code == 0
    assert os.listdir(other) == ["kept"] and env.read("/data/kept") == "old"

    slowly = "while head -c 2M /dev/zero >> %s; do sleep 0.02; done"
    for folder, disk in (("/data", other), ("/near", own), ("/near/below", f"{own}/near/below")):
        if disk == own:
            leave(own, 80)
        step = env.run(slowly % f"{folder}/slow").step
        assert step.ended_by == "disk" and "disk of the mount /" in step.notes[0], step
        assert shutil.disk_usage(disk).free > 32 << 20
        assert env.run(f"rm {folder}/slow").exit_code == 0

    leave(other, 20)
    refused(lambda: env.run("true"), "mount /data has less than 32.0 MB free", other)
    os.unlink(f"{other}/filler")

    leave(own, 100)
    plain = hutch.open(".").create(config=Config())
    for each in (env, plain):
        refused(lambda: each.write("README.md", big), "no room for README.md")
    assert plain.read("README.md") == open("README.md").read()
    os.unlink(f"{own}/filler")
    leave(own, 108)  # Recording a step takes room too, here for a file that fits once.
    refused(lambda: plain.run("head -c 40M /dev/urandom > once"), "no room for the commit")
    assert plain.run("test -e once").exit_code == 1
    print("held")"""


@pytest.mark.root
def test_file_tools_and_mounts_leave_some_disk_free(repo, tmp_path):
    own, other, source = tmp_path / "own", tmp_path / "other", tmp_path / "big"
    own.mkdir()
    other.mkdir()
    source.write_bytes(bytes(40 << 20))
    mounts = ", ".join(
        f'{{from = "{folder}", to = "{to}", writable = true}}'
        for folder, to in ((other, "/data"), (own / "near", "/near"))
    )
    repo.configure(f"mounts = [{mounts}]", trust=False)
    script = f"""
        exec 2>&1; mount -t tmpfs -o size=256m tmpfs {own}; mkdir -p {own}/near/below
        for each in {other} {own}/near/below; do mount -t tmpfs -o size=96m tmpfs $each; done
        export HUTCH_HOME={own}/home HUTCH_MIN_FREE_GB=0.0625
        trap '$HUTCH worker stop' EXIT
        $HUTCH trust --yes; {sys.executable} -c "$WRITERS" {own} {other} {source}
    """
    argv, variables = ["unshare", "--mount", "sh", "-c", script], {"WRITERS": WRITERS}
    said = run_command(argv, cwd=repo.path, env={"HUTCH": HUTCH, **variables}, check=False).stdout
    assert "\nheld\n" in said, said


@pytest.mark.root
def test_a_small_mount_is_guarded_and_never_fills_without_a_word(repo, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    repo.configure(f'mounts = [{{from = "{disk}", to = "/data", writable = true}}]', trust=False)
    script = f"""
        exec 2>&1; mount -t tmpfs -o size=60m tmpfs {disk}
        export HUTCH_HOME={tmp_path}/state; unset HUTCH_MIN_FREE_GB
        trap '$HUTCH worker stop' EXIT
        $HUTCH trust --yes; e=$($HUTCH create)
        $HUTCH exec $e -c 'while head -c 1M /dev/zero >> /data/x; do sleep 0.02; done'
        echo slow $?; $HUTCH exec $e -c 'rm /data/x'; echo removed $?
        $HUTCH exec $e -c 'head -c 100M /dev/zero > /data/x'
        head -c 100M /dev/zero >> {disk}/x; $HUTCH exec $e -c 'rm /data/x'
    """
    argv = ["unshare", "--mount", "sh", "-c", script]
    said = run_command(argv, cwd=repo.path, env={"HUTCH": HUTCH}, check=False).stdout
    assert "slow 137\nremoved 0" in said and said.count("less than 20.0 MB free") == 2, said
    assert f"Make room on the disk of {disk}" in said and "hutch gc" not in said


def test_a_disk_with_few_inodes_left_counts_as_full(monkeypatch):
    blocks = 1 << 28
    status = os.statvfs_result((4096, 4096, blocks, blocks, blocks, 1 << 24, 99, 99, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: status)
    assert Space.of("/").is_low


def test_only_trust_lets_a_project_raise_a_default(own_home, repo, cli, monkeypatch):
    monkeypatch.setenv("HUTCH_MEMORY_GB", "0.25")
    monkeypatch.setenv("HUTCH_PROCESSES", "400")
    repo.configure("limits.processes = 250", trust=False)
    with hutch.open(repo.path) as project:
        assert project.create().run("ulimit -u").stdout == f"{200 + OWN_PROCESSES}\n"
        check_pulled(project.config())

        repo.configure('limits = { processes = 250, memory = "220M" }', trust=False)
        machine = Size(memory=256 << 20, swap=0, processes=400)
        assert machine.under(project.config().limits) == machine.for_environment
        assert json.loads(cli("trust", "--json", "--yes").stdout)["asks"] == [
            "limits.memory: 220.0 MB, above the default of 204.8 MB",
            "limits.processes: 250, above the default of 200",
        ]
        assert machine.under(project.config().limits) == Size(220 << 20, 0, 250)

        repo.configure('limits = { processes = 250, memory = "64M" }', trust=False)
        assert project.config().limits.untrusted == ()
        cli("trust", "--revoke")
        assert machine.under(project.config().limits) == Size(64 << 20, 0, 200)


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
