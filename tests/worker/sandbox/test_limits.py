import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from hutch.errors import Refused
from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.processes import descendants

PROTECTED = ["db/migrations/one.sql", "app.lock"]


@pytest.fixture
def guarded(repo, project):
    for path in PROTECTED:
        repo.write(path, "original\n")
    repo.configure('files.read_only = ["db/migrations/**", "*.lock"]', trust=False)
    return project.create()


@pytest.mark.parametrize("live", [False, True])
def test_read_only_paths_cannot_be_changed_by_any_route(guarded, live):
    if live:
        guarded.start("sleep 600")
    routes = [
        "echo x > db/migrations/one.sql",
        "touch db/migrations/two.sql",
        "chmod 777 app.lock",
        "rm -rf db app.lock",
        "mv db moved",
        "touch new; mv new app.lock",
        "ln app.lock alias && echo x > alias",
        "ln -s db/migrations way; echo x > way/one.sql",
        'python3 -c \'import os; os.rename("/workdir", "/other")\'',
        "umount db/migrations",
        "git rm -rq db",
    ]
    assert [route for route in routes if guarded.run(route).exit_code == 0] == []
    for path in ("app.lock", "way/one.sql", "new.lock"):
        with pytest.raises(Refused, match="read-only"):
            guarded.write(path, "x")
    with pytest.raises(Refused):
        guarded.delete_file("db")
    moves = (
        "echo fine > db/u && git add db/u && git mv db/u src/u && ln src/u /tmp/u && ln src/u db"
    )
    assert guarded.run(moves).exit_code == 0
    assert guarded.run("mv db moved; ls -d moved db/u").stdout == "db/u\n"
    guarded.stop()
    assert [guarded.read(path) for path in PROTECTED] == ["original\n"] * 2


def test_a_new_file_that_matches_is_undone_when_sealing(guarded):
    step = guarded.run("echo x > other.lock; echo y > fine").step
    assert [change.path for change in step.files] == ["fine"]
    assert step.notes == ["Changes to read-only paths were undone: other.lock."]
    assert guarded.run("test -e other.lock").exit_code == 1


def test_mounts_are_read_only_unless_marked(repo, project, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir(0o700)
        (tmp_path / name / "file").write_text("the user's")
    repo.configure(
        f"""mounts = [
            {{ from = "{tmp_path}/in", to = "/data/in" }},
            {{ from = "{tmp_path}/out", to = "/data/out", writable = true }},
        ]"""
    )
    env = project.create()
    assert env.run("echo x > /data/in/file").exit_code != 0
    with pytest.raises(Refused):
        env.write("/data/in/file", "x")
    assert env.run("cp /data/in/file /data/out/copy").exit_code == 0
    copy = tmp_path / "out/copy"
    assert (copy.read_text(), copy.stat().st_uid) == ("the user's", os.getuid())


def limited(repo, project, line):
    repo.configure(f"[limits]\n{line}", trust=False)
    return project.create()


@pytest.mark.root
def test_past_the_memory_limit_the_step_names_the_cause(repo, project):
    env = limited(repo, project, 'memory = "64M"')
    step = env.run("python3 -c 'b\"x\" * (256 << 20)'").step
    assert (step.exit_code, step.ended_by) == (137, "memory")
    assert "memory limit of 64.0 MB" in step.notes[0]
    assert env.run("python3 -c 'b\"x\" * (16 << 20)'").exit_code == 0


@pytest.mark.root
def test_cpu_time_is_held_to_the_limit(own_home, repo, project):
    env = limited(repo, project, "cpus = 0.2")
    env.start(["sh", "-c", "while :; do :; done", "spinner"])

    def spinner():
        for pid in descendants(context_of(project).workers.status().pid):
            with suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"spinner\0"):
                    return pid
        return None

    cgroup = cpu_cgroup(eventually(spinner))
    quota = [cgroup / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    assert "".join(each.read_text() for each in quota if each.exists()).split() == [
        "20000",
        "100000",
    ]
    eventually(lambda: re.search(r"nr_throttled [1-9]", (cgroup / "cpu.stat").read_text()))
    env.stop()


def cpu_cgroup(pid):
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    name = next(Path(path).name for _, _, path in lines if "/env-" in path)
    return next(each.parent for each in Path("/sys/fs/cgroup").rglob(f"{name}/cpu.stat"))


FORK_UNTIL_REFUSED = """if True:
    import os, time
    for count in range(500):
        try:
            os.fork() or time.sleep(600)
        except OSError:
            break
    print(count, flush=True)
    time.sleep(HOLD)"""


def test_a_fork_bomb_harms_no_other_environment(repo, project):
    env, other = limited(repo, project, "processes = 30"), project.create()
    name = env.start(["/usr/bin/python3", "-c", FORK_UNTIL_REFUSED.replace("HOLD", "600")]).name
    assert 20 < int(next(filter(None, env.stream_logs(name)))) <= 30
    assert other.run("seq 15 | xargs -P15 -IN sleep 0.1").exit_code == 0
    env.stop()


def test_an_ordinary_user_without_cgroups_is_told_or_held(ordinary_user):
    repo = ordinary_user.repo()
    repo.configure("limits.processes = 30", trust=False)
    env = repo.cli("create").stdout.strip()
    script = FORK_UNTIL_REFUSED.replace("HOLD", "0")
    assert 20 < int(repo.cli("exec", env, "--", "python3", "-c", script).stdout) <= 30
    repo.configure('limits = { processes = 30, memory = "64M" }', trust=False)
    created = repo.cli("create", check=False)
    if created.returncode:
        assert "`limits.memory` cannot be enforced" in created.stderr
    else:
        hog = ["python3", "-c", "b'x' * (256 << 20)"]
        assert repo.cli("exec", created.stdout.strip(), "--", *hog, check=False).returncode == 137


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_without_cgroups_the_processes_of_all_users_count_together(ordinary_user, runtime):
    repo = ordinary_user.repo()
    repo.configure('limits.processes = 40\nfiles.read_only = ["README.md"]', trust=False)
    variables = {"HUTCH_HOME": str(repo.path.parent / "state"), "HUTCH_RUNTIME": runtime}
    cli = partial(repo.cli, env=variables)
    script = FORK_UNTIL_REFUSED.replace("HOLD", "0").replace("500", "60")
    script = script.replace("os.fork() or", "os.fork() or os.setuid(count + 1) or")
    try:
        for env in [cli("create").stdout.strip() for _ in range(2)]:  # Each has its own count.
            cli("exec", env, "--background", "--", "sleep", "600")
            cli("exec", env, "-c", "! umount README.md && ! touch README.md && ! ip link del lo")
            assert 25 < int(cli("exec", env, "--", "python3", "-c", script).stdout) <= 40
        cli("stop", env)
        cli("exec", env, "-c", "seq 15 | xargs -P15 -IN sleep 0.1")
    finally:
        cli("worker", "stop")


def test_the_disk_limit_holds_and_deleting_makes_room(repo, project):
    env = limited(repo, project, 'disk = "10M"')
    for flood in (
        "n=0; while head -c 1M /dev/zero > /f$n; do n=$((n + 1)); sleep 0.01; done",
        "exec 3>/f 4>/g; rm /f /g; for n in 3 4; do head -c 9M /dev/zero >&$n; done; sleep 600",
    ):
        step = env.run(flood, timeout=60).step
        assert (step.ended_by, step.other_files) == ("disk", [])
        assert "disk limit of 10.0 MB" in step.notes[0]
    assert env.run("head -c 6M /dev/zero > /a").step.ended_by is None
    with pytest.raises(Refused, match="disk limit"):
        env.write("/b", bytes(6 << 20))
    env.run("rm /a")
    assert env.run("head -c 6M /dev/zero > /b; sleep 0.3").step.ended_by is None


def test_no_call_gets_more_time_than_the_limit(repo, project):
    assert limited(repo, project, "command_seconds = 0.5").run("sleep 600", timeout=600).timed_out
