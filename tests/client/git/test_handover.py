"""What is pending after the user has used git, and hand-overs that finish or change nothing."""

import base64
import os
import signal
import subprocess
import sys

import pytest

from hutch.client.git.repository import Repository
from hutch.client.git.trees import Entry, entries_at, with_entries
from hutch.errors import Conflict, Error, InvalidInput
from tests.client.git.test_merge import LINES, hook, state
from tests.support import eventually
from tests.support.repos import small_repo


@pytest.fixture
def env(repo, project):
    for name, text in (("f", "f\n"), ("g", "g\n"), ("lines", LINES), ("oops.txt", "oops\n")):
        repo.write(name, text)
    repo.commit()
    return project.create("Do it", name="a")


def pending(env):
    files = [each.path for each in env.changes().files]
    assert env.has_unmerged_work() == bool(files)
    return files


def commit(repo, name, text):
    repo.write(name, text)
    return repo.commit()


@pytest.mark.parametrize("undo", ["reset --hard", "restore --staged --worktree ."])
def test_an_apply_that_was_undone_is_pending_and_conflicts(repo, env, undo):
    env.write("f", "a\n")
    env.apply()
    repo.git(*undo.split())
    commit(repo, "f", "mine\n")

    assert pending(env) == ["f"]
    with pytest.raises(Conflict, match="conflicts with your commits in f"):
        env.merge(squash=True)
    repo.git("reset", "--merge")
    commit(repo, "f", "mine again\n")
    assert pending(env) == ["f"]


def test_work_that_the_user_reworked_before_committing_is_merged(repo, env):
    env.write("new", LINES)
    env.apply()
    commit(repo, "new", LINES.replace("\n5\n", "\nfive\n"))
    assert pending(env) == []

    env.write("new", LINES + "21\n")
    env.merge(squash=True)

    assert repo.read("new") == LINES.replace("\n5\n", "\nfive\n") + "21\n"


def test_an_amended_commit_does_not_come_back(repo, env):
    env.write("f", "x\n")
    old = repo.git("rev-parse", "HEAD")
    repo.git("branch", "backup")
    repo.git("rm", "-q", "oops.txt")
    repo.write("g", "amended\n")
    repo.git("commit", "-qa", "--amend", "--no-edit")

    assert pending(env) == ["f"]
    result = env.merge()

    assert [each.path for each in result.files] == ["f"] and "squashed" in result.notes[0]
    assert old not in repo.git("rev-list", "HEAD") and repo.read("g") == "amended\n"


@pytest.mark.parametrize("how", ["reset", "reset with a backup", "deleted branch"])
@pytest.mark.parametrize("options", [{}, {"rebase": True, "explanation": "Catch up\nnow"}], ids=str)
def test_a_synced_commit_stays_out_once_no_reflog_has_it(repo, env, how, options):
    main = repo.git("branch", "--show-current")
    if how == "deleted branch":
        repo.git("switch", "-qc", "side")
    repo.write("password", "oops\n")
    repo.commit()
    env.sync(repo.git("branch", "--show-current"), **options)
    env.write("f", "x\n")
    if how == "deleted branch":
        repo.git("switch", "-q", main)
        repo.git("branch", "-qD", "side")
    else:
        if how == "reset with a backup":
            repo.git("branch", "backup")
        repo.git("reset", "-q", "--hard", "HEAD~")
    repo.git("reflog", "expire", "--expire=now", "--all")

    assert pending(env) == ["f"]
    assert [each.path for each in env.merge().files] == ["f"]
    assert not repo.git("log", "--", "password")


@pytest.mark.parametrize("source", ["environment", "branch", "start", "partly dropped branch"])
@pytest.mark.parametrize("reason", ["amended", "reset", "uncommitted"])
@pytest.mark.parametrize("how", ["merge", "apply"])
def test_what_came_from_elsewhere_is_not_left_out_with_it(repo, project, source, reason, how):
    main, is_dirty = repo.git("branch", "--show-current"), reason == "uncommitted"
    repo.git("switch", "-qc", "side")
    repo.write("other", "other\n")
    repo.commit()
    if source == "partly dropped branch":
        repo.write("password", "oops\n")
        repo.commit()
    if source != "start":
        repo.git("switch", "-q", main)
    if is_dirty:
        repo.write("unfinished", "mine\n")
    env = project.create(dirty=is_dirty)
    (repo.path / "unfinished").unlink(missing_ok=True)
    repo.git("switch", "-q", main)
    env.write("own", "own\n")
    if source == "environment":
        (other := project.create()).write("other", "other\n")
        assert pending(other) == ["other"]
        env.sync(f"hutch/{other.id}")
        other.delete(force=True)
    elif source != "start":
        env.sync("side")
    if source == "partly dropped branch":
        repo.git("branch", "-f", "side", "side~")
    if not is_dirty:
        repo.write("wrong", "oops\n")
        repo.commit()
        env.sync(main)
        repo.git("reset", "-q", "--hard", "HEAD~")
        if reason == "amended":
            repo.write("right", "mended\n")
            repo.commit()

    assert pending(env) == ["other", "own"]
    assert [each.path for each in getattr(env, how)().files] == ["other", "own"]
    assert not any((repo.path / name).exists() for name in ("password", "unfinished", "wrong"))
    assert pending(env) == []


def test_work_that_came_with_a_fork_is_merged(repo, env, cli):
    env.write("b", "b\n")
    env.fork(name="fork").write("c", "c\n")

    cli("merge", "fork", "--squash", "-d")

    assert pending(env) == [] and "already merged" in cli("merge", "a").stderr
    repo.git("mv", "lines", "moved")
    repo.commit()
    env.write("lines", LINES + "more\n")
    env.merge(squash=True)
    assert repo.read("moved") == LINES + "more\n" and pending(env) == []


def test_a_squash_on_another_branch_counts_until_that_is_deleted(repo, env):
    env.write("b", "b\n")
    repo.git("switch", "-qc", "side")
    env.merge(squash=True)
    repo.git("switch", "-q", "main")

    assert not env.has_unmerged_work()
    repo.git("branch", "-D", "side")
    assert env.has_unmerged_work()


def test_what_the_agent_took_back_does_not_undo_the_users_own_change(repo, env):
    env.run("rm g; echo same > f")
    env.run("git checkout -q -- f g")
    repo.git("rm", "-q", "g")
    commit(repo, "f", "same\n")

    assert pending(env) == []


def test_rebase_keeps_the_agents_commits(repo, env, cli):
    env.run(
        "echo 1 > f; git commit -qam 'fix: reject empty keys' -m '# Why' --author 'Ann <a@x.org>';"
        "echo 2 > f; echo 2 > new; git add -A; git commit -qm 'fix: reject empty keys'; echo 3 > g"
    )
    head = commit(repo, "mine", "")
    repo.write("lines", "uncommitted")

    cli("merge", "a", "--rebase")

    log = ("log", "--reverse", "--format=%an: %s", "--name-only")
    assert [*filter(None, repo.git(*log, f"{head}..").split("\n"))] == [
        *("Ann: fix: reject empty keys", "f"),
        *("Test: fix: reject empty keys", "f", "new"),
        *("Test: Do it", "g"),
    ]
    assert "# Why" in repo.git("log", "-1", "HEAD~2")
    assert repo.git("status", "--porcelain") == " M lines" and pending(env) == []

    head = repo.git("rev-parse", "HEAD")
    env.run("git commit -qam Third; echo 4 > f; git commit -qam Fourth")
    env.merge(rebase=True)
    assert repo.git("log", "--format=%s", f"{head}..") == "Fourth"

    env.run("echo 5 > f; git commit -qam Fifth")
    commit(repo, "f", "mine\n")
    before = state(repo)
    with pytest.raises(Conflict, match="sync a --rebase"):
        env.merge(rebase=True)
    with pytest.raises(InvalidInput):
        env.merge(rebase=True, squash=True)
    assert state(repo) == before


def test_rebase_does_not_fold_the_users_commits_into_the_agents(repo, project):
    repo.git("switch", "-qc", "feat")
    commit(repo, "feat", "")
    env = project.create(name="a")
    env.run("echo 1 > one; git add -A; git commit -qm One")
    repo.git("switch", "-q", "main")
    moved = commit(repo, "moved", "")
    repo.git("switch", "-q", "feat")
    env.run("git fetch -q; git rebase -q origin/main")

    with pytest.raises(Conflict, match=f"git merge {moved[:10]}"):
        env.merge(rebase=True)
    repo.git("merge", "-q", "--no-edit", moved)
    head = repo.git("rev-parse", "HEAD")
    env.merge(rebase=True)

    assert repo.git("log", "--format=%s", "--name-only", f"{head}..").split() == ["One", "one"]


def test_a_submodule_commit_that_exists_only_inside_is_refused(repo, project, tmp_path):
    library = small_repo(tmp_path / "library")
    commit(library, "second", "")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "sub")
    repo.commit()
    env = project.create()
    env.run("cd sub; echo e > second; git commit -qam Inner; cd ..; git commit -qam Bump")
    before = state(repo)

    for take in (env.merge, env.apply, lambda: env.pull_request(dry_run=True)):
        with pytest.raises(Conflict, match="moves the submodule sub to a commit that you do not"):
            take()
    assert state(repo) == before

    env.run("git -C sub reset -q --hard HEAD~2; git commit -qam Back")
    env.merge(squash=True)
    assert repo.git("rev-parse", "HEAD:sub") == library.git("rev-parse", "HEAD~")
    assert env.diff() == ""


def test_git_crypt_encrypts_what_comes_from_inside(repo, project):
    repo.git("crypt", "init")
    repo.write(".gitattributes", "secret/** filter=git-crypt diff=git-crypt\n")
    start = commit(repo, "secret/old", "old password\n")
    env = project.create(name="a")
    env.run("echo draft password > secret/new; git add -A; git commit -qm Add")
    env.run("echo new password > secret/new; cp secret/old secret/copy")
    env.run("echo '*.key filter=git-crypt' > .gitattributes; echo key password > a.key")
    env.run("git checkout -q .gitattributes; echo '*.key filter=git-crypt' >> .gitattributes")
    assert "+new password" in env.diff() and env.changes().read("a.key") == b"key password\n"

    for take in ({}, {"squash": True}, {"rebase": True}, None):
        repo.git("reset", "-q", "--hard", start)
        env.apply() if take is None else env.merge(**take)
        repo.git("commit", "-q", "--allow-empty", "-m", "More")

        history = ("git", "log", "-p", "-m", "--text", "--no-textconv")
        assert b"password" not in subprocess.check_output(history, cwd=repo.path)
        assert [repo.read(each) for each in ("secret/new", "secret/copy", "a.key")] == [
            f"{each} password\n" for each in ("new", "old", "key")
        ]
        assert repo.git("status", "--porcelain") == "" and pending(env) == []

    env.run("echo more >> secret/old")
    with pytest.raises(Error, match=r"secret/old cannot be taken: it was edited in the form"):
        env.merge()
    env.run("git checkout -q secret/old; echo later password > secret/later")
    repo.git("crypt", "lock")
    before = state(repo)
    with pytest.raises(Error, match=r"secret/later.* git-crypt is not set up"):
        env.apply()
    assert state(repo) == before


def test_any_clean_filter_runs_and_one_that_fails_stops_the_merge(repo, env):
    repo.write(".git/info/attributes", "*.enc filter=code\n")
    repo.git("config", "filter.code.smudge", "base64 -d")
    repo.git("config", "filter.code.clean", "false")
    env.write("a.enc", "plain\n")
    assert "cannot be taken" in repo.cli("merge", "a", check=False).stderr

    repo.git("config", "filter.code.clean", "base64")
    repo.cli("merge", "a")

    assert base64.b64decode(repo.git("cat-file", "blob", "HEAD:a.enc")) == b"plain\n"
    assert repo.read("a.enc") == "plain\n"


def test_files_that_run_by_themselves_are_named(repo, env, cli):
    running = [".claude/settings.json", ".envrc", ".github/workflows/ci.yml", ".hutch/config.toml"]
    running += [".mcp.json", ".vscode/tasks.json", "sub/.ENVRC", "tools/hooks/pre-commit"]
    repo.git("config", "core.hooksPath", "./tools/hooks/")
    env.run("; ".join(f"mkdir -p $(dirname {p}); echo > {p}" for p in [*running, "src/hooks.py"]))

    assert env.apply().autorun == running
    said = cli("merge", "a").stderr
    assert all(path in said for path in running) and "hooks.py" not in said
    env.run("echo a > .envrc; echo a > f")
    commit(repo, "f", "mine\n")
    assert ".envrc" in cli("merge", "a", check=False).stderr


def test_two_attempts_are_compared(repo, project, env, cli):
    env.run("echo one > f; echo same > g; echo 1 > b")
    project.create(name="b").run("echo two > f; echo same > g")

    assert cli("diff", "a", "b").stdout == repo.git("diff", "hutch/a", "hutch/b") + "\n"
    assert [each["path"] for each in cli("diff", "--json", "a", "b", "f").json()] == ["f"]
    assert [each["path"] for each in cli("diff", "--json", "a", "--", "b").json()] == ["b"]
    assert "-same" in cli("diff", "a", "b@0").stdout


@pytest.fixture
def meanwhile(repo, env):
    """Runs a script while git is writing the files, after some of them."""
    env.run("echo a > f; rm g; mkdir -p d/e; echo a > d/e/new; echo a > slow; echo a > z")
    repo.write("lines", "mine")
    repo.write(".git/info/attributes", "slow filter=slow\n")
    repo.git("config", "filter.slow.clean", "cat")
    repo.git("config", "filter.slow.required", "true")
    return lambda script: repo.git("config", "filter.slow.smudge", f"{script}; cat")


def test_a_hand_over_that_cannot_finish_changes_nothing(repo, env, cli, meanwhile):
    before, written = state(repo), (repo.path / "f").stat().st_mtime_ns

    meanwhile("exit 1")
    for command in ("merge", "apply"):
        said = cli(command, "a", check=False).stderr
        assert "slow" in said and "Nothing was changed" in said
        assert state(repo) == before and not (repo.path / "d").exists()
    assert (repo.path / "f").stat().st_mtime_ns == written

    meanwhile("true")
    lock = repo.write(".git/index.lock", "")
    assert "another git is at work" in cli("merge", "a", check=False).stderr
    lock.unlink()
    assert state(repo) == before

    meanwhile("git update-ref HEAD $(git commit-tree -p HEAD -m Other HEAD^{tree})")
    assert "another commit during the merge" in cli("merge", "a", check=False).stderr
    assert state(repo)[1:] == before[1:] and repo.git("log", "-1", "--format=%s") == "Other"

    meanwhile("env -u GIT_INDEX_FILE git commit -qam Mine 2> .git/refused")
    cli("merge", "a")
    assert "index.lock" in repo.read(".git/refused")
    assert repo.git("status", "--porcelain") == " M lines"


@pytest.mark.parametrize(
    ("command", "number"), [("merge", signal.SIGINT), ("apply", signal.SIGTERM)]
)
def test_an_interrupted_hand_over_changes_nothing(repo, meanwhile, command, number):
    before = state(repo)
    meanwhile("touch .git/writing; sleep 60")

    with subprocess.Popen(
        [sys.executable, "-m", "hutch", command, "a"],
        cwd=repo.path,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually((repo.path / ".git/writing").exists)
        os.killpg(process.pid, number)

    assert process.returncode != 0 and state(repo) == before
    assert not [*(repo.path / ".git").glob("index.lock"), *(repo.path / ".git").glob("hutch-*")]


def test_a_full_disk_changes_nothing(repo, env, tmp_path):
    """The checkout's files are on a small disk of their own, which fills halfway through."""
    env.run("echo a > f; rm g; mkdir d; yes | head -c 900000 > d/large; echo a > oops.txt")
    (small := tmp_path / "small").mkdir()
    script = f"""
        mount -t tmpfs -o size=600k tmpfs {small}
        git worktree add -q -b there {small}/tree
        cd {small}/tree
        for command in merge apply; do
            {sys.executable} -m hutch $command a 2>&1 && exit 1
            test -z "$(git status --porcelain; git diff main)" && test ! -e d || exit 2
        done
    """
    private = ("unshare", "--mount", *["--map-current-user", "--keep-caps"] * bool(os.getuid()))
    done = subprocess.run([*private, "sh", "-ec", script], cwd=repo.path, capture_output=True)

    assert done.returncode == 0, done
    assert done.stdout.count(b"Nothing was changed") == 2 and b"d/large" in done.stdout


def test_what_is_written_while_a_hook_fails_is_kept(repo, env):
    env.write("f", "a\n")
    hook(repo, "pre-merge-commit", "echo typed > f; exit 1")

    with pytest.raises(Error, match="meanwhile to f is kept"):
        env.merge(hooks=True)

    assert repo.read("f") == "f\n"
    assert [each.read_text() for each in repo.path.glob(".git/hutch/edited-*/f")] == ["typed\n"]


def test_a_title_that_looks_like_a_comment_is_kept(repo, env):
    env.retitle("#123 fix")
    env.write("f", "a\n")
    commit(repo, "f", "mine\n")
    with pytest.raises(Conflict):
        env.merge(squash=True)
    repo.git("checkout", "--ours", "f")

    repo.git("commit", "-a", "--allow-empty", "--no-edit", "--cleanup=strip")

    assert repo.git("log", "-1", "--format=%s").strip() == "#123 fix"
    assert pending(env) == []


@pytest.mark.parametrize("flag", ["skip-worktree", "assume-unchanged"])
def test_an_edit_that_git_is_told_to_overlook_is_named(repo, env, flag):
    env.run("sed -i s/^20/end/ lines; echo a > f")
    repo.git("update-index", f"--{flag}", "lines", "f")
    repo.write("lines", "mine\n" + LINES)

    for take in (env.merge, env.apply):
        with pytest.raises(Conflict, match=f"(?s)hides from git in lines\n.*--no-{flag}"):
            take()
    repo.git("update-index", f"--no-{flag}", "lines")
    env.merge()

    assert repo.read("lines") == "mine\n" + LINES.replace("20", "end")
    assert repo.git("show", "HEAD:f") == "a" and repo.git("ls-files", "-v", "f")[0] in "Sh"


def test_thousands_of_paths_can_be_named(repo, env):
    env.run("mkdir many; cd many; seq 1 2001 | xargs touch")
    paths = [f"many/{number}" for number in range(1, 2001)]

    assert len(env.apply(paths).files) == 2000
    assert pending(env) == ["many/2001"]


def test_editing_a_tree_gives_what_an_index_gives(repo):
    for name in ("a/b/c", "a.b", "d", "line\nbreak/x", "gone/x"):
        repo.write(name, name)
    repo.commit()
    repository, old = Repository.discover(repo.path), repo.git("rev-parse", "HEAD^{tree}")
    file = Entry("100644", repo.git("rev-parse", "HEAD:d"))
    entries = {"a/b": file, "a/b/c": None, "d": None, "d/e/f": file, "gone/x": None}
    entries |= {"new\nline/x": file, "line\nbreak/y": file, "src": None, "no/such": None}

    new = with_entries(repository, old, entries)

    repo.git("rm", "-rq", "a", "d", "gone")
    for path in filter(entries.get, entries):
        repo.write(path, "d")
    repo.git("add", "--all")
    assert new == repo.git("write-tree") and entries_at(repository, new, entries) == entries
