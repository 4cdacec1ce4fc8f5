"""Merge, apply, checkout, delete and prune, on a real worker."""

import os
import subprocess
from datetime import timedelta

import pytest

from hutch.client.git import archive
from hutch.errors import Conflict, Error, InvalidInput, NotFound, UnmergedWork
from hutch.sdk.project import context_of
from hutch.sdk.prune import prune
from tests.support import eventually

LINES = "".join(f"{number}\n" for number in range(1, 21))


@pytest.fixture
def env(repo, project):
    repo.write("lines", LINES)
    repo.commit()
    return project.create("Count better")


def state(repo):
    """All that a refusal must leave alone."""
    shown = (
        "rev-parse HEAD",
        "status --porcelain --ignored",
        "diff",
        "diff --cached",
        "stash list",
    )
    return [repo.git(*command.split()) for command in shown]


def hook(repo, name, script):
    repo.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


def test_every_kind_of_file_reaches_the_branch(repo, env):
    env.run(
        "mkdir -p src/env; echo a > src/env/a.py; echo '<svg/>' > logo.svg; echo > 'a b é.txt';"
        r"printf '\211PNG\0' > p.png; ln -s nowhere link; chmod +x lines; rm README.md; : > x.log"
    )

    changed = ("-c", "core.quotePath=false", "diff", "--name-status", "HEAD", f"hutch/{env.id}")
    expected = [
        "D\tREADME.md",
        "A\ta b é.txt",
        "M\tlines",
        "A\tlink",
        "A\tlogo.svg",
        "A\tp.png",
        "A\tsrc/env/a.py",
    ]
    assert [each.path for each in env.changes().files] == [line[2:] for line in expected]
    assert repo.git(*changed).split("\n") == expected
    assert repo.git("status", "--porcelain") == ""


def test_the_branch_becomes_current_by_itself(repo, env):
    step = env.write("a", "1")

    eventually(lambda: step.commit in repo.git("for-each-ref", f"refs/remotes/hutch/{env.id}"))


def test_git_works_inside(env):
    result = env.run(
        "git status -s && git mv src lib && git commit -qm Move && git log --format=%s"
    )

    assert (result.stdout, result.stderr) == ("Move\nChange files\nStart\n", "")
    assert "rename to lib/app.py" in env.diff()


def test_an_environment_cannot_read_anothers_commits(project, env):
    commit = env.write("a", "1").commit

    assert project.create().run(["git", "cat-file", "-e", commit]).exit_code == 1


def test_merging_twice_says_so(repo, env, cli):
    env.write("a", "1", explanation="Add a")

    cli("merge", env.id)

    assert (
        repo.git("log", "--format=%s", "--topo-order", "-2") == f"Merge environment {env.id}\nAdd a"
    )
    assert "already merged" in cli("merge", env.id).stderr
    assert (env.diff(), repo.read("a"), repo.git("status", "--porcelain")) == ("", "1", "")


@pytest.mark.parametrize("how", ["merge", "squash", "apply"])
def test_local_edits_are_kept_as_they_are(repo, env, how):
    env.write("lines", LINES.replace("\n10\n", "\nten\n"))
    repo.write("lines", "staged\n" + LINES)
    repo.git("add", "lines")
    repo.write("lines", "staged\n" + LINES + "unstaged\n")
    os.utime(repo.write("README.md", "mine"), (1, 1))
    repo.write("untracked", "mine")

    env.apply() if how == "apply" else env.merge(squash=how == "squash")

    merged = LINES.replace("\n10\n", "\nten\n")
    assert repo.read("lines") == "staged\n" + merged + "unstaged\n"
    assert repo.git("show", ":lines") + "\n" == "staged\n" + merged
    assert repo.git("show", "HEAD:lines") + "\n" == (LINES if how == "apply" else merged)
    assert repo.git("status", "--porcelain") == " M README.md\nMM lines\n?? untracked"
    assert (repo.path / "README.md").stat().st_mtime == 1


@pytest.mark.parametrize(
    ("script", "mine"),
    [
        ("echo theirs > lines", "lines"),
        ("rm lines", "lines"),
        ("echo theirs > new", "new"),
        ("echo > .gitignore; echo theirs > a.log", "a.log"),
        ("echo > .gitignore; mkdir a.log; echo theirs > a.log/b", "a.log"),
        ("echo > .gitignore; ln -s /tmp .venv", ".venv/lib/a"),
        ("rm -r src; echo theirs > src", "src/a.log"),
    ],
)
def test_nothing_uncommitted_is_overwritten(repo, env, script, mine):
    env.run(script)
    repo.write(mine, "mine\n")
    before = state(repo)

    for take in (env.merge, env.apply, lambda: env.merge(squash=True), env.checkout):
        with pytest.raises(Error):
            take()
        assert (state(repo), repo.read(mine)) == (before, "mine\n")


def test_a_conflict_is_an_ordinary_one(repo, env, cli):
    env.write("lines", "theirs\n")
    repo.write("lines", "ours\n")
    repo.commit()
    repo.write("README.md", "mine")

    result = cli("merge", env.id, "-d", check=False)

    assert result.returncode == 1 and "lines" in result.stderr and "--abort" in result.stderr
    assert repo.read("lines") == f"<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> hutch/{env.id}\n"
    assert repo.git("status", "--porcelain") == " M README.md\nUU lines"
    with pytest.raises(Conflict, match="merge is under way"):
        env.apply()
    repo.git("merge", "--abort")
    assert repo.read("README.md") == "mine" and env.has_unmerged_work()


def test_an_apply_that_conflicts_can_be_given_up_or_resolved(repo, env):
    env.write("lines", "theirs\n")
    repo.write("lines", "ours\n")
    repo.commit()

    for _ in range(2):
        repo.git("reset", "--merge")
        assert env.has_unmerged_work()
        with pytest.raises(Conflict, match="conflicts with your commits in lines"):
            env.apply()
        assert repo.git("status", "--porcelain") == "UU lines"
    repo.write("lines", "ours and theirs\n")
    repo.commit()

    assert not env.has_unmerged_work()


def test_a_conflict_does_not_put_staged_edits_at_risk(repo, env):
    env.write("lines", "theirs\n")
    repo.write("lines", "ours\n")
    repo.commit()
    repo.write("staged", "mine")
    repo.git("add", "staged")
    before = state(repo)

    with pytest.raises(Conflict, match="Nothing was changed"):
        env.apply()
    assert state(repo) == before
    with pytest.raises(Conflict, match="stashed"):
        env.merge()
    repo.git("merge", "--abort")
    assert state(repo) == before


def test_a_squash_is_one_described_commit_and_counts_as_merged(repo, env, cli):
    env.write("a", "1", explanation="Add a")
    env.write("b", "2", explanation="Add b")
    head = repo.git("rev-parse", "HEAD")

    cli("merge", env.id, "--squash")

    described = f"Count better\n\n- Add a\n- Add b\n\nHutch-Environment: {env.id}\n"
    assert repo.git("log", "-1", "--format=%P %B") == f"{head} {described}"
    assert "already merged" in cli("merge", env.id).stderr
    repo.write("a", "built on")
    repo.commit()
    assert env.diff() == ""
    cli("delete", env.id)
    assert "Add b" in cli("log", env.id).stdout


@pytest.mark.parametrize("squash", [True, False])
def test_taking_again_brings_only_what_is_newer(repo, env, squash):
    take = (lambda: env.merge(squash=True)) if squash else env.apply
    env.run("echo 1 > a; echo 1 > b")
    take()
    env.run("echo 2 > a; rm b")

    assert env.has_unmerged_work()
    assert [(each.path, each.change) for each in take().files] == [
        ("a", "modified"),
        ("b", "deleted"),
    ]
    assert repo.read("a") == "2\n" and not (repo.path / "b").exists()


def test_an_apply_that_was_undone_can_be_repeated(repo, env):
    env.write("lines", "new\n")
    env.apply()
    assert env.apply().files == []

    repo.git("reset", "--hard")

    assert "+new" in env.diff()
    env.apply()
    assert repo.git("status", "--porcelain") == "M  lines"


def test_applying_chosen_paths(repo, env, cli):
    env.run("echo > src/app.py; echo > src/b.py; echo > '*'; rm README.md")

    cli("apply", env.id, "--", "b.py", "../README.md", cwd=repo.path / "src")

    assert repo.git("status", "--porcelain") == "D  README.md\nA  src/b.py"
    assert "was not deleted" in cli("apply", env.id, "-d", "--", "*", check=False).stderr
    assert [each.path for each in env.changes().files] == ["src/app.py"]
    with pytest.raises(NotFound, match="no change to lines"):
        env.apply(["lines"])
    env.apply(["src/*.py"])
    assert not env.has_unmerged_work()


def test_what_was_shown_is_what_is_applied(repo, env):
    env.write("a", "seen")
    changes = env.changes()
    env.write("a", "unseen")

    changes.apply()

    assert repo.read("a") == "seen"


def test_an_editor_can_write_the_changes_itself(repo, env):
    env.run(
        r"sed -i 's/^1$/one/; s/^15$/x/' lines; rm README.md; printf '\0\377' > b; ln -s b l; "
        "echo x > src/app.py; chmod +x src/app.py"
    )
    changes = env.changes()
    for file in changes.files:
        path = repo.path / file.path
        if file.change == "deleted":
            path.unlink()
        elif file.is_link:
            path.symlink_to(changes.read(file.path).decode())
        else:
            if (edits := changes.edits(file.path)) is None:
                path.write_bytes(changes.read(file.path))
            for edit in edits or ():
                path.write_text(path.read_text().replace(edit.search, edit.replace, 1))
            path.chmod(0o755 if file.is_executable else 0o644)
    assert len(changes.edits("lines")) == 2 and not env.has_unmerged_work()

    trees = set()
    for take in (
        lambda: repo.git("add", "--all"),
        lambda: subprocess.run(["git", "apply", "--index"], input=changes.patch(), cwd=repo.path),
        env.apply,
    ):
        take()
        trees.add(repo.git("write-tree"))
        repo.git("reset", "--hard")
    assert trees == {repo.git("rev-parse", f"hutch/{env.id}^{{tree}}")}


def test_a_file_that_the_user_changed_since_is_flagged(repo, env):
    env.run("for f in lines README.md src/app.py new; do echo x >> $f; done")
    repo.write("lines", "committed")
    repo.commit()
    repo.write("README.md", "edited")
    repo.write("new", "untracked")

    flagged = {each.path: each.changed_by_user for each in env.changes().files}

    assert flagged == {"README.md": True, "lines": True, "new": True, "src/app.py": False}


def test_nothing_planted_inside_runs_outside(repo, project, cli, tmp_path):
    proof = tmp_path / "ran"
    repo.git("config", "core.hooksPath", "hooks")
    repo.git("config", "core.fsmonitor", "hooks/post-merge")
    env = project.create()
    env.write("plant", f"#!/bin/sh\ntouch {proof}\n")
    env.run(
        "chmod +x plant; mkdir hooks .GIT; git init -q nested;"
        "echo '* filter=x diff=x merge=x' > .gitattributes;"
        "for h in post-merge post-checkout post-commit reference-transaction post-index-change;"
        "do cp plant hooks/$h; cp plant .git/hooks/$h; cp plant nested/.git/hooks/$h; done;"
        "for k in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external;"
        "do git config $k ./plant; done; cp .git/config .GIT; cp plant nested"
    )

    for command in (
        ["diff"],
        ["checkout"],
        ["checkout", "-b", "main"],
        ["merge"],
        ["delete", "--force"],
    ):
        cli(command[0], env.id, *command[1:])

    assert not proof.exists()
    assert os.listdir(repo.path / "nested") == ["plant"] and not (repo.path / ".GIT").exists()


def test_hooks_run_when_asked_for(repo, env):
    hook(repo, "commit-msg", 'echo "Checked: yes" >> "$1"')
    hook(repo, "post-merge", "cat a > .git/merged")
    env.write("a", "1")

    env.merge(hooks=True)

    assert "Checked: yes" in repo.git("log", "-1") and repo.read(".git/merged") == "1"
    hook(repo, "pre-merge-commit", "echo Not today; exit 1")
    env.write("a", "2")
    before = state(repo)
    with pytest.raises(Error, match="Not today"):
        env.merge(hooks=True)
    assert state(repo) == before and "+2" in env.diff()


def test_checkout_moves_forward_or_says_why_not(repo, env, cli):
    env.write("a", "1")
    cli("checkout", env.id)
    env.write("a", "2")
    cli("checkout", env.id)
    assert (repo.git("branch", "--show-current"), repo.read("a")) == (f"hutch-{env.id}", "2")

    repo.write("mine", "")
    repo.commit()
    env.write("a", "3")

    assert "hutch sync" in cli("checkout", env.id, check=False).stderr
    cli("sync", env.id)
    cli("checkout", env.id)
    assert repo.read("a") == "3" and env.read("mine") == ""


@pytest.mark.parametrize("commits", [False, True])
def test_the_local_branch_goes_too_unless_it_has_the_users_commits(repo, env, commits):
    env.write("a", "1")
    env.checkout("look")
    if commits:
        repo.commit("Mine")
    repo.git("switch", "main")

    assert env.has_unmerged_work() != commits
    env.delete(force=True)

    assert repo.git("branch", "--format=%(refname:short)%(upstream)").split() == [
        "look"
    ] * commits + ["main"]
    assert repo.git("for-each-ref", "refs/remotes") == ""


def test_the_remote_does_not_disturb_git(repo, env):
    env.write("a", "1")
    env.checkout()
    env.write("a", "2")
    env.diff()

    for command in (
        "fetch --all --prune",
        "fetch --prune hutch",
        "remote update",
        "remote prune hutch",
        "pull",
        "fsck",
        "gc",
    ):
        repo.git(*command.split())

    assert repo.read("a") == "2"


def test_deleting_unmerged_work_needs_force(repo, project, env, cli):
    env.write("a", "1")
    project.create(name="idle")

    with pytest.raises(UnmergedWork):
        env.delete()
    assert "--force" in cli("discard", "--all", check=False).stderr
    assert [each.id for each in project.list()] == [env.id]
    assert cli("delete", check=False).returncode == 2
    cli("delete", "--all", "--force")
    assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_prune_removes_old_environments_and_records(project, env, cli):
    env.write("a", "1")
    merged = project.create(name="merged")
    merged.write("b", "1")
    merged.merge()
    merged.delete()
    project.create(name="idle")

    assert cli("prune", "--json").json() == {"deleted": [], "records": [], "spared": {}}
    assert cli("prune", "--before", "soon", check=False).returncode == 2
    assert "1min for minutes, or 1mo" in cli("prune", "--before", "1m", check=False).stderr
    assert "Would delete idle" in cli("prune", "--before", "0s", "--dry-run").stdout
    with pytest.raises(InvalidInput, match="timedelta"):
        project.prune("1w")
    pruned = prune(context_of(project), timedelta(0))

    assert (pruned.deleted, pruned.records, [*pruned.spared]) == (["idle"], ["merged"], [env.id])
    assert archive.list_archives(context_of(project).repository) == []
    assert prune(context_of(project), timedelta(0), force=True).deleted == [env.id]


def test_a_left_out_environment_is_the_one_that_builds_on_head(repo, project, env, cli):
    env.write("a", "\x1b[2Jtext\r\n")
    assert "+\\x1b[2Jtext" in cli("diff").stdout
    assert b"+\x1b[2Jtext\r\n" in cli("diff", "--binary", text=False).stdout

    project.create(name="other")
    assert "several environments" in cli("diff", check=False).stderr
    repo.commit()
    assert "no environment builds on" in cli("diff", check=False).stderr


def test_the_work_can_be_read_and_taken_as_it_was_after_a_step(repo, env, cli):
    env.write("first", "good\n")
    env.run("true")
    env.run("echo bad > first; echo bad > second")

    assert cli("diff", f"{env.id}@0").stdout == ""
    assert [file.path for file in env.changes(2).files] == ["first"]
    assert [file["path"] for file in cli("diff", env.id, "--json", "sec*").json()] == ["second"]
    assert "Its steps are 0 to 3" in cli("apply", f"{env.id}@4", check=False).stderr
    repo.configure('[checks]\ngood = "grep good first"')
    assert cli("check", f"{env.id}@2", check=False).returncode == 0
    assert cli("check", env.id, check=False).returncode == 1

    assert "was not deleted" in cli("merge", f"{env.id}@2", "-d", check=False).stderr
    assert repo.git("show", "HEAD:first") == "good"
    cli("apply", f"{env.id}@3")
    assert (repo.read("first"), repo.read("second")) == ("bad\n", "bad\n")


def test_paths_after_dashes_need_no_environment(repo, env, cli):
    env.run("echo 1 > one; echo 2 > ./-two")

    assert "one" not in cli("diff", "--stat", "--", "-two").stdout
    cli("apply", "--", "one")
    assert repo.git("diff", "--cached", "--name-only") == "one"
