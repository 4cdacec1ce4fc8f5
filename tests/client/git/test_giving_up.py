"""Hand-overs that the user gives up or keeps in part, and what a hand-over brings unseen."""

import pytest

from hutch.core.autorun import autorun_files
from hutch.errors import Conflict, UnmergedWork
from tests.client.git.test_handover import commit, pending
from tests.client.git.test_merge import LINES

RESTORE = "restore --source=HEAD --staged --worktree ."


@pytest.fixture
def env(repo, project):
    commit(repo, "lines", LINES)
    return project.create("Do it", name="a")


def edited(**texts):
    """`LINES` with other texts, as in `edited(l1="one")`."""
    return "".join(f"{texts.get(f'l{number}', number)}\n" for number in range(1, 21))


def conclude(repo, text, *, prepared):
    repo.write("lines", text)
    repo.git("commit", "-qa", "--allow-empty", *(["--no-edit"] if prepared else ["-m", "Mine"]))


@pytest.mark.parametrize("tail", ["", "tail\n"])
def test_a_conflict_that_was_given_up_stays_pending(repo, env, tail):
    env.write("lines", edited(l1="env") + tail)
    start = commit(repo, "lines", edited(l1="user"))
    for take, undo, text, prepared in (
        (env.apply, RESTORE, edited(l1="user", l20="later"), False),
        (env.apply, RESTORE, edited(l1="user", l10="later"), True),
        (env.apply, RESTORE, edited(l1="user again"), False),
        (env.apply, "checkout -f", edited(l1="user", l20="later"), False),
        (lambda: env.merge(squash=True), "checkout HEAD lines", edited(l1="user", l9="x"), True),
    ):
        repo.git("reset", "-q", "--hard", start)
        with pytest.raises(Conflict):
            take()
        repo.git(*undo.split())
        conclude(repo, text, prepared=prepared)

        assert pending(env) == ["lines"], (undo, text)


def test_a_resolution_counts_if_the_commit_shows_it(repo, env):
    env.run("sed -i '1s/.*/env/; 10d' lines; echo tail >> lines")
    start = commit(repo, "lines", edited(l1="user"))
    whole = edited(l1="{}").replace("\n10\n", "\n") + "tail\n"
    for text, prepared, counts in (
        (whole.format("both"), False, True),
        (whole.format("user"), False, True),
        (edited(l1="user"), True, False),
        (edited(l1="env") + "tail\n", True, False),
        (edited(l1="user and env"), True, False),
    ):
        repo.git("reset", "-q", "--hard", start)
        with pytest.raises(Conflict):
            env.apply()
        conclude(repo, text, prepared=prepared)
        commit(repo, "lines", text.replace(text.split("\n")[0], "later", 1))

        assert pending(env) == ["lines"] * (not counts), text


@pytest.mark.parametrize("script", ["rm lines", r"printf '\0' > lines", "sed -i 1s/1/env/ lines"])
def test_the_users_own_side_counts_only_with_the_rest_of_the_work(repo, env, script):
    env.run(f"{script}; echo new > new")
    start = commit(repo, "lines", edited(l1="user"))
    for undo, prepared, left in (
        (RESTORE, True, ["lines", "new"]),
        ("checkout HEAD lines", False, ["lines"]),
        ("checkout HEAD lines", True, []),
    ):
        repo.git("reset", "-q", "--hard", start)
        with pytest.raises(Conflict):
            env.merge(squash=True)
        repo.git(*undo.split())
        conclude(repo, edited(l1="user", l20="later"), prepared=prepared)

        assert pending(env) == left


def test_a_conflict_in_a_renamed_file_can_be_resolved(repo, env):
    env.write("lines", edited(l1="env"))
    repo.git("mv", "lines", "moved")
    commit(repo, "moved", edited(l1="user"))
    with pytest.raises(Conflict):
        env.apply()

    commit(repo, "moved", edited(l1="user and env"))

    assert pending(env) == []


def test_a_hunk_that_was_left_behind_is_all_that_is_pending(repo, env):
    env.write("lines", edited(l1="a", l6="b", l11="c", l16="d"))
    env.apply()
    commit(repo, "lines", edited(l1="a", l6="b", l11="c"))

    assert "1 insertion(+), 1 deletion(-)" in env.diff(stat=True)
    assert [each.changed_by_user for each in env.changes().files] == [False]
    commit(repo, "lines", edited(l1="later", l6="b", l11="c"))
    assert pending(env) == ["lines"] and "+d" in env.diff()


@pytest.mark.parametrize("how", ["squash", "apply", "apply without a commit"])
def test_removing_a_file_that_was_taken_is_pending(repo, project, env, how):
    repo.git("branch", "older")
    env.write("a.txt", "a\n")
    env.merge(squash=True) if how == "squash" else env.apply()
    if how == "apply":
        repo.commit()
    env.run("rm a.txt")

    assert pending(env) == ["a.txt"]
    with pytest.raises(UnmergedWork):
        env.delete()
    env.apply()
    assert pending(env) == []
    commit(repo, "a.txt", "a\n")
    repo.git("gc", "-q", "--prune=now")
    assert pending(env) == ["a.txt"]


@pytest.mark.parametrize(
    ("name", "removal"),
    [
        ("creds.txt", "rm creds.txt"),
        ("creds.txt", "echo creds.txt >> .gitignore"),
        ("lines", "git checkout lines"),
        ("lines", "rm lines"),
    ],
)
def test_a_file_that_the_diff_does_not_show_stays_out_of_the_history(repo, env, name, removal):
    env.run(f"echo SECRET=oops > {name}")
    env.write("ok.txt", "ok\n", explanation="Add ok")
    env.run(removal)
    assert "oops" not in env.diff()
    request = env.pull_request(dry_run=True)

    (note,) = env.merge().notes

    assert "squashed" in note and note.endswith(name)
    history = repo.git("log", "-p", "HEAD", request.commit)
    assert "oops" not in history + request.description and "- Add ok" in history


def test_the_agents_commits_are_kept_on_request_and_such_files_named(repo, env, cli):
    env.run("echo oops > creds.txt; echo 1 > old; git add -A; git commit -qm One")
    env.run("git rm -q creds.txt; git mv old new; git commit -qm Two")

    for command in (("pr", "--commits", "--dry-run"), ("checkout", "--worktree", "../other")):
        assert "does not show: creds.txt\n" in cli(*command, "a").stderr
    assert env.merge(rebase=True).notes[0].endswith("does not show: creds.txt")


def test_renames_drafts_and_syncs_need_no_squash(repo, env):
    env.run("echo 1 > old; echo draft > kept")
    commit(repo, "mine", "1\n")
    env.sync()
    repo.git("rm", "-q", "mine")
    repo.commit()
    env.sync()
    env.run("mv old new; echo final > kept")

    assert env.merge().notes == [] and repo.git("rev-parse", "HEAD^2")


def test_files_that_run_through_a_link_are_named_also_by_checkout(repo, env, cli):
    env.run("mkdir tools; echo > tools/settings.json; ln -s tools .claude; echo > check.sh")
    env.merge()
    (repo.path / ".git/hooks").mkdir(exist_ok=True)
    (repo.path / ".git/hooks/pre-push").symlink_to("../../check.sh")
    running = [".envrc", "check.sh", "lefthook.yml", "tools/settings.json"]
    env.run(f"for f in {' '.join(running)} plain; do echo 1 > $f; done")

    for options in (["--worktree", "../other", "-b", "other"], ["-b", "here"]):
        said = cli("checkout", "a", *options).stderr
        assert all(path in said for path in running) and "plain" not in said, said
    repo.git("switch", "-q", "main")
    assert env.merge().autorun == running


def test_links_are_followed_as_the_kernel_follows_them():
    links = {".claude": "hop/../c", "hop": "a/b", ".github": "ci", "ci/workflows": "../flows"}
    links |= {"sub/.envrc": "../env.sh", ".vscode": ".vscode", "docs": "src", ".idea": "/etc"}
    running = ["a/c/settings.json", "hop", "flows/test.yml", "env.sh"]

    found = autorun_files([*running, "c/x", "ci/README.md", "src/x", "etc/x"], None, links)

    assert list(found) == running
    assert list(autorun_files(["settings.json"], None, {".claude": "."})) == ["settings.json"]


@pytest.mark.parametrize("mine", ["mv lines mine", "rm lines"])
def test_a_rename_conflicts_with_another_rename_or_a_deletion(repo, project, env, mine):
    env.run("git mv lines theirs")
    repo.git(*mine.split())
    repo.commit()

    assert [each.work for each in project.list_work()] == ["conflict"]
    with pytest.raises(Conflict, match="theirs"):
        env.merge()


@pytest.mark.parametrize("undo", ["reset -q --hard HEAD~", "revert --no-edit HEAD"])
def test_a_synced_edit_that_the_user_undid_does_not_come_back(repo, env, undo):
    env.write("lines", edited(l16="env"))
    env.merge(squash=True)
    commit(repo, "lines", edited(l1="user", l16="env"))
    env.sync()
    repo.git(*undo.split())
    assert pending(env) == []

    env.run("sed -i '8s/.*/more/' lines")
    env.merge()
    assert (repo.path / "lines").read_text() == edited(l8="more", l16="env")


@pytest.mark.parametrize("by_sync", [False, True])
def test_work_that_builds_on_another_environment_brings_that_along(repo, project, env, by_sync):
    env.run("echo old > lib; echo oops > draft")
    env.run("rm draft")
    env.changes()
    new = project.create(from_ref="main" if by_sync else "hutch/a")
    if by_sync:
        new.sync("hutch/a")
    new.run("echo new >> lib; echo app > app")
    assert pending(new) == ["app", "lib"]
    env.delete(force=True)
    assert pending(new) == ["app", "lib"]

    new.merge()

    assert (repo.path / "lib").read_text() == "old\nnew\n"
    assert repo.git("log", "--", "draft") == "" and not new.has_unmerged_work()
