"""A repository whose refs are in a reftable, and so in no file that Hutch could read."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.client.git.refs import update_refs
from hutch.client.git.repository import Repository
from hutch.errors import Conflict
from tests.support import eventually
from tests.support.repos import Repo, fill
from tests.support.tools import tool


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(tool("git"))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return fill(Repo(tmp_path / "reftable", "--ref-format=reftable"))


def test_work_is_merged_but_not_during_a_cherry_pick(repo, project):
    env = project.create()
    env.write("new", "new\n")
    repo.write("README.md", "one\n")
    picked = repo.commit()
    repo.write("README.md", "two\n")
    repo.commit()
    assert subprocess.run(["git", "cherry-pick", picked], cwd=repo.path).returncode == 1
    repo.git("add", "README.md")
    assert not (repo.path / ".git/CHERRY_PICK_HEAD").exists()

    with pytest.raises(Conflict, match="cherry-pick is under way"):
        env.merge()

    repo.git("cherry-pick", "--abort")
    assert "+new" in env.diff() and project.list_work()[0].work == "pending"
    env.merge()
    assert env.diff() == "" and project.list_work()[0].work == "merged"
    repo.git("reset", "--quiet", "--hard", "HEAD^")
    assert project.list_work()[0].work == "pending"


def test_a_second_writer_waits_for_the_first(repo):
    """One lock covers all refs, and git by itself gives up after 0.1 s."""
    repository, head = Repository.discover(repo.path), repo.git("rev-parse", "HEAD")
    command = ["git", "update-ref", "--stdin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, cwd=repo.path, **pipes) as first:
        first.stdin.write(f"start\nupdate refs/heads/first {head}\nprepare\n".encode())
        first.stdin.flush()
        eventually((repo.path / ".git/reftable/tables.list.lock").exists)
        second = pool.submit(update_refs, repository, {"refs/hutch/second": head})
        with pytest.raises(TimeoutError):
            second.result(timeout=0.5)
        first.communicate(b"commit\n")
        second.result()

    assert len(repository.refs("refs/heads/first", "refs/hutch/second")) == 2
