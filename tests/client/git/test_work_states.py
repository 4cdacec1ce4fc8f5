"""Kept results and those worked out together are what each branch gives when it is judged alone."""

import random
import subprocess
from unittest.mock import patch

import pytest

from hutch.client.git import bulk_work, work_states
from hutch.client.git.repository import Repository
from hutch.client.git.work_states import Tip
from hutch.core.environments import Base
from tests.support.repos import Repo

FILES = ("a", "b", "dir/c", "dir/d")
LINES = "".join(f"line {number}\n" for number in range(12))


def sh(repo, script):
    return subprocess.run(["sh", "-ec", script], cwd=repo.path, capture_output=True, text=True)


def change(chance):
    file, line, word = chance.choice(FILES), chance.choice((1, 6, 11)), chance.randrange(3)
    edit = f"sed -i '{line}s/.*/word {word}/' {file}"
    others = (f"echo {word} >dir/new", f"echo {word} >n{line}", f"rm {file}", f"mv {file} {file}2")
    script = chance.choice((*[edit] * 8, *others, "mv dir moved"))
    return f"{script}; git add -A; git commit -qm change"


@pytest.fixture
def plain(tmp_path):
    repo = Repo(tmp_path / "plain")
    for name in FILES:
        repo.write(name, name * 9 + LINES)
    repo.commit()
    (repo.path / ".git/hutch").mkdir()
    with patch.object(work_states, "_CLOCK_TICK_NS", 0):
        yield repo


def branch(repo, name, *scripts):
    """Made in another checkout, so that the user's files keep their times."""
    there = repo.path.with_name(name)
    if not there.exists():
        repo.git("worktree", "add", "-q", "--detach", str(there), "main")
    for script in scripts:
        sh(repo, f"cd {there}; ({script}) || git reset -q --hard")
    return repo.git("-C", str(there), "rev-parse", "HEAD")


def judged_alone(repository, tips):
    with (
        patch.object(bulk_work, "judge", return_value={}),
        patch.object(work_states, "_read", return_value={}),
        patch.object(work_states, "write_atomically"),
    ):
        return work_states.work_states(repository, tips)


@pytest.mark.parametrize("seed", [4])
def test_sequences_of_steps_syncs_and_commits(plain, seed):
    chance, repository, tips = random.Random(seed), Repository.discover(plain.path), {}
    for round in range(9):
        if round < 4:
            base, name = Base("main", plain.git("rev-parse", "HEAD")), f"e{round}"
            tips[name] = Tip(branch(plain, name, change(chance), change(chance)), base)
        name = chance.choice([*tips])
        if chance.random() < 0.5:
            script = chance.choice((change(chance), "git merge -q --no-ff -m sync main"))
            tips[name] = tips[name]._replace(commit=branch(plain, name, script))
        commit = tips[name].commit
        takes = (f"git merge -q -m m {commit}", f"git merge -q --squash {commit}; git commit -qm s")
        unrelated = f"echo {round} >other; git add -A; git commit -qm other"
        script = chance.choice((*takes, *[change(chance)] * 4, *[unrelated] * 2))
        sh(plain, f"({script}) || git reset -q --hard")

        states = work_states.work_states(repository, tips)
        assert states == judged_alone(repository, tips), (round, script)
        for name, tip in tips.items():
            assert states[name].behind == int(plain.git("rev-list", "--count", f"{tip.commit}.."))


def test_conflicts_and_syncs_are_judged_together_and_outlast_other_commits(plain):
    def commit(line, word, file="a"):
        return f"sed -i '{line}s/.*/{word}/' {file}; git commit -qam {word}"

    repository, base = Repository.discover(plain.path), Base("main", plain.git("rev-parse", "HEAD"))
    branch(plain, "synced", commit(11, "synced"))
    tips = {"conflict": branch(plain, "conflict", commit(1, "theirs")), "damaged": "1" * 40}
    sh(plain, commit(1, "ours"))
    tips["synced"] = branch(plain, "synced", "git merge -q --no-ff -m sync main")
    tips = {name: Tip(tip, base) for name, tip in tips.items()}

    def states():
        found = work_states.work_states(repository, tips)
        return {name: (each.work, each.behind, *each.size[:3]) for name, each in found.items()}

    sh(plain, commit(6, "beside"))
    with patch.object(work_states, "_judged_alone", side_effect=AssertionError):
        assert states() == {"conflict": ("conflict", 2, 1, 1, 1), "synced": ("pending", 1, 1, 1, 1)}
    del tips["damaged"]
    sh(plain, commit(1, "elsewhere", "b"))
    with patch.object(work_states, "_work_out", side_effect=AssertionError):
        assert states() == {"conflict": ("conflict", 3, 1, 1, 1), "synced": ("pending", 2, 1, 1, 1)}
    plain.write(".gitattributes", "a merge=union\n")
    assert states()["conflict"][0] == "pending"
