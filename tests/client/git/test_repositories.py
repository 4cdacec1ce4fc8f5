"""Every kind of repository, from creation to merge."""

import shutil
from contextlib import ExitStack

import pytest

import hutch
from hutch.client.git import transfer
from hutch.client.git.repository import Repository
from hutch.core.records import Caller
from hutch.errors import Conflict, Damaged, InvalidInput, NotFound
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.messages.git import Tips
from tests.support.repos import Repo, fill


@pytest.fixture
def opened(home):
    with ExitStack() as stack:
        yield lambda repo, **options: stack.enter_context(hutch.open(repo.path, **options))


def clone(repo, path, *options):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", *options, f"file://{repo.path}", str(path))
    return Repo(path)


def linked(repo, path):
    repo.git("worktree", "add", "-q", "-b", "side", str(path))
    return Repo(path)


def detached(repo, _):
    repo.git("switch", "-q", "--detach")
    return repo


KINDS = {
    "sha256": lambda _, path: fill(Repo(path, "--object-format=sha256")),
    "shallow": lambda repo, path: clone(repo, path, "--depth=1"),
    "partial": lambda repo, path: clone(repo, path, "--filter=blob:none"),
    "treeless": lambda repo, path: clone(repo, path, "--filter=tree:0"),
    "sparse": lambda repo, path: clone(repo, path, "--filter=blob:none", "--sparse"),
    "linked": linked,
    "detached": detached,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_repository(repo, opened, tmp_path, kind):
    repo.write("README.md", "Second\n")
    repo.commit()
    repo = KINDS[kind](repo, tmp_path / "a path with spaces é")
    project = opened(repo)
    env = project.create()

    result = env.run(
        "git status -s && git log -p >/dev/null && git fsck --no-dangling && cat src/app.py"
    )
    assert (result.exit_code, result.stdout) == (0, 'print("hello")\n')
    env.run("echo x > src/app.py; echo y > top")
    repo.write("newer", "1")
    repo.commit()
    env.sync()
    env.merge()

    assert (repo.git("show", "HEAD:src/app.py"), repo.read("top")) == ("x", "y\n")
    assert repo.git("status", "--porcelain") == ""
    later = project.create().run("git status -s && git log -p >/dev/null && cat top newer")
    assert later.stdout == "y\n1"
    env.delete()


@pytest.mark.parametrize("how", ["merge", "squash", "apply", "merge after a first commit"])
def test_a_repository_without_commits(opened, tmp_path, how):
    repo = Repo(tmp_path / "empty")
    env = opened(repo).create()
    assert env.run("ls; git status -s; echo 1 > a").stdout == ""
    assert "+1" in env.diff()
    if how == "merge after a first commit":
        fill(repo)

    env.apply() if how == "apply" else env.merge(squash=how == "squash")

    assert repo.git("status", "--porcelain") == ("A  a" if how == "apply" else "")
    assert repo.read("a") == "1\n" and not env.has_unmerged_work()


def test_a_shallow_clone_that_was_deepened(repo, opened, tmp_path):
    repo.write("README.md", "Second\n")
    repo.commit()
    shallow = clone(repo, tmp_path / "shallow", "--depth=1")
    project = opened(shallow)
    project.create()
    shallow.git("fetch", "-q", "--unshallow")

    assert project.create(from_ref="HEAD~").read("README.md") == "# Sample\n"


def test_only_the_recent_part_of_a_huge_history_is_sent(repo, project, monkeypatch):
    monkeypatch.setattr("hutch.client.git.packs._MAX_FULL_HISTORY_BYTES", -1)
    monkeypatch.setattr("hutch.client.git.packs._RECENT_COMMITS", 2)
    repo.git("tag", "v1")
    for message in "123":
        repo.commit(message)

    def history(**options):
        script = "git fsck --no-dangling && git tag && git log --format=%s"
        return project.create(**options).run(script).stdout.split()

    assert history() == ["3", "2"]
    repo.commit("4")
    assert history() == ["4", "3", "2"]
    assert history(from_ref="v1") == ["v1", "Start"]


def test_a_new_commit_is_checked_out_as_a_difference(repo, opened):
    repo.write("same", "1")
    repo.write("gone/a", "1")
    repo.write("turns", "1")
    repo.commit()
    said = []
    project = opened(repo, progress=said.append)
    project.create()
    assert "Checking out the repository" in said
    said.clear()
    repo.git("rm", "-rq", "gone", "turns", "src")
    repo.write("turns/a", "2")
    repo.write("src", "2")
    repo.git("tag", "v1.0", "-m", "One")
    repo.commit()

    listed = project.create().run("git status -s; git describe --abbrev=0; find * -type f | sort")

    assert listed.stdout.split() == ["v1.0", "README.md", "same", "src", "turns/a"]
    assert said == []


def test_line_endings_follow_the_attributes(repo, project):
    repo.write(".gitattributes", "*.bat text eol=crlf\n")
    repo.write("a.bat", "a\r\n")
    repo.commit()
    env = project.create()

    assert env.run("git status -s; cat a.bat; printf 'b\\r\\n' >> a.bat").stdout == "a\r\n"
    assert env.changes().read("a.bat") == b"a\r\nb\r\n"
    env.merge()

    assert repo.git("cat-file", "-s", "HEAD:a.bat") == "4"
    assert (repo.path / "a.bat").read_bytes() == b"a\r\nb\r\n"


def test_the_users_own_ignore_rules_hold_inside(repo, project, tmp_path):
    (tmp_path / "ignore").write_text("*.mine")
    repo.git("config", "core.excludesFile", str(tmp_path / "ignore"))
    repo.write(".git/info/exclude", "scratch\n")

    result = project.create().run("touch a.mine scratch; git status -s")

    assert (result.stdout, result.step.commit) == ("", None)


@pytest.mark.parametrize("how", ["merge", "apply"])
def test_only_the_environments_own_changes_come_back_from_dirty(repo, project, how):
    repo.write("README.md", "draft\n")
    repo.write("untracked", "draft\n")
    env = project.create(dirty=True)
    assert env.run("git status -s; cat README.md untracked").stdout == "draft\ndraft\n"
    assert not env.has_unmerged_work()
    env.write("a", "1")

    assert [each.path for each in getattr(env, how)().files] == ["a"]

    staged = "A  a\n" * (how == "apply")
    assert repo.git("status", "--porcelain") == f" M README.md\n{staged}?? untracked"
    assert "draft" not in repo.git("log", "-p") and not env.has_unmerged_work()


def test_work_that_builds_on_uncommitted_edits(repo, project):
    repo.write("README.md", "draft\n")
    repo.write("untracked", "draft\n")
    env = project.create(dirty=True)
    env.run("echo more >> README.md; echo more >> untracked")

    with pytest.raises(Conflict, match="hutch apply"):
        env.merge()
    assert "Not staged" in env.apply().notes[0]

    assert repo.read("README.md") == repo.read("untracked") == "draft\nmore\n"
    assert repo.git("status", "--porcelain") == " M README.md\n?? untracked"


def test_dirty_work_that_was_committed_since(repo, project):
    repo.write("README.md", "draft\n")
    env = project.create(dirty=True)
    env.run("echo more >> README.md")
    repo.commit()

    env.merge()

    assert repo.git("show", "HEAD:README.md") == "draft\nmore"


def test_included_files_are_copied_in_and_never_committed(repo, project):
    repo.write("a.log", "mine")
    repo.write("b.log", "mine")
    repo.configure('[files]\ninclude = ["a.log"]')
    env = project.create()

    assert env.run("cat *.log; echo x > a.log; rm .gitignore").stdout == "mine"
    assert [each.path for each in env.changes().files] == [".gitignore"]


def test_a_submodule_that_cannot_be_fetched(repo, project, tmp_path):
    inner, library = fill(Repo(tmp_path / "inner")), fill(Repo(tmp_path / "library"))
    adding = ("-c", "protocol.file.allow=always", "submodule")
    library.git(*adding, "add", str(inner.path), "inner")
    library.commit()
    repo.git(*adding, "add", str(library.path), "vendor/library")
    repo.git(*adding, "update", "--init", "--recursive")
    repo.commit()
    shutil.rmtree(library.path)
    env = project.create()

    read = env.run("git status -s; cd vendor/library; cat README.md inner/README.md; touch a.log")
    assert (read.stdout, read.step.notes) == ("# Sample\n" * 2, [])
    edit = env.run("echo x > vendor/library/README.md; echo x > a").step

    note = "Left out of git: vendor/library/README.md (inside the submodule vendor/library)"
    assert (edit.notes, env.merge().notes) == ([note], [f"Step {edit.step}: {note}"])
    assert env.has_unmerged_work()
    assert project.create().run("git status -s; cat a vendor/*/README.md").stdout == "x\n# Sample\n"


def test_large_files_come_and_go_through_lfs(repo, project):
    repo.git("lfs", "install", "--local")
    repo.write(".gitattributes", "*.bin filter=lfs -text\n")
    repo.write("a.bin", "large\n")
    repo.commit()
    env = project.create()

    result = env.run("touch a.bin; git status -s; cat a.bin; echo more >> a.bin; echo new > b.bin")
    assert (result.stdout, result.stderr) == ("large\n", "")
    env.merge()

    assert (repo.read("a.bin"), repo.read("b.bin")) == ("large\nmore\n", "new\n")
    assert repo.git("show", "HEAD:b.bin").endswith("size 4")
    assert repo.git("status", "--porcelain") == ""
    repo.git("lfs", "fsck")
    assert project.create().read("b.bin") == "new\n"


def test_no_signer_or_hook_runs_for_a_step_and_the_author_is_right(repo, opened, tmp_path):
    (tmp_path / "identity").write_text("[user]\nname = Included\nemail = included@example.com\n")
    repo.git("config", "--remove-section", "user")
    repo.git("config", f"includeIf.gitdir:{repo.path}/.path", str(tmp_path / "identity"))
    for name in ("pre-commit", "reference-transaction", "signer"):
        program = repo.write(f".git/hooks/{name}", f"#!/bin/sh\ntouch {tmp_path}/ran; exit 1\n")
        program.chmod(0o755)
    repo.git("config", "commit.gpgsign", "true")
    repo.git("config", "gpg.program", str(program))
    repo.write("draft", "")
    env = opened(repo).create(dirty=True)

    env.write("a", "1")
    env.apply()

    assert (
        repo.git("log", "-1", "--format=%an %ae", f"hutch/{env.id}")
        == "Included included@example.com"
    )
    assert not (tmp_path / "ran").exists()


EVERYTHING = (
    "git log --all -p; git cat-file --batch-all-objects --batch; grep -rs '' . /.hutch/objects;"
    " find . /.hutch/objects"
)


def test_hidden_files_cannot_be_read_and_stay_on_the_branch(repo, project):
    repo.write("old-place", "hunter22")
    repo.commit()
    project.create()
    repo.write("src/deep/key.pem", "hunter33")
    repo.configure('[files]\nhidden = ["secrets/**", "*.pem"]', trust=False)
    project.create()
    (repo.path / "secrets").mkdir()
    repo.git("mv", "old-place", "secrets/key")
    repo.commit("Move hunter22 away")
    project.create()
    repo.write("newer", "visible")
    repo.commit()
    repo.write("draft.pem", "hunter44")
    env = project.create(dirty=True)

    seen = env.run(EVERYTHING).stdout
    assert "visible" in seen and "hunter" not in seen and "key.pem" not in seen
    assert env.run("git status -s && git fsck --no-dangling").exit_code == 0
    env.run("rm -rf src; mkdir -p secrets; echo mine > secrets/key")

    assert [each.path for each in env.merge().files] == ["src/app.py"]
    assert (repo.read("secrets/key"), repo.read("src/deep/key.pem")) == ("hunter22", "hunter33")


def test_an_agent_cannot_read_a_hidden_file_in_a_diff(repo, project):
    repo.configure('[files]\nhidden = ["*.pem"]', trust=False)
    repo.git("switch", "-qc", "side")
    repo.write("key.pem", "hunter22")
    repo.commit()
    repo.git("switch", "-q", "main")
    env = project.create(from_ref="side")
    env.write("a", "1")

    changes = env.acting_as(Caller("agent")).changes()

    assert [each.path for each in changes.files] == ["a"]
    assert "hunter22" in env.diff() and "hunter22" not in changes.diff() + changes.diff(["."])
    with pytest.raises(NotFound):
        changes.read("key.pem")


def test_an_ordinary_user_merges_the_work_of_another_user_inside(ordinary_user):
    repo = ordinary_user.repo()
    repo.configure('user = "1000"', trust=False)
    repo.cli("create", "--name", "work")

    inside = repo.cli("exec", "work", "-c", "git mv src lib && git commit -qm Move && git log -p")
    repo.cli("merge", "work", "-d")

    assert "Start" in inside.stdout
    assert repo.git("ls-files", "lib", "src") == "lib/app.py"


def test_a_moved_repository_keeps_its_environments_and_a_copy_has_none(repo, opened, tmp_path):
    env = opened(repo).create()
    shutil.copytree(
        repo.path, tmp_path / "copy", ignore=shutil.ignore_patterns("objects", "*.lock")
    )
    repo.path.rename(tmp_path / "moved")

    assert [each.id for each in opened(Repo(tmp_path / "moved")).list()] == [env.id]
    assert opened(Repo(tmp_path / "copy")).list() == []


def test_a_base_that_the_user_has_dropped_comes_back_from_the_worker(repo, project):
    repo.write("README.md", "draft\n")
    env = project.create(dirty=True, temporary=True)
    env.write("a", "1")
    repo.git("prune", "--expire=now")

    assert [each.path for each in env.changes().files] == ["a"]


def test_a_worker_cannot_point_a_ref_at_what_it_did_not_send(repo, project, env, monkeypatch):
    lie = Tips(commit="1" * 40, record="2" * 40, base=env.inspect().base)
    connection = connection_of(env).worker
    monkeypatch.setattr("hutch.wire.connection.Call.result", lambda *_: lie)

    with pytest.raises(Damaged, match="incomplete history"):
        transfer.fetch(context_of(project).repository, connection, env.id)
    with pytest.raises(InvalidInput):
        transfer.fetch(context_of(project).repository, connection, "../../heads/main")


@pytest.mark.parametrize("ref", ["nowhere", "--help", "HEAD~9", "HEAD:README.md", "a\0b", ""])
def test_a_bad_ref_is_named(repo, ref):
    with pytest.raises(NotFound, match="is not a commit"):
        Repository.discover(repo.path / "src").base(ref)


def test_outside_a_repository_is_one_line(home, tmp_path):
    with pytest.raises(NotFound, match="not in a git repository") as caught:
        Repository.discover(tmp_path)

    assert "\n" not in str(caught.value)
