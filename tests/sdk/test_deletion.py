"""Deleting an environment, when work would be lost, the connection fails or it is gone."""

import threading
from datetime import timedelta

import pytest

from hutch.errors import Disconnected, NotFound, UnmergedWork
from hutch.sdk import deletion
from hutch.wire.connection import Call
from tests.support.repos import Repo, small_repo


def test_a_deletion_whose_reply_is_lost_succeeds(project, env, monkeypatch):
    result = Call.result

    def lose_the_reply_once_deleted(call, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Call, "result", result)
            reply = result(call, *arguments)
            if project.list():
                return reply
        monkeypatch.setattr(Call, "result", result)
        lost.append(call)
        raise Disconnected("lost")

    lost = []
    monkeypatch.setattr(Call, "result", lose_the_reply_once_deleted)
    env.delete(force=True)

    assert len(lost) == 1
    assert project.list() == []


def test_deleting_twice_says_that_it_is_gone(env):
    env.delete(force=True)

    with pytest.raises(NotFound):
        env.delete(force=True)


def refusal(env):
    with pytest.raises(UnmergedWork) as caught:
        env.delete()
    return caught.value.message


def test_all_that_only_the_environment_has_is_named_until_it_is_gone(project, env, cli):
    made = env.run(
        "git switch -c side && echo w > f && git add f && git commit -m w && git switch -"
        " && echo s > README.md && git stash && git init nest && git init .venv/clone"
        " && truncate -s 110M model.bin src/app.py && echo work > work"
    )
    assert made.exit_code == 0
    names = ["the branch side", "stash", "nest/", ".venv/clone/", "model.bin", "src/app.py"]

    assert all(name in refusal(env) for name in [*names, "not merged"])
    refused = cli("merge", env.id, "-d", check=False)
    spared = project.prune(timedelta(0)).spared[env.id]
    for said in (refused.stderr, spared):
        assert all(name in said for name in names) and "not merged" not in said

    env.run("git branch -D side; git stash drop; rm -r nest .venv; git checkout src/app.py")
    assert refusal(env).endswith("it has files left out of git: model.bin (larger than 100.0 MB)")
    env.run("rm model.bin")
    env.rewind(made.step.step)
    assert all(name in refusal(env) for name in names)
    env.run("git branch -D side; git stash drop; rm -r nest .venv; git checkout src/app.py")
    env.run("echo model.bin >> .git/info/exclude")
    env.delete()


def test_what_creation_brought_is_not_lost(repo, project):
    repo.write("local.cfg", "mine")
    config = 'install = ["git init .venv/dependency"]\n[files]\ninclude = ["*.cfg"]'
    repo.write(".hutch/config.toml", config)
    repo.cli("trust", "--yes")
    env = project.create()
    assert not env.has_unmerged_work()

    env.run("echo x > new.cfg; git -C .venv/dependency hash-object -w ../../new.cfg")

    assert refusal(env).endswith(
        ".venv/dependency/; files left out of git: new.cfg (in files.include)"
    )


@pytest.mark.parametrize("shared", [False, True])
def test_a_step_under_way_keeps_the_environment(env, shared):
    started, release = threading.Event(), threading.Event()

    def lines():
        release.wait()
        yield b"\n"

    options = {"shared": shared, "input": lines(), "on_output": lambda *_: started.set()}
    step = threading.Thread(target=env.run, args=["echo; read x; echo w > f"], kwargs=options)
    step.start()
    try:
        assert started.wait(60)
        assert "a step under way (echo; read x" in refusal(env)
    finally:
        release.set()
        step.join()
    assert env.read("f") == "w\n"


def test_a_step_between_the_check_and_the_deletion_keeps_the_environment(env, monkeypatch):
    losses_of, scripts = deletion.losses_of, ["echo w > f", "git branch side", "echo x > a.log"]

    def check_and_then_step(connection):
        losses = losses_of(connection)
        env.run(scripts.pop(0))
        return losses

    monkeypatch.setattr(deletion, "losses_of", check_and_then_step)
    env.start("sleep 1000")
    assert "changed while it was checked" in refusal(env)
    env.merge()
    assert "changed while it was checked" in refusal(env)
    env.delete()


def test_submodules_and_a_sync_leave_nothing_to_lose(repo, project, tmp_path):
    library = small_repo(tmp_path / "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "library")
    repo.commit()
    env = project.create()
    assert env.run("git submodule update --init && git -C library status").exit_code == 0
    env.run("mkdir build; echo junk > build/x")
    repo.write(".gitignore", "build/\n")
    repo.write("build/kept", "mine")
    repo.git("add", "--force", "build/kept")
    repo.commit()

    env.sync()

    # The sync committed the file inside, so git tracks it in spite of the new rule.
    assert [each.path for each in env.changes().files] == ["build/x"]
    env.run("git rm --cached build/x")
    assert env.diff() == ""

    inner = Repo(repo.path / "library")
    inner.write("README.md", "Newer")
    inner.git("rm", "src/app.py")
    inner.commit()
    repo.commit()
    pulled = env.run("git commit -qm Untrack && git pull -q --no-rebase && git submodule update")
    assert (pulled.exit_code, pulled.step.left_out) == (0, [])
    env.run("echo mine > library/README.md")
    assert "library/README.md (inside the submodule" in refusal(env)
    env.run("git -C library checkout .")
    env.delete()
