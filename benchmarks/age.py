"""Whether time, disk and memory follow the change, however old or many the environments are.

Disk is the growth in blocks of the whole state folder, once upkeep has had its turn. For those rows
upkeep runs every second. Each part has a state folder and a worker of its own.
"""

import os
import random
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import hutch
from benchmarks._disk import MB, disk_use, scratch_with_upkeep, state_folder, wait_for_upkeep
from benchmarks.harness import (
    Timing,
    figure,
    measure,
    pause,
    ratio,
    repository,
    run_program,
    scratch,
    show,
    size,
    worker_pid,
)
from benchmarks.scaling import kernel_memory, process_memory
from hutch.sdk.daemons import stop_daemons

FILL_DATABASE = """python3 -c "
import sqlite3
with sqlite3.connect('data.db') as db:
    db.execute('create table t (value)')
    db.executemany('insert into t values (randomblob(1000))', [()] * {rows})
" """
COUNT_ROWS = """python3 -c "
import sqlite3
print(*sqlite3.connect('data.db').execute('select count(*) from t').fetchone())
" """
APPEND = "while :; do date '+%T.%N GET /orders 200' >>server.log; sleep 0.01; done"
# As a bundler does with its temporary folders, each of which has a new name.
MAKE_FOLDERS = """python3 -uc "
import itertools, os, shutil, time
for batch in itertools.count():
    for number in range(100):
        os.makedirs(f'build/{batch}/{number}')
        open(f'build/{batch}/{number}/chunk.js', 'w').close()
    time.sleep(0.02)
    shutil.rmtree(f'build/{batch}')
    print(100 * (batch + 1))
" """


def worker_memory(field="VmRSS"):
    """The resident size of the worker's own process. `VmHWM` is its peak."""
    status = Path(f"/proc/{worker_pid()}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


@contextmanager
def new_project(config="", *, upkeep=None):
    with scratch_with_upkeep(upkeep) if upkeep else scratch() as folder:
        repo = repository(folder / "repo", size(1000, 10))
        repo.write(".gitignore", "*.bin\n*.log\nbuild/\n")
        repo.configure(config)
        with hutch.open(repo.path) as project:
            yield project


def run(env, script):
    result = env.run(script)
    assert result.exit_code == 0, result.stderr
    return result


def grow_old(env, steps):
    for number in range(steps):
        if number % 2:
            env.write(f"notes/{number % 100}", str(number))
        else:
            run(env, f"echo {number} >>log-{number % 100}")
    return env


def settled_disk():
    wait_for_upkeep()
    return disk_use()


def large_files():
    length = size(30, 2) * MB
    for part in (small_changes, unchanged_database, growing_log):
        with new_project(upkeep=size(1, 0.1)) as project:
            part(project.create(), length)


def small_changes(env, length):
    run(env, f"head -c {length} /dev/urandom >data.bin")
    places, before = random.Random(0), settled_disk()
    for title, count, limit in (("ten small changes", 10, 45), ("40 more", size(40, 2), 4.5)):
        for _ in range(count):
            place = places.randrange(length - 100)
            run(env, f"date +%N | dd of=data.bin bs=1 seek={place} conv=notrunc")
        figure(f"{title} to a 30 MB file, at once", (disk_use() - before) / MB, "MB")
        after = settled_disk()
        figure(f"{title} to a 30 MB file", (after - before) / MB, "MB", under=limit)
        before = after


def unchanged_database(env, length):
    run(env, FILL_DATABASE.format(rows=length // 1024))
    before = settled_disk()
    steps = [run(env, COUNT_ROWS).step for _ in range(5)]
    title = "five SELECTs on a 30 MB SQLite file"
    figure(title, (settled_disk() - before) / MB, "MB", under=1)
    figure(f"{title}, changes recorded", sum(len(step.files) for step in steps), at_most=0)


def growing_log(env, length):
    run(env, f"base64 /dev/urandom | head -c {length} >server.log")
    before = settled_disk()
    env.start(APPEND)
    for number in range(20):
        pause()
        run(env, f"echo {number} >>notes.txt")
        env.diff()
    title = "20 steps and diffs beside a growing 30 MB log"
    figure(f"{title}, while it runs", (disk_use() - before) / MB, "MB")
    env.stop()
    appended = (env.stat("server.log").size - length) / MB
    figure("what was appended", appended, "MB")
    figure(f"{title}, with its whole copy", (settled_disk() - before) / MB, "MB")
    hutch.Store().collect()  # As after some idle minutes.
    figure(f"{title}, after gc", (disk_use() - before) / MB, "MB", under=round(appended + 3))


def disk_limit():
    """The young environment is a new one in each round, so that it is always near step 10."""
    with new_project('[limits]\ndisk = "5G"') as project:
        envs = {"step 2,000": grow_old(project.create(), size(2000, 20))}
        works = {
            "a command": lambda env: run(env, "date +%N >file"),
            "a write": lambda env: env.write("file", str(time.time())),
        }
        seconds = {(kind, age): [] for kind in works for age in ("step 2,000", "step 10")}
        order = random.Random(0)
        for _ in range(size(20, 1)):
            envs["step 10"] = grow_old(project.create(), 6)
            for kind, work in works.items():
                for age in [*envs, *order.sample([*envs] * 3, 6)]:
                    pause()
                    start = time.perf_counter()
                    work(envs[age])
                    seconds[kind, age].append(time.perf_counter() - start)
                for age in envs:  # The first of a kind may have had to mount the environment.
                    del seconds[kind, age][-4]
        for kind in works:
            old, young = (
                show(Timing(f"{kind} at {age}, with a disk limit", seconds[kind, age]))
                for age in envs
            )
            ratio(old, young, at_most=1.1)


class Aged:
    """A state folder whose worker has one environment of so many steps."""

    def __init__(self, stack, steps):
        self._project = stack.enter_context(new_project())
        self._variables = dict(os.environ)
        self._env = grow_old(self._project.create(), steps)
        self._forks = []

    def call(self, function):
        with patch.dict(os.environ, self._variables):
            return function()

    def fork(self):
        self._forks.append(self._env.fork())
        run(self._forks[-1], "echo >file")

    def delete_forks(self):
        while self._forks:
            self._forks.pop().delete(force=True)
        pause()

    def list(self):
        self.call(lambda: run_program("list", cwd=self._project.root))

    def stop_worker(self):
        self.call(stop_daemons)

    def start_worker(self):
        self.call(lambda: run(self._env, "true"))

    def memory(self):
        return self.call(worker_memory) / MB


def long_history():
    with ExitStack() as stack:
        ages = {"2,000 steps": Aged(stack, size(2000, 20)), "10": Aged(stack, 10)}

        def compare(title, work, before, rounds):
            cases, preparations = (
                {f"{title} at {age}": partial(method, each) for age, each in ages.items()}
                for method in (work, before)
            )
            ratio(*measure(cases, before=preparations, rounds=rounds), at_most=1.25)

        def compare_memory(title):
            old, young = (figure(f"{title} at {age}", ages[age].memory(), "MB") for age in ages)
            figure(f"{title} at 2,000 steps / at 10", old / young, "x", at_most=1.25)

        compare_memory("the worker's memory")
        compare("a fork and its first command", Aged.fork, Aged.delete_forks, 20)
        compare("hutch list", Aged.list, Aged.delete_forks, 15)
        compare("the worker's start and a command", Aged.start_worker, Aged.stop_worker, 8)
        compare_memory("a restarted worker's memory")


def chained_forks():
    """Each fork is made from the one before, and writes a file. The oldest is deleted first."""
    with new_project() as project:
        chain, count = [grow_old(project.create(), 10)], size(250, 10)

        def extend():
            chain.append(chain[-1].fork())
            chain[-1].write("depth", str(len(chain)))

        def compare_ends(title, work):
            seconds = []
            for _ in range(count):
                start = time.perf_counter()
                work()
                seconds.append(time.perf_counter() - start)
            tenth = count // 10
            first = show(Timing(f"the first {tenth} {title}", seconds[:tenth]))
            last = show(Timing(f"the last {tenth} {title}", seconds[-tenth:]))
            show(Timing(f"the middle {tenth} {title}", seconds[count // 2 :][:tenth]))
            figure(f"all {count} {title}", sum(seconds), "s")
            return first, last

        first, last = compare_ends("chained forks", extend)
        ratio(last, first, at_most=1.25)
        journals = disk_use(state_folder() / "worker/environments")
        figure(f"the journals of {count} chained forks", journals / MB, "MB", under=10)
        first, last = compare_ends("deletions", lambda: chain.pop(0).delete(force=True))
        # The first have the most environments beside them, so either end could be the slow one.
        ratio(last, first, at_least=0.8, at_most=1.25)


def large_commit():
    with new_project() as project:
        env = grow_old(project.create(), 10)
        before = worker_memory("VmHWM")
        step = run(env, f"head -c {size(95, 2) * 10**6} /dev/urandom >model.dat").step
        assert step.commit
        env.diff(stat=True)
        peak = worker_memory("VmHWM")
        figure("the worker's peak memory while a 95 MB file is committed", peak / MB, "MB")
        figure("its growth", (peak - before) / MB, "MB", under=20)


def temporary_folders():
    with new_project() as project:
        env = project.create()
        server = env.start(MAKE_FOLDERS)

        def memory_after(folders):
            while int((env.logs(server.name).split() or [0])[-1]) < folders:
                assert env.processes()[0].status == "running", env.logs(server.name)
                time.sleep(0.5)
                run(env, "true")
            return figure(
                f"the worker's memory after {folders:,} folders", worker_memory() / MB, "MB"
            )

        early, late = memory_after(size(10_000, 100)), memory_after(size(60_000, 500))
        figure("its growth while a server makes and removes them", late - early, "MB", under=3)


def many_environments():
    """Each has had four steps. The kernel's figures cover the whole machine, which must be idle."""
    with new_project() as project:
        count, kernel = size(1000, 5), kernel_memory()
        for _ in range(count):
            grow_old(project.create(), 4)
        stat = Path(f"/proc/{worker_pid()}/stat").read_text()
        parent = int(stat.rpartition(")")[2].split()[1])  # It stays outside the namespaces.
        # An environment keeps its network namespace and its cgroups for two idle minutes.
        for when, seconds in (("just used", 2), ("idle", size(130, 0))):
            time.sleep(seconds)
            title = f"{count:,} environments with nothing running, {when}"
            used = process_memory(parent) / MB
            figure(f"{title}: the worker and all its processes", used, "MB", under=300)
            figure(f"{title}: the kernel's growth", (kernel_memory() - kernel) / MB, "MB")


def main():
    large_files()
    disk_limit()
    long_history()
    chained_forks()
    large_commit()
    temporary_folders()
    many_environments()
