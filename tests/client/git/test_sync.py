import pytest

from hutch.errors import Conflict, NotFound


def test_sync_brings_newer_commits_and_keeps_the_work(repo, env):
    env.write("theirs", "1")
    repo.git("rm", "-rq", "src")
    repo.write("src", "a file now").chmod(0o755)
    (repo.path / "link").symlink_to("src")
    repo.commit()

    (step,) = env.sync()

    assert (step.kind, step.notes) == ("sync", [])
    assert env.run("cat link theirs; test -x src").stdout == "a file now1"
    assert [each.path for each in env.changes().files] == ["theirs"]
    assert env.sync() == []
    assert [each.path for each in env.merge().files] == ["theirs"]
    with pytest.raises(NotFound):
        env.sync("nowhere")


def test_a_conflict_is_left_in_the_files(repo, env, cli):
    env.write("README.md", "theirs\n")
    repo.write("README.md", "ours\n")
    repo.commit()

    result = cli("sync", check=False)

    assert result.returncode == 1 and "README.md" in result.stderr
    assert env.read("README.md") == f"<<<<<<< hutch/{env.id}\ntheirs\n=======\nours\n>>>>>>> main\n"
    assert "Conflict markers came along in README.md" in env.apply().notes
    repo.git("reset", "--hard")
    env.write("README.md", "both\n")
    env.merge()
    assert repo.read("README.md") == "both\n"


@pytest.fixture
def conflicted(repo, env):
    env.write("README.md", "theirs\n")
    repo.write("README.md", "ours\n")
    repo.commit()
    env.sync()
    return env


def test_markers_of_a_sync_are_committed_only_on_request(repo, conflicted, cli):
    env, head = conflicted, repo.git("rev-parse", "HEAD")

    refused = cli("merge", env.id, "-d", check=False)

    assert refused.returncode == 1
    assert all(each in refused.stderr for each in ("README.md", "terminal", "--allow-markers"))
    env.write("README.md", "theirs\nours\n>>>>>>> main\n")
    for take in (lambda: env.fork().merge(squash=True), lambda: env.pull_request(dry_run=True)):
        with pytest.raises(Conflict, match="markers"):
            take()
    assert (repo.git("rev-parse", "HEAD"), repo.git("status", "--porcelain")) == (head, "")

    cli("pr", env.id, "--dry-run", "--allow-markers")
    assert "markers came along" in cli("merge", env.id, "--allow-markers").stderr
    assert repo.read("README.md") == "theirs\nours\n>>>>>>> main\n"
    env.write("README.md", "both\n")
    assert env.merge().notes == []


def test_markers_that_were_applied_and_resolved_stop_no_later_merge(repo, conflicted):
    conflicted.apply()
    repo.write("README.md", "ours and theirs\n")
    repo.commit()
    conflicted.write("later", "1")

    assert [each.path for each in conflicted.merge(squash=True).files] == ["later"]
    assert repo.read("README.md") == "ours and theirs\n"


def test_markers_that_no_sync_made_are_only_named(conflicted):
    conflicted.write("README.md", "both\n")
    conflicted.write("src/app.py", 'SAMPLE = """\n<<<<<<< ours\n"""\n')

    assert conflicted.merge().notes == ["Conflict markers came along in src/app.py"]


def test_sync_updates_protected_files_without_showing_hidden_ones(repo, project):
    repo.write("secrets/key", "old")
    repo.write("fixed/a", "old")
    repo.configure('[files]\nhidden = ["secrets/**"]\nread_only = ["fixed/**"]', trust=False)
    env = project.create()
    env.write("a", "1")
    for name in ("fixed/a", "secrets/key"):
        repo.write(name, "new")
        repo.commit()
        env.sync()

    assert env.run("cat fixed/a secrets/key").stdout == "new"
    assert [each.path for each in env.merge().files] == ["a"]
    assert repo.read("secrets/key") == "new"


def test_rewinding_past_a_sync_does_not_undo_the_users_commits(repo, env):
    before = env.write("a", "1").step
    repo.write("mine", "1")
    repo.commit()
    (synced,) = env.sync()

    env.rewind(before)
    assert [each.path for each in env.changes().files] == ["a"]
    env.rewind(synced.step)
    assert [each.path for each in env.changes().files] == ["a"]
    assert env.read("mine") == "1"


def test_sync_after_a_squash_brings_no_conflict(repo, env):
    env.write("a", "1\n")
    env.merge(squash=True)
    env.write("a", "2\n")

    (step,) = env.sync()

    assert step.details["conflicts"] == []
    env.merge(squash=True)
    assert repo.read("a") == "2\n"


@pytest.mark.parametrize("commits_it", [False, True])
def test_sync_keeps_the_uncommitted_work_that_came_along(repo, project, commits_it):
    repo.write("draft", "1\n")
    repo.write("notes", "1\n")
    env = project.create(dirty=True)
    env.write("a", "1")
    repo.write("newer", "1")
    repo.git("add", "newer", *["draft"] * commits_it)
    repo.git("commit", "-m", "Newer")

    (step,) = env.sync()

    assert [each.path for each in step.files] == ["newer"]
    assert [each.path for each in env.merge().files] == ["a"]
    assert repo.git("status", "--porcelain") == "?? draft\n" * (not commits_it) + "?? notes"


@pytest.mark.parametrize("take", ["diff", "patch", "merge"])
def test_a_step_that_a_rewind_past_a_sync_has_left_can_be_taken(repo, env, take):
    env.write("one", "1\n")
    repo.write("user", "u\n")
    repo.commit()
    env.sync()
    left = env.write("two", "2\n")
    env.rewind(1)
    env.diff()
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--quiet", "--prune=now")
    if take == "merge":
        env.changes(step=left.step).merge()
        assert [(repo.path / name).read_text() for name in ("one", "two")] == ["1\n", "2\n"]
    else:
        assert "+2" in (
            env.changes(step=left.step).diff() if take == "diff" else env.patch(left.step)
        )


@pytest.mark.parametrize("packed", [False, True])
def test_a_branch_whose_commit_git_has_pruned_is_fetched_again(repo, project, env, packed):
    other = project.create()
    commit = env.write("one", "1\n").commit
    env.diff()
    if packed:
        repo.git("pack-refs", "--all")
    for each in (other, env):
        (repo.path / ".git/objects" / commit[:2] / commit[2:]).unlink()
        other.write("two", each.id)
        assert each.diff() and env.diff()
        repo.git("fsck", "--no-dangling")
