"""Git's share of a step, and the first checkout of a repository."""

import itertools
import shutil
from datetime import UTC, datetime

import hutch
from benchmarks.harness import measure, ratio, repository, scratch, size
from hutch.client.git.packs import build_pack
from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.environments import Identity
from hutch.worker.git.history import Histories
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import Change, View

AUTHOR = Identity("Test", "test@example.com")
PATH = "workdir/d000/d00/f000001.txt"


class Branch:
    """Commits, records and publishes one-file steps, with no container around them."""

    def __init__(self, folder, files):
        repo = repository(folder / "repo", files, checkout=False)
        self.layer = folder / "layer"
        (self.layer / PATH).parent.mkdir(parents=True)
        self.history = Histories(folder / "history", LayerStore(folder)).of("project")
        self.commit, self.record, self.number = repo.git("rev-parse", "HEAD"), None, 0
        with build_pack(Repository.discover(repo.path), ["HEAD"]) as pack:
            self.history.store.receive("base", self.commit, *pack)

    def write(self):
        (self.layer / PATH).write_text(f"version {self.number}\n")

    def step(self):
        view, changes = View([self.layer]), [Change(PATH, "modified", False)]
        done = self.history.commit(
            self.commit, view, view, changes, config=Config(), author=AUTHOR, message="Write"
        )
        step = hutch.Step(
            step=self.number,
            kind="write",
            actor="user",
            started=datetime.now(UTC),
            files=done.files,
        )
        self.commit, self.record = done.commit, self.history.record(self.record, step, {})
        self.history.publish("env", self.commit, self.record)
        self.number += 1


def steps(folder):
    small, late = (Branch(folder / name, size(1000, 10)) for name in ("small", "late"))
    large = Branch(folder / "large", size(100_000, 100))
    for _ in range(size(2000, 5)):
        late.write()
        late.step()
    branches = {
        "commit and record, 1,000 files": small,
        "commit and record, 100,000 files": large,
        "commit and record, step 2,000": late,
    }
    base, *others = measure(
        {name: branch.step for name, branch in branches.items()},
        before={name: branch.write for name, branch in branches.items()},
        rounds=200,
    )
    for timing in others:
        ratio(timing, base, at_most=1.25)


def first_checkout(folder):
    repo = repository(folder / "source", size(10_000, 100), checkout=False)
    numbers, copies = itertools.count(), []

    def copy():
        copies.append(shutil.copytree(repo.path, folder / f"copy{next(numbers)}"))

    def create():
        with hutch.open(copies[-1]) as project:
            project.create()

    def add_worktree():
        repo.git("worktree", "add", "--quiet", "--detach", str(folder / f"tree{next(numbers)}"))

    with hutch.open(repository(folder / "warm", 1).path) as project:
        project.create()
    name = "first environment, 10,000 files"
    ours, base = measure(
        {name: create, "git worktree add": add_worktree}, before={name: copy}, rounds=3, warmup=0
    )
    ratio(ours, base, at_most=1.25)


def main():
    with scratch() as folder:
        steps(folder)
        first_checkout(folder)
