"""What becomes of work that is sent over SSH, and what each side is told."""

import pytest

from hutch.core.records import Actor, Caller
from hutch.errors import Refused, UnmergedWork
from hutch.sdk.activity import take_notices
from hutch.sdk.environment import connection_of
from hutch.sdk.host_names import full_host_name
from hutch.wire.messages.git import ListLeftOut
from tests.support.commands import run_command
from tests.support.openssh import BARE, OpenSsh

AGENT = Caller(Actor.AGENT, "coder")


def test_a_push_updates_the_files(env, sockets, tmp_path):
    ssh = OpenSsh(sockets, full_host_name(env))

    def git(*words, **options):
        settings = (f"core.sshCommand=ssh -F {ssh.config}", "user.name=A", "user.email=a@b.example")
        given = [word for each in settings for word in ("-c", each)]
        return run_command([*BARE, "git", "-C", tmp_path, *given, *words], **options)

    def push(text, **options):
        (tmp_path / "clone/README.md").write_text(text)
        git("-C", "clone", "commit", "-am", text)
        return git("-C", "clone", "push", **options)

    assert env.run("git config receive.denyCurrentBranch").stdout == "updateInstead\n"
    with ssh.shared():
        git("clone", f"{ssh.host}:/workdir", "clone")
        push("first")
        assert env.read("README.md") == "first"
        take_notices(agent := env.acting_as(AGENT))
        git("-C", "clone", "push", "origin", "HEAD:side")
        assert take_notices(agent) == []

        # As an earlier release wrote it.
        env.run("git config --unset core.bare; git config --remove-section receive")
        push("second")
        assert "+second" in env.diff()
        env.write("README.md", "not committed")
        assert "unstaged changes" in push("third", check=False).stderr
        assert env.read("README.md") == "not committed"


def test_both_sides_are_told(connect, project, cli, tmp_path):
    env, ssh = connect('files.hidden = ["*.pem"]')
    (folder := tmp_path / "sent/deep").mkdir(parents=True)
    for name in ("a", "b", "key.pem"):
        (folder / name).write_text(name)

    def left_out():
        connection = connection_of(env)
        return connection.call(connection.request(ListLeftOut, is_leaving=True))

    assert "Left out of git: sent/deep/key.pem" in (
        ssh.run("scp", "-r", folder.parent, f"{ssh.host}:").stderr
    )
    (told,) = take_notices(env.acting_as(AGENT))
    assert "worked over SSH in steps" in told and "sent/deep/b (added)" in told
    assert not any("/./" in (step.command or "") for step in env.steps(1))
    assert left_out()
    env.run("rm sent/deep/key.pem")
    assert not left_out()

    with ssh.shared():
        with ssh.started(ssh.host, "echo; sleep 600") as login:
            login.stdout.readline()
            with pytest.raises(UnmergedWork, match="over SSH: echo") as refusal:
                env.delete()
            assert "hutch stop" in refusal.value.hint
            with pytest.raises(Refused, match="SSH") as refusal:
                env.rewind(0)
            assert "hutch stop" in refusal.value.hint
            env.stop()
            assert login.wait() == 143
        assert "`hutch stop` ended the login, with exit code 143." in cli("log", env.id).stdout

        env.delete(force=True)
        successor = project.create(name=env.id)
        assert "was deleted" in ssh("touch new", check=False).stderr
        assert ssh.sftp(f"put {folder}/a new", check=False).returncode
        assert successor.inspect().step == 0
