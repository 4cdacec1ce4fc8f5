import json
import os
import shutil
import subprocess
import sys
import time
from itertools import count

import pytest

from hutch.errors import Error
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from tests.support import eventually
from tests.support.commands import HUTCH, run_command
from tests.support.crashes import Ledger, kill_at_random, kill_during_migration
from tests.support.processes import is_alive

RENAMES = "rename,renameat,renameat2"


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.parametrize(
    ("call", "work"),
    [
        (RENAMES, Ledger.step),
        (RENAMES, Ledger.edit),
        ("write,pwrite64", Ledger.step),
        (RENAMES, Ledger.large_step),
        ("umount2", Ledger.large_step),
    ],
)
def test_a_kill_at_each_write_point(own_home, project, call, work):
    ledger = Ledger(project, project.create())
    ledger.step()
    for point in count(1):
        worker = context_of(project).workers.status().pid
        inject = ["-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={point}"]
        argv = ["strace", "-f", "-b", "execve", "-o", "/dev/null", *inject, "-p", str(worker)]
        with subprocess.Popen(argv, stderr=subprocess.PIPE) as tracer:
            assert b"attached" in tracer.stderr.readline()
            work(ledger)
            tracer.kill()
        eventually(project.list)  # The kill may have come after the answer.
        ledger.check()
        if context_of(project).workers.status().pid == worker:
            break
    assert point > 1
    assert Store().check() == []


@pytest.mark.slow
def test_random_kills(own_home, project):
    assert kill_at_random(project, 16, seed=1) > 16


def test_a_migration_that_is_cut_short_goes_on(own_home, project):
    ledger, state = Ledger(project, project.create()), own_home / "worker"
    for _ in range(100):
        ledger.each_kind()
    (state / "layers/0-wide").mkdir()  # So that the migration lasts long enough to be hit.
    for number in range(5000):
        (state / f"layers/0-wide/{number}").mkdir()

    assert any(kill_during_migration(project, delay) for delay in (0, 0, 0, 0, 0))
    ledger.check()

    assert json.loads((state / "store.json").read_text()).keys() == {"format", "id", "boot"}
    assert len(list(state.glob("environments/*/*/steps-*"))) > 1
    assert ledger.env.fork(3).read("tracked") == "1\n" and Store().check() == []
    (tail,) = state.glob(f"environments/*/{ledger.env.id}/steps.jsonl")
    assert tail.stat().st_size < 64 << 10


def cut_the_power(project, safe=None):
    """As if the machine had gone down when only `safe`, or what was synced, was on disk."""
    state, worker = project.home / "worker", context_of(project).workers.status().pid
    keeper = int(open(f"/proc/{worker}/stat").read().rpartition(") ")[2].split()[1])  # noqa: SIM115
    context_of(project).workers.stop()
    eventually(lambda: not is_alive(keeper))
    stamp = json.loads((state / "store.json").read_text())
    (state / "store.json").write_text(json.dumps(stamp | {"boot": "an earlier one"}))
    if safe is None:
        return
    (state / "synced").write_text(str(max(int(name.split("-")[0], 16) for name in safe)))
    for layer in (state / "layers").iterdir():
        for path in layer.rglob("*") if layer.name not in safe else ():
            if path.is_file() and not path.is_symlink():
                path.chmod(0o600)
                path.write_bytes(b"")


def layers(project):
    return {path.name for path in (project.home / "worker/layers").iterdir()}


def test_after_a_power_cut_work_comes_back_from_git(own_home, project, env):
    env.run("echo early | tee /safe early")
    safe = layers(project)
    env.run("echo late | tee /unsafe late; rm README.md")
    cut_the_power(project, safe)
    result = env.run("cat /safe early late; test ! -e /unsafe -a ! -e README.md")
    assert (result.stdout, result.exit_code) == ("early\nearly\nlate\n", 0)
    recovery = env.step(3)
    assert recovery.kind == "recovery" and "Of step 2, ignored files" in recovery.notes[0]
    assert Store().check() == []


def test_steps_that_a_power_cut_took_whole_are_told(own_home, project, env):
    env.write("early", "1")
    state, safe = project.home / "worker", layers(project)
    small = [*state.glob("environments/*/*/steps.jsonl"), *state.glob("history/*/*/refs/*/*")]
    on_disk = {path: path.read_bytes() for path in small if path.is_file()}
    env.write("late", "2")
    cut_the_power(project, safe)
    for path, contents in on_disk.items():
        path.write_bytes(contents)
        os.utime(path, (time.time() + 2,) * 2)
    assert env.step(2).notes == ["The machine went down, and all after step 1 was lost."]
    assert env.read("early") == "1" and Store().check() == []


def test_a_restart_of_the_machine_after_a_stop_loses_nothing(own_home, project, monkeypatch):
    monkeypatch.delenv("HUTCH_SYNC", raising=False)
    env = project.create()
    env.write("/outside", "kept")
    cut_the_power(project)
    assert (env.read("/outside"), env.inspect().step) == ("kept", 1)


def test_fsck_builds_an_environment_again(own_home, repo, project, cli):
    repo.configure('setup = ["echo ready > /marker"]', trust=False)
    env = project.create()
    env.write("work", "kept")
    for name in layers(project):
        if (project.home / "worker/layers" / name / "marker").exists():
            shutil.rmtree(project.home / "worker/layers" / name)
    context_of(project).workers.stop()
    with pytest.raises(Error, match="fsck --repair"):
        env.run("true")
    assert cli("fsck", check=False).returncode == 1
    assert "built again" in cli("fsck", "--repair").stdout
    assert env.run("cat /marker work").stdout == "ready\nkept"
    assert cli("fsck").stdout == "The store is whole.\n"


def test_a_torn_journal_line_is_passed_over(own_home, project, env):
    env.write("a", "1")
    context_of(project).workers.stop()
    with next(project.home.glob("worker/environments/*/*/steps.jsonl")).open("ab") as journal:
        journal.write(b'{"step":2,"ti')
    assert env.write("b", "2").step == 2
    context_of(project).workers.stop()
    assert env.run("cat a b").stdout == "12"


CREEP = """if True:
    import contextlib, os, subprocess, sys, hutch
    from hutch.sdk.project import context_of
    env, filler = hutch.open(".").get(sys.argv[1]), sys.argv[2]
    fork = lambda: env.fork(name="copy").delete(force=True)
    for work in (lambda: env.start("sleep 600"), fork):
        for blocks in range(10):  # With each block more, it fails at a later point.
            with open(filler, "ab", 0) as file, contextlib.suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), os.path.getsize(filler), 1024)
            os.truncate(filler, os.path.getsize(filler) - blocks * 1024)
            subprocess.run(["sync", "-f", filler])
            for each in (work, env.stop):
                with contextlib.suppress(hutch.Error):
                    each()
    assert context_of(hutch.open(".")).workers.status().running == 0, "a command is left over"
    print("crept")"""


@pytest.mark.root
def test_a_full_disk_fails_the_step_until_there_is_room(repo, cli, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    image = tmp_path / "disk.img"
    subprocess.run(
        ["mkfs.ext4", "-q", "-m0", "-b1024", image, "160M"], check=True, capture_output=True
    )
    script = f"""
        mount -o loop {image} {disk}; export HUTCH_HOME={disk}/home HUTCH_MIN_FREE_GB=0
        trap '$HUTCH worker stop' EXIT
        e=$($HUTCH create); $HUTCH exec $e -c 'echo before > a; seq 50000 > /delta'
        $HUTCH exec $e -c 'echo last >> /delta'; $HUTCH worker stop; $HUTCH list
        mkdir {disk}/filler; cat /dev/zero > {disk}/filler/big; sync -f {disk}
        n=0; while mkdir {disk}/filler/$((n+=1)); do :; done
        $HUTCH exec $e -c 'echo during > b' 2>&1; echo status $?
        {sys.executable} -c "import hutch; hutch.open('.').get('$e').write('a', 'half')" 2>&1
        $HUTCH gc >/dev/null || echo gc failed
        {sys.executable} -c "$CREEP" $e {disk}/filler/big
        rm -r {disk}/filler; sync -f {disk}
        $HUTCH fork $e --name copy
        $HUTCH exec $e -c 'cat /dev/zero > /runaway' 2>/dev/null; echo status $?
        $HUTCH exec $e -c 'echo after > c; cat a c; tail -2 /delta'; $HUTCH fsck
    """
    done = run_command(
        ["unshare", "--mount", "sh", "-c", script],
        cwd=repo.path,
        env={"HUTCH": HUTCH, "CREEP": CREEP},
    )
    assert done.stdout.count("disk is full") == 2 and "gc failed" not in done.stdout
    assert done.stdout.count("status 125") == 2
    assert done.stdout.endswith(
        "crept\ncopy\nstatus 125\nbefore\nafter\n50000\nlast\nThe store is whole.\n"
    )


def test_a_background_command_with_no_room_for_its_log_can_be_stopped(project, env):
    folder = project.home / "worker/environments" / project.id / env.id
    (folder / "processes").symlink_to("nowhere")  # As on a full disk, the folder cannot be made.
    name = env.start("sleep 600").name
    assert [each.name for each in env.stop()] == [name]
    assert env.rewind(0).kind == "rewind"
