"""The repository inside an environment: what it holds, and what leaves it."""

import random
import re
import subprocess

import pytest

from hutch.errors import Conflict, NotFound, Refused, UnmergedWork
from hutch.sdk.environment import connection_of
from hutch.sdk.fetching import fetch_branch, own_commits, require_resolved
from hutch.wire.messages.git import ListPrivateWork
from tests.support.repos import Repo, fill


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

    commit = "git commit -q --allow-empty"
    sh(env, f"git switch -qd; {commit} -m Old; {commit} --amend -m Lost; git switch -q main")
    lost = sh(env, "git rev-parse HEAD@{1}")[:10]
    assert private_work(env) == [f"the detached commit {lost} (commit (amend): Lost)"]
    sh(env, f"git merge -q {lost}")
    assert private_work(env) == []

    sh(env, "git switch -qc x; echo w > README.md; git commit -qam w; git switch -q -")
    sh(env, "echo s > README.md; git stash push -qm idea; git pack-refs --all")
    assert private_work(env) == ["the stash stash@{0} On main: idea", "the branch x"]

    other = env.fork()
    sh(other, "git tag -m Kept kept x; git branch -qD x; git worktree add -q --detach /tmp/wt")
    sh(other, "echo 1 | tee new > README.md; git add -A; git restore --source=HEAD README.md")
    assert private_work(other)[1:] == [
        "the tag kept",
        "the worktree wt",
        "the staged version of README.md",
    ]

    sh(env, "echo t > README.md; git commit -qam t; ! git stash pop")
    with pytest.raises(Conflict, match=r"markers in 1 file: README\.md"):
        check_resolved(env)
    env.write("README.md", "t\n")
    check_resolved(env)


def test_commits_that_the_files_lack_are_listed(env):
    sh(env, "echo 1 >README.md; git commit -qam One; echo 2 >README.md")
    assert private_work(env) == []
    sh(env, "git add README.md")
    assert private_work(env) == []
    sh(env, "git checkout -q HEAD~ -- .")
    assert private_work(env) == ["the committed change to README.md"]
    with pytest.raises(UnmergedWork, match="the committed change to README"):
        env.delete()
    sh(env, "git commit -qm Revert")
    assert private_work(env) == []

    # Only the branch moves, while the file has other edits.
    sh(env, "echo 3 | tee new >README.md; git add .; git commit -qm Three; git reset -q --hard @~")
    sh(env, "echo 4 >README.md; git update-ref refs/heads/main ORIG_HEAD")
    assert {"the committed change to README.md", "the committed change to new"} <= {
        *private_work(env)
    }


def changed(env):
    return [each.path for each in env.changes().files]


def test_it_is_a_clone_of_what_the_user_shares(repo, project):
    repo.git("tag", "v1", "-m", "One")
    repo.configure('[git]\nrefs = ["release/*"]')
    repo.git("tag", "light")
    repo.git("branch", "release/1")
    repo.git("switch", "-qc", "private")
    repo.write("private", "1")
    secret = repo.commit()
    repo.git("tag", "private-tag", "-m", "Private")
    repo.git("switch", "-qc", "feature", "main")
    repo.write("feature", "1")
    repo.commit()
    env = project.create()
    refs = "git for-each-ref --format='%(refname:lstrip=2)'"
    branches = ["feature", "main", "release/1"]
    expected = [*branches, "origin/HEAD", *(f"origin/{each}" for each in branches), "light", "v1"]

    assert sh(env, refs).split() == expected
    assert sh(env, "git status -sb") == "## feature...origin/feature\n"
    diffs = "git diff --name-only main...HEAD; git diff --name-only origin/main...HEAD"
    assert sh(env, f"{diffs}; git describe").split() == ["feature"] * 2 + [repo.git("describe")]

    repo.git("switch", "-q", "main")
    repo.write("newer", "1")
    newer = repo.commit()
    repo.git("tag", "v2", "-m", "Two")
    env.write("update", "git fetch -q")
    fork = env.fork()
    assert sh(fork, f"sh update; {refs}").split() == [*expected, "v2"]
    assert sh(fork, "git fsck --no-dangling; git rev-parse origin/main").strip() == newer
    assert fork.run(f"git cat-file -e {secret}").exit_code
    repo.git("branch", "-f", "release/1", newer)
    assert sh(fork, "sh update; git rev-parse origin/release/1").strip() == newer
    for push in ("git push", "git push origin HEAD:main", "git switch -qc new; git push"):
        pushed = env.run(push)
        assert pushed.exit_code and "hutch merge" in pushed.stderr


def test_the_branch_follows_a_rebase_or_a_merge_inside(repo, env):
    sh(env, "echo agent > README.md; git commit -qam Own")
    repo.write("README.md", "user\n")
    repo.write("newer", "1")
    repo.commit()

    for verb in ("merge", "rebase"):
        sh(env, f"git fetch -q; ! git {verb} origin/main")
        assert changed(env) == ["README.md"]
        with pytest.raises(Conflict, match="markers"):
            check_resolved(env)
        sh(env, f"git {verb} --abort")
        assert changed(env) == ["README.md"]
        assert repo.git("merge-base", "main", f"hutch/{env.id}") == repo.git("rev-parse", "main~")

    sh(env, "git rebase -X theirs origin/main")
    assert own_subjects(repo, env) == ["Own"]
    assert [each.path for each in env.merge().files] == ["README.md"]
    assert (repo.read("README.md"), repo.read("newer")) == ("agent\n", "1")


@pytest.mark.parametrize("hidden", ["", 'hidden = ["*.pem"]'])
def test_sync_is_a_merge_or_a_rebase_inside(repo, project, hidden):
    repo.configure(f"[files]\n{hidden}", trust=False)
    env = project.create("Own work")
    repo.write("g", "1\n")
    repo.write("key.pem", "hunter22")
    repo.commit()
    env.sync()
    assert sh(env, "git fetch -q; git restore g; git status -sb") == "## main...origin/main\n"

    sh(env, "echo agent > README.md; git commit -qam First; echo 1 > second")
    repo.write("README.md", "user\n")
    repo.write("g", "2\n")
    repo.write("key.pem", "hunter33")
    repo.commit()
    for rebase, side in ((False, "theirs"), (True, "ours")):
        (step,) = env.sync(rebase=rebase)
        assert step.details["conflicts"] == ["README.md"]
        sh(env, f"git {'rebase' if rebase else 'merge'} --abort")
        assert sh(env, "git status -s; cat README.md g second") == "agent\n1\n1\n"
        assert changed(env) == ["README.md", "second"]

        env.sync(rebase=rebase)
        assert "UU README.md" in sh(env, "git status -s")
        assert sh(env, f"git checkout -q --{side} README.md; cat README.md g") == "user\n2\n"
        if not rebase:
            sh(env, "git reset -q --hard")

    with pytest.raises(Conflict, match="rebase"):
        check_resolved(env)
    sh(env, "echo both > README.md; git add -u; GIT_EDITOR=true git rebase --continue")
    assert sh(env, "git status -sb; git fsck --no-dangling") == "## main...origin/main [ahead 2]\n"
    assert own_subjects(repo, env) == ["First", "Own work"]
    assert ("hunter" in sh(env, "git cat-file --batch-all-objects --batch | cat -v")) != bool(
        hidden
    )
    assert [each.path for each in env.merge().files] == ["README.md", "second"]
    assert (repo.read("README.md"), repo.read("key.pem")) == ("both\n", "hunter33")


def test_conflicts_without_markers_stay_open_until_a_side_is_chosen(repo, project):
    def write_all(text):
        for number in range(200):
            repo.write(f"a{number}", text)
        repo.write("z.bin", f"\0{text}")

    write_all("old\n")
    repo.commit()
    env = project.create()
    sh(env, r"for f in a* README.md; do echo agent > $f; done; printf '\0agent' > z.bin")
    write_all("user\n")
    repo.git("rm", "-q", "README.md")
    repo.commit()

    (step,) = env.sync()

    assert "202 files: README.md (no markers), z.bin (no markers), a0," in step.notes[0]
    assert "and 182 more" in step.notes[0] and len(step.details["conflicts"]) == 202
    sh(env, "for f in a*; do echo both > $f; done")
    repo.write("newer", "1")
    repo.commit()
    for refused in (lambda: env.merge(squash=True), env.apply, env.sync):
        with pytest.raises(Conflict, match=r"2 files: README\.md"):
            refused()

    sh(env, "git checkout --theirs z.bin; git add README.md; echo 1 > later")
    env.sync()
    check_resolved(env)
    assert sh(env, "git status -s; git show --format= --name-only HEAD^") == "later\n"
    assert {"later", "README.md", "a0"} <= {*changed(env)} and "z.bin" not in changed(env)


def test_a_rebase_leaves_out_a_commit_that_the_user_amended(repo, project):
    repo.write("oops", "1")
    repo.write("kept", "1")
    repo.commit()
    env = project.create()
    env.write("own", "1")
    repo.git("rm", "-q", "oops")
    repo.git("commit", "-q", "--amend", "--no-edit")

    env.sync(rebase=True)

    assert sh(env, "git status -s; ls").split() == ["README.md", "kept", "own", "src"]
    assert changed(env) == ["own"]


def test_submodules_work_and_follow_the_users_commits(repo, project, tmp_path):
    library = fill(Repo(tmp_path / "library"))
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib")
    repo.commit()
    env = project.create()

    def bump(text):
        repo.write("lib/README.md", text)
        identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
        repo.git("-C", "lib", *identity, "commit", "-qam", text)
        repo.commit()

    look = "git submodule -q update --init; git status -s; git -C lib log -1 --format=%s"
    first = env.run(f"set -e; {look}; git submodule status | cut -c1")
    assert (first.stdout, first.step.notes) == ("Start\n \n", [])
    bump("Second")
    env.sync()
    assert sh(env, f"git status -s; cat lib/README.md; {look}") == "SecondSecond\n"
    bump("Between")
    bump("Third")
    assert sh(env, f"git pull -q; {look}") == "Third\n"
    assert (changed(env), private_work(env)) == ([], [])
    sh(env, "git -C lib commit -q --allow-empty -m Inside")
    assert private_work(env) == ["commits in the submodule lib"]


def test_a_secret_leaves_in_no_commit_and_is_not_overwritten(repo, project, monkeypatch):
    monkeypatch.setenv("KEY", "hunter22")
    repo.configure('[secrets.KEY]\nfrom = "env://KEY"')
    repo.write("draft", "1")
    env = project.create(dirty=True)

    as_hutch = "--author='Hutch <hutch@localhost>'"
    for script, fault in (
        ("git commit -q --allow-empty -m $KEY", "a secret in its message"),
        ("echo $KEY > a; git add a; git commit -qm A; git rm -q a; git commit -qm B", "holds a"),
        (f"echo $KEY > a; git add a; git commit -qm A {as_hutch}", "holds a secret"),
    ):
        sh(env, f"git tag -f start; {script}")
        with pytest.raises(Refused, match=fault):
            own_subjects(repo, env)
        sh(env, "git reset -q --hard start")

    sh(env, "echo $KEY > README.md")
    repo.write("README.md", "user\n")
    repo.commit()
    with pytest.raises(Conflict, match=r"not in git: README\.md"):
        env.sync()


def test_a_merge_that_only_the_files_have_is_not_taken_for_work(repo, env):
    sh(env, "echo 1 > own; git add own; git commit -qm Own; cp -a .git /tmp/git")
    repo.write("first", "1")
    repo.commit()
    env.sync()
    # Earlier releases synced the files and the branch, and left the repository inside alone.
    env.run("rm -rf .git")
    sh(env, "cp -a /tmp/git .git")
    repo.write("first", "2")
    repo.commit()

    assert env.sync(rebase=True)[0].details["conflicts"] == []
    assert (own_subjects(repo, env), changed(env)) == (["Own"], ["own"])


def test_git_inside_gives_what_a_second_clone_gives(repo, project, tmp_path):
    rng, env = random.Random(1), project.create("Work")
    repo.git("clone", "-q", str(repo.path), str(tmp_path / "clone"))

    def plain(script):
        identity = "git config user.name A; git config user.email a@example.com"
        argv = ["bash", "-c", f"{identity}; {script}"]
        return subprocess.run(argv, cwd=tmp_path / "clone", capture_output=True, text=True).stdout

    commit = "git add -A; git commit -qm Work"
    finish = "git add -A; GIT_EDITOR=true git {0} --continue"
    look = "git status -s; grep -v '^[<>]' ?; git log --no-merges --format=%s origin/main..HEAD"
    for number in range(8):
        repo.write(rng.choice("abcd"), f"user {number}\n")
        repo.commit(f"User {number}")
        edit = f"echo own {number} > {rng.choice('abef')}"
        script = rng.choice([edit, f"{edit}; {commit}", "git fetch -q"])
        env.run(script), plain(script)
        verb = rng.choice(["merge", "rebase"])
        script = f"{commit}; git fetch -q; GIT_EDITOR=true git {verb} origin/main"
        env.sync(rebase=verb == "rebase") if rng.random() < 0.6 else env.run(script)
        plain(script)
        while "UU" in (seen := plain(look)) or "AA" in seen:
            assert env.run(look).stdout == seen
            with pytest.raises(Conflict):
                check_resolved(env)
            take = f"git checkout --{rng.choice(['ours', 'theirs'])} .; {finish.format(verb)}"
            script = rng.choice([take, take, f"git {verb} --abort"])
            env.run(script), plain(script)
        assert env.run(look).stdout == seen
        check_resolved(env)
        merge_base = repo.git("merge-base", "main", f"hutch/{env.id}")
        assert merge_base == plain("git merge-base HEAD origin/main").strip()
        pending = repo.git("diff", "--name-only", f"main...hutch/{env.id}")
        assert pending.split() == plain("git diff --name-only origin/main...HEAD").split()


def test_a_thinned_step_hands_over_no_conflict(repo, env):
    sh(env, r"printf '\0agent' > z.bin; git add .; git commit -qm Own")
    repo.write("z.bin", "\0user")
    repo.commit()
    (opened,) = env.sync()
    still_open, _ = env.write("other", "1"), env.write("other", "2")
    resolved = env.write("z.bin", "\0both")
    for number in range(20):
        env.write("later", str(number))
    repo.cli("gc", "--thin")

    for step in (opened, still_open):
        changes = env.changes(step=step.step)
        for take in (changes.merge, changes.apply):
            with pytest.raises(Conflict, match=f"open conflict .* at step {step.step}"):
                take()
    with pytest.raises(NotFound, match="no longer kept"):
        env.changes(step=resolved.step).merge(rebase=True)
    env.changes(step=resolved.step).merge()
    assert repo.read("z.bin") == "\0both"


def test_no_pointer_to_a_commit_that_only_the_environment_has_is_taken(repo, project, tmp_path):
    library = fill(Repo(tmp_path / "library"))
    first, second = library.git("rev-parse", "HEAD"), library.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib")
    repo.git("-C", "lib", "checkout", "-q", first)
    repo.commit()
    repo.git("-C", "lib", "checkout", "-q", second)
    repo.commit()
    env = project.create()
    repo.git("submodule", "deinit", "lib")

    sh(env, "git -C lib commit -q --allow-empty -m Inside; git commit -qam Bump")
    for take in (env.merge, env.apply):
        with pytest.raises(Conflict, match="submodule lib"):
            take()
    sh(env, f"git -C lib checkout -q {first}; git commit -qam Back")
    with pytest.raises(Conflict, match="submodule lib"):
        env.merge(rebase=True)
    env.merge(squash=True)
    assert repo.git("rev-parse", "HEAD:lib") == first

    published = library.commit()
    sh(env, "mkdir new; git config -f .gitmodules submodule.new.path new")
    sh(env, f"git update-index --add --cacheinfo 160000,{published},new")
    with pytest.raises(Conflict, match="submodule new"):
        env.merge(squash=True)
    repo.git("fetch", "-q", str(library.path), published)
    env.merge(squash=True)
    assert repo.git("rev-parse", "HEAD:new") == published


def test_what_was_sent_for_one_environment_is_not_readable_in_another(repo, project):
    def branch(name):
        repo.git("switch", "-qc", name, "main")
        repo.write(name, f"hunter-{name}")
        repo.commit()
        repo.git("tag", f"tag-{name}", "-m", f"hunter-{name}")

    def seen(env):
        objects = sh(
            env, "git fetch -q; git fsck; git cat-file --batch-all-objects --batch | cat -v"
        )
        return {*re.findall(r"hunter-(\w+)", objects)}

    branch("synced")
    branch("private")
    private = project.create()
    repo.git("switch", "-q", "main")
    repo.write("draft", "hunter-dirty")
    sibling = project.create(dirty=True)
    env = project.create()
    sibling.write("own", "hunter-step")
    sibling.sync("synced")
    assert seen(sibling) == {"dirty", "step", "synced"}
    assert (seen(private), seen(env)) == ({"private"}, set())

    # The worker has this file already, from a branch that the environment is not shown.
    env.write("copy", "hunter-private")
    repo.commit()
    env.sync(rebase=True)
    assert (seen(env), changed(env)) == ({"private", "dirty"}, ["copy"])


def test_fetch_brings_the_users_commits_without_hidden_files(repo, project):
    repo.write("key.pem", "hunter22")
    repo.configure('[files]\nhidden = ["*.pem"]', trust=False)
    env = project.create()
    sh(env, "echo 1 > own; git add own; git commit -qm Own")
    for number, pull in enumerate(("git pull -q --rebase", "git pull -q --no-rebase")):
        repo.write("key.pem", f"hunter{number}")
        repo.write("newer", str(number))
        repo.commit("hunter")
        assert sh(env, f"{pull}; git fsck --no-dangling; cat newer") == str(number)
        assert (changed(env), env.sync()) == (["own"], [])
    assert "hunter" not in sh(env, "git cat-file --batch-all-objects --batch | cat -v")
    env.merge(rebase=True)
    assert (repo.git("log", "-1", "--format=%s"), repo.read("key.pem")) == ("Own", "hunter1")

    repo.write("draft", "1")
    fetched = project.create(dirty=True).run("git fetch")
    assert fetched.exit_code and "hutch sync" in fetched.stderr
    draft = repo.git("hash-object", repo.write("draft", "first draft"))
    project.create(dirty=True)
    repo.write("draft", "second draft")
    for dirty in (True, False):
        sh(project.create(dirty=dirty), f"git fsck; if git cat-file -e {draft}; then false; fi")
