"""The repository inside an environment: what it holds, and what leaves it."""

import pytest

from hutch.errors import Conflict, Refused
from hutch.sdk.environment import connection_of
from hutch.sdk.fetching import fetch_branch, own_commits, require_resolved
from hutch.wire.messages.git import ListPrivateWork


def sh(env, script):
    result = env.run(f"set -e; {script}")
    assert result.exit_code == 0, result.stderr
    return result.stdout


def own_subjects(repo, env):
    connection = connection_of(env)
    commits = own_commits(connection, fetch_branch(connection))
    return [repo.git("log", "-1", "--format=%s", commit) for commit in commits]


def check_resolved(env):
    connection = connection_of(env)
    require_resolved(connection, fetch_branch(connection), allow_markers=False)


def private_work(env):
    connection = connection_of(env)
    return [each.text for each in connection.call(connection.request(ListPrivateWork))]


@pytest.mark.parametrize("hidden", ["", 'hidden = ["*.pem"]'])
def test_commits_made_inside_are_fetched_unless_they_break_a_bound(repo, project, hidden):
    repo.write("key.pem", "hunter22")
    repo.configure(f'[files]\nread_only = ["fixed/**"]\n{hidden}', trust=False)
    repo.write("draft", "1")
    env = project.create(dirty=True)
    assert own_subjects(repo, env) == []

    sh(env, "echo 1 > a; git add a; git commit -qm One; git gc -q; echo 2 > a; git commit -qam Two")
    assert own_subjects(repo, env) == ["One", "Two"]

    blob = "$(echo x | git hash-object -w --stdin)"
    sh(env, f"git update-index --add --cacheinfo 100644,{blob},fixed/x; git commit -qm Three")
    sh(env, "git rm -q --cached fixed/x; git commit -qm Four")
    with pytest.raises(Refused, match="fixed/x, which is hidden or read-only"):
        own_subjects(repo, env)

    sh(env, "git reset -q HEAD~2; head -c 101M /dev/zero > big; git add big; rm big")
    sh(env, "git commit -qm Big")
    with pytest.raises(Refused, match="big, which is larger"):
        own_subjects(repo, env)


def test_work_that_only_git_holds_is_listed(env):
    sh(env, "git branch same; git commit -q --allow-empty -m Own; git branch own")
    assert private_work(env) == []

    sh(env, "git switch -qc x; echo w > README.md; git commit -qam w; git switch -q -")
    sh(env, "echo s > README.md; git stash push -qm idea; git pack-refs --all")
    assert private_work(env) == ["the stash stash@{0} On main: idea", "the branch x"]

    sh(env, "echo t > README.md; git commit -qam t; ! git stash pop")
    with pytest.raises(Conflict, match=r"markers in 1 file: README\.md"):
        check_resolved(env)
    env.write("README.md", "t\n")
    check_resolved(env)
