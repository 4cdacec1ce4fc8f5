"""A day's work on a real project, against the same work in a git worktree in a Docker container.

The project is Django's source, about 6,900 files, with a small site that runs on it. The site's dev
server restarts after edits, and appends each request and query to an ignored log. Its database is a
PostgreSQL service.

The day is 40 tasks of 50 steps, in a seeded order. Four kinds of task take turns, so every 200
steps have the same mix. A task has:

    17  reads of 100 lines
     5  searches
    11  edits, of code, tests and docs
     1  new file
     7  short commands, such as `git status`, `git diff` and `tail`
     6  commands that each make ten requests that insert a row, and one that reads rows
     2  test runs: a module of Django's tests, or the site's, which create a test database
     1  commit, at its end

Hutch gets each step through MCP. The other side reads, edits and searches the worktree directly,
runs commands with `docker exec`, and records nothing. The sides take turns of 200 steps, with no
pause between steps. Since the day passes in minutes, the worker's upkeep runs every 5 s, not 30.
"""

import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from itertools import chain

import hutch
from benchmarks import _day_work as work
from benchmarks._disk import MB, disk_by_kind, disk_use, scratch_with_upkeep, wait_for_upkeep
from benchmarks._mcp_client import connect
from benchmarks.age import worker_memory
from benchmarks.harness import figure, size
from tests.support import eventually, servers, service_images
from tests.support.cache import run

CONFIG = """
image = "{app}"

[services.db]
image = "{db}"
ports = [5432]
localhost = true
env = {{ POSTGRES_PASSWORD = "dev", POSTGRES_DB = "shop" }}
"""
DATA = "/var/lib/postgresql/data"
# The environment cannot see the service's files, so the database measures them.
MEASURE_DATABASE = f"""python3 -c "
import psycopg
with psycopg.connect('host=127.0.0.1 user=postgres') as db:
    db.execute('create temporary table used (line text)')
    db.execute('copy used from program \\'du -sk {DATA} | cut -f1\\'')
    print(*db.execute('table used').fetchone())
" """
KINDS = {
    "/pg_wal/": "PostgreSQL's write-ahead log",
    DATA: "PostgreSQL's other files",
    "/.git/": "the .git inside",
    "/server.log": "the server's log",
    "/__pycache__/": "bytecode",
}


class InHutch:
    name = "Hutch"

    def __init__(self, agent, env):
        self._agent, self.env = agent, env

    def read(self, name, first, last):
        lines = {"start_line_one_indexed_inclusive": first, "end_line_one_indexed_inclusive": last}
        self._call("file_read", target_file=name, **lines)

    def search(self, pattern, folder):
        self._call("search", pattern=pattern, path=folder)

    def edit(self, name, old, new):
        self._call("file_edit", target_file=name, search_text=old, replace_text=new)

    def write(self, name, contents):
        self._call("file_write", target_file=name, contents=contents)

    def run(self, script):
        text = self._call("run_cmd", command=script)
        assert ": exit code " not in text, text

    def start(self, script):
        self._call("run_cmd", command=script, background=True)

    def output(self, script):
        result = self.env.run(script)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def _call(self, tool, **arguments):
        return self._agent.call(tool, self.env.id, **arguments)


class InDocker:
    name = "Docker"

    def __init__(self, engine, tree):
        self._engine, self._tree = engine, tree

    def read(self, name, first, last):
        return (self._tree / name).read_text().splitlines()[first - 1 : last]

    def search(self, pattern, folder):
        argv = ["git", "grep", "--untracked", "-InE", pattern, "--", folder]
        assert subprocess.run(argv, cwd=self._tree, capture_output=True).returncode in (0, 1)

    def edit(self, name, old, new):
        self.write(name, (self._tree / name).read_text().replace(old, new))

    def write(self, name, contents):
        (self._tree / name).write_text(contents)

    def run(self, script):
        return self._engine.run("exec", "app", "bash", "-c", script)

    output = run

    def start(self, script):
        self._engine.run("exec", "--detach", "app", "bash", "-c", script)


@contextmanager
def in_docker(folder, repo, layouts):
    with servers.docker() as engine:
        for name, layout in layouts.items():
            archive = folder / f"{name}.tar"
            run("skopeo", "copy", f"oci:{layout}:latest", f"docker-archive:{archive}:{name}:latest")
            engine.run("load", "--input", archive)
        # A clone, so that neither side's commits slow the other's git.
        clone, tree = folder / "clone", folder / "tree"
        repo.git("clone", "--quiet", "--bare", ".", clone)
        repo.git("-C", clone, "worktree", "add", "--quiet", "-b", "work", tree)
        engine.run(
            *("run", "--detach", "--name", "db", "--volume", f"data:{DATA}"),
            *("--env", "POSTGRES_PASSWORD=dev", "--env", "POSTGRES_DB=shop", "db"),
        )
        engine.run(
            *("run", "--detach", "--name", "app", "--network", "container:db", "--workdir", tree),
            *("--volume", f"{tree}:{tree}", "--volume", f"{clone}:{clone}", "app", "sleep", "1d"),
        )
        eventually(lambda: engine.run("exec", "db", "pg_isready", "-h", "127.0.0.1"), pause=0.3)
        yield InDocker(engine, tree)


def main():
    layouts = {"app": service_images.django(), "db": service_images.postgres()}
    with scratch_with_upkeep(size(5, 0.3)) as folder, servers.registry() as registry:
        names = {
            name: service_images.push(layout, f"{registry}/{name}:1")
            for name, layout in layouts.items()
        }
        repo = work.project(folder / "repo")
        repo.configure(CONFIG.format(**names))
        with (
            hutch.open(repo.path) as project,
            connect(repo.path) as agent,
            in_docker(folder, repo, layouts) as theirs,
        ):
            ours = InHutch(agent, project.create())
            for side in (ours, theirs):
                prepare(side)
            disk_before = disk_use()
            compare_time(ours, theirs, work.plan(repo, size(40, 2)))
            trees = {side.output("git rev-parse HEAD^{tree}") for side in (ours, theirs)}
            assert len(trees) == 1, "the sides ended with different files"
            compare_disk(ours, theirs, disk_before)


def prepare(side):
    side.run(work.MIGRATE)
    side.run("sed -i /^#/d shop/migrations/*.py")  # It says when it was made.
    side.start(work.SERVE)
    side.run(work.REQUEST.format("localhost:8000"))
    for task in work.TASKS[: size(None, 2)]:  # Or only the first turn would compile bytecode.
        side.run(task.tests)
    side.run("git status")


def compare_time(ours, theirs, tasks):
    each_turn = size(len(work.TASKS), 1)
    turns, memory = {ours: [], theirs: []}, []
    for at in range(0, len(tasks), each_turn):
        steps = list(chain.from_iterable(tasks[at : at + each_turn]))
        for side in (ours, theirs):
            turns[side].append(take_turn(side, steps))
        memory.append(worker_memory())

    counts = Counter(step.kind for task in tasks for step in task)
    totals = {side: sum(turns[side], Counter()) for side in turns}
    for kind, count in counts.most_common():
        spent = (f"{side.name} {totals[side][kind]:6.1f} s" for side in turns)
        print(f"{count:5} x {kind:<10}", *spent, sep="   ")
    for side in turns:
        print(f"each turn in {side.name}, s:", *(f"{turn.total():.1f}" for turn in turns[side]))
        figure(f"{counts.total():,} steps in {side.name}", totals[side].total(), "s")
    figure("the day in Hutch / in Docker", totals[ours].total() / totals[theirs].total(), "x")
    for side, (first, *_, last) in turns.items():
        title = f"the last {len(steps)} steps / the first, in {side.name}"
        figure(title, last.total() / first.total(), "x")
    print("the worker's memory after each turn, MB:", *(f"{each / MB:.0f}" for each in memory))
    figure("the worker's memory after the first turn", memory[0] / MB, "MB")
    figure("the worker's memory after the last", memory[-1] / MB, "MB")


def take_turn(side, steps):
    """The seconds spent on each kind of step."""
    spent = Counter()
    for step in steps:
        start = time.perf_counter()
        getattr(side, step.action)(*step.arguments)
        spent[step.kind] += time.perf_counter() - start
    time.sleep(1)  # The server may yet notice an edit, and must not restart in the other's turn.
    side.run(work.REQUEST.format("localhost:8000"))
    return spent


def compare_disk(ours, theirs, before):
    files = {}
    for side in (ours, theirs):
        workspace = int(side.output("du -sk . | cut -f1")) * 1024
        database = int(side.output(MEASURE_DATABASE)) * 1024
        figure(f"files in {side.name}: the workspace", workspace / MB, "MB")
        figure(f"files in {side.name}: the database", database / MB, "MB")
        files[side] = workspace + database
    figure("the state folder before the day", before / MB, "MB")
    figure("the state folder after the last step", disk_use() / MB, "MB")
    wait_for_upkeep()
    used = disk_by_kind(KINDS)
    total, images = used.total(), used["images"]
    figure("the state folder after upkeep", total / MB, "MB")
    for kind, each in used.most_common():
        figure(f"    {kind}", each / MB, "MB")
    title = "disk after the day's work / the files that then exist"
    figure(f"{title}, with the images", total / (files[ours] + images), "x", at_most=1.5)
    figure(f"{title}, without them", (total - images) / files[ours], "x", at_most=1.5)
