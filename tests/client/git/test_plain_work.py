"""The fast paths of `diff` and `list` give what the general one gives, and start git seldom."""

import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from hutch.client.git import bulk_work, loose_diff, plain_work, work_states
from hutch.client.git.repository import Repository
from hutch.sdk.project import context_of

WORK = "echo a >>f; mkdir -p dir/sub; echo n >'dir/sub/[n]*'; mv old/x moved; chmod +x g"
USER = {
    "nothing": ("pending", ":"),
    "other files": ("pending", "echo u >u; git add u; git commit -qm u"),
    "beside": ("pending", "mkdir dir; echo u >dir/u; git add dir; git commit -qm u"),
    "named": (
        "pending",
        "echo t >undone; git add undone; git commit -qm t -m 'Hutch-Environment: a'",
    ),
    "a coincidence": ("pending", "echo t >undone; git add undone; git commit -qm t"),
    "detached": ("pending", "git checkout -q --detach"),
    "log settings": ("pending", "git config log.decorate full; git config diff.renames copies"),
    "an edit": ("pending", "echo u >>f"),
    "one file by hand": ("pending", "echo a >>f; git commit -qam f"),
    "the same line": ("conflict", "echo u >>f; git commit -qam f"),
    "restored on disk": ("conflict", "echo u >>f; git commit -qam f; echo f >f"),
    "a file for a folder": ("conflict", "echo u >dir; git add dir; git commit -qm dir"),
    "a filter": (
        "pending",
        "git config filter.x.clean 'grep -v a'; echo 'f filter=x' >.git/info/attributes",
    ),
    "one step": ("pending", "git merge -q hutch/a~2"),
    "an undone step": ("pending", "git merge -q hutch/a~1"),
    "merged": ("merged", "git merge -q --no-ff -m m hutch/a"),
    "squashed": ("merged", "git merge -q --squash hutch/a; git commit -qm s"),
    "staged": ("merged", "git merge -q --squash hutch/a"),
    "amended": ("pending", "echo u >u; git add u; git commit -q --amend -m u"),
    "packed": ("pending", "echo u >u; git add u; git commit -qm u; git gc -q"),
}


@contextmanager
def without_fast_paths():
    with (
        patch.object(plain_work, "read_lines", return_value={}),
        patch.object(bulk_work, "judge", return_value={}),
        patch.object(loose_diff, "untaken_patch", return_value=None),
        patch.object(work_states, "_read", return_value={}),
    ):
        yield


@contextmanager
def git_runs():
    with patch.object(subprocess, "Popen", wraps=subprocess.Popen) as start:
        yield start.call_args_list


@pytest.fixture
def env(repo, project):
    for name in ("f", "g", "old/x"):
        repo.write(name, f"{name}\n")
    repo.commit()
    env = project.create(name="a")
    for script in (WORK, "echo t >undone", "rm undone; echo h >h"):
        env.run(script)
    env.diff()
    return env


def views(env):
    changes = env.changes()
    listed = env.project.list_work()
    return (
        [each.work for each in listed],
        listed,
        changes.diff(),
        changes.files,
        env.diff(stat=True),
        env.changes().patch(),
    )


def test_the_fast_paths_agree_with_the_general_one(repo, env):
    start = repo.git("rev-parse", "HEAD")
    for name, (work, script) in USER.items():
        subprocess.run(["sh", "-ec", script], cwd=repo.path, check=True, capture_output=True)
        context_of(env.project).repository._settings_expire = 0
        fast = views(env)
        with without_fast_paths():
            assert fast == views(env), name
        assert fast[0] == [work], name
        if name == "a filter":
            repo.git("config", "--unset", "filter.x.clean")
        repo.git("checkout", "--quiet", "--force", "-B", "main", start)


def test_a_plain_diff_starts_git_once(repo, env):
    for move in (lambda: None, lambda: (repo.write("old/u", "u"), repo.commit())):
        move()
        with git_runs() as runs:
            assert "+a" in env.diff()
        assert len(runs) == 1
    repo.git("gc", "--quiet")
    with git_runs() as runs:
        assert "+a" in env.diff()
    assert len(runs) == 3  # One of them finds out that the packed branch is intact.


def test_a_listing_starts_git_as_often_for_many_as_for_one(repo, project, env):
    def count():
        repo.commit()
        (repo.path / ".git/hutch/work-states").unlink(missing_ok=True)
        with patch.object(Repository, "settings", {}), git_runs() as runs:
            listed = project.list_work()
        return len(runs), {each.id: each.work for each in listed}

    for_one, _ = count()
    for name in "bcd":
        env.fork(name=name).write(name, "new\n")
        project.get(name).changes()
    project.create(name="e")

    runs, states = count()
    assert runs <= for_one + 1  # They start from different commits.
    assert states == dict.fromkeys("abcd", "pending") | {"e": "empty"}
    assert "WORK" in (table := repo.cli("list").stdout) and "empty" in table
    everywhere = [
        e for e in repo.cli("list", "--all", "--json").json() if e["project"] == project.id
    ]
    for listed in (repo.cli("list", "--json").json(), everywhere):
        assert {each["id"]: each["work"] for each in listed} == states


def test_a_kept_result_counts_only_while_the_users_files_stay(repo, project):
    project.create().write("README.md", "new\n")
    with patch.object(work_states, "_CLOCK_TICK_NS", 0):
        assert project.list_work()[0].work == "pending"
        with patch.object(work_states, "_work_out", side_effect=AssertionError):
            assert project.list_work()[0].work == "pending"
        repo.write("README.md", "new\n")
        assert project.list_work()[0].work == "merged"
        repo.git("restore", "README.md")
        (repo.path / ".git/hutch/work-states").write_text("damaged")
        assert project.list_work()[0].work == "pending"
