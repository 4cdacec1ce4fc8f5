"""Environments across worktrees, copies and replacements of a repository."""

import shutil

import pytest

import hutch
from hutch.client.git.repository import Repository
from hutch.errors import AlreadyExists
from tests.support.commands import run_hutch
from tests.support.repos import Repo, small_repo


def ids_in(path):
    with hutch.open(path) as project:
        return [each.id for each in project.list()]


def test_environments_follow_a_copy_once_the_original_is_gone(repo, project, env, tmp_path):
    env.write("a", "1")
    assert "+1" in env.diff()
    first, second = tmp_path / "first", tmp_path / "second"
    for copy in (first, second):
        shutil.copytree(repo.path, copy)
    assert ids_in(first) == []

    repo.path.rename(tmp_path / "removed")
    shutil.rmtree(tmp_path / "removed", ignore_errors=True)
    small_repo(repo.path)

    assert (ids_in(repo.path), ids_in(first), ids_in(second)) == ([], [env.id], [])
    listed = run_hutch("list", "--all", "--json", cwd=tmp_path).json()
    assert [(it["id"], it["repository"]) for it in listed if it["project"] == project.id] == [
        (env.id, str(first))
    ]
    Repo(first).cli("merge", env.id)
    assert (first / "a").read_text() == "1"


def test_a_new_repository_with_the_same_path_and_inode_inherits_nothing(repo, project, env):
    for each in (repo.path / ".git").iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    new = Repo(repo.path)

    assert ids_in(new.path) == []
    assert f"not found (project {project.id})" in new.cli("list", "--all").stdout
    assert new.cli("delete", "--project", project.id, env.id, check=False).returncode == 2
    new.cli("delete", "--project", project.id, "--force", env.id)
    assert project.id not in [each.project for each in hutch.list_all().environments]


def test_a_repository_that_never_saved_its_id_keeps_it(repo, project):
    project.list()
    (repo.path / ".git/hutch/id").unlink()

    assert Repository.discover(repo.path).id == project.id


def test_a_worktree_is_added_and_then_moved_forward(repo, env, cli, tmp_path):
    repo.write("README.md", "unfinished")
    tree = tmp_path / "a tree"
    for text in "12":
        env.write("a", text)
        cli("checkout", env.id, "--worktree", "../a tree")
        assert (tree / "a").read_text() == text

    assert repo.git("status", "--porcelain", "--branch") == "## main\n M README.md"
    for elsewhere in (None, tmp_path / "other"):
        with pytest.raises(AlreadyExists, match=r"is checked out in .*a tree"):
            env.checkout(worktree=elsewhere)
    with pytest.raises(AlreadyExists, match="neither an empty folder"):
        env.checkout("other", worktree=repo.path / "src")
    assert not (tmp_path / "other").exists()
    assert env.checkout("other", worktree=tmp_path / "other") == "other"

    repo.path.rename(tmp_path / "moved")
    moved, again = Repo(tmp_path / "moved"), ("checkout", env.id, "--worktree", str(tree))
    assert "git worktree repair" in moved.cli(*again, check=False).stderr
    moved.git("worktree", "repair", str(tree))
    moved.cli(*again, "--branch", f"hutch-{env.id}")


def test_a_nested_repository_is_named_when_uncommitted_work_comes_along(repo, project):
    Repo(repo.path / "nest [1]").write("x", "")
    small_repo(repo.path / "src/full")
    repo.write("src/new", "1")
    project.progress = (said := []).append

    env = project.create(dirty=True)

    assert env.run("ls . src").stdout.split() == [".:", "README.md", "src", "src:", "app.py", "new"]
    assert any("nest [1]/, src/full/" in line for line in said)
