"""Environments whose `install` has failed or has not run, and what creation tells an agent."""

import pytest

from hutch.errors import SetupFailed
from tests.support.tool_fixtures import agent, serve  # noqa: F401

CONFIG = """
install = ["echo ran >> /root/log", "echo partial >/root/half; test -f /needed", "touch /root/done"]
caches = ["/root"]
"""


def test_a_failed_install_is_kept_on_request_and_never_reused(repo, project, cli):
    repo.configure(CONFIG)
    kept = cli("create", "--keep-failed", check=False)
    env = project.get(kept.stdout.strip())
    assert kept.returncode == 1 and "test -f /needed` failed with exit code 1" in kept.stderr
    assert env.run("cat /root/log /root/half; ls /root/done").stdout == "ran\npartial\n"
    assert next(env.steps()).exit_code == 1 and env.fork().inspect().install_failure
    assert env.replay().first_difference is None

    with pytest.raises(SetupFailed) as refused:
        project.create()
    assert "--keep-failed" in refused.value.hint
    bare = project.create(install=False)
    assert bare.run("ls /root/log /root/half").stdout == ""
    assert bare.replay().first_difference is None

    with pytest.raises(SetupFailed, match="exit code 1"):
        env.install()
    env.run("touch /needed")
    cli("install", env.id)
    assert env.run("ls /root/done").exit_code == 0 and env.inspect().install_failure is None
    assert env.sync() == []
    mended = env.inspect().step
    copy = project.get(env.replay(keep=True).environment)
    again = project.get(copy.replay(keep=True).environment)
    assert [each.inspect().install_failure for each in (copy, again, env.fork())] == [None] * 3
    assert again.sync() == []
    early = env.fork(step=1)
    env.rewind(1)
    for each in (early, env):
        assert "test -f /needed" in each.inspect().install_failure
    env.rewind(mended)
    assert env.inspect().install_failure is None
    assert env.fork(step=mended + 1).inspect().install_failure

    repo.configure('install = ["touch /root/done"]')
    bare.apply_config()
    assert bare.run("ls /root/done").exit_code == 0


def test_the_failure_names_a_refused_host_and_no_other_note(repo, project):
    repo.write(".gitignore", ".env\n")
    repo.configure('install = ["echo >/dev/tcp/packages.test/443; false"]\nnetwork.allow = []')
    repo.write(".env", "")
    failure = project.create(keep_failed=True).inspect().install_failure
    assert "hutch allow" in failure and ".env" not in failure


def test_leaving_install_out_neither_takes_nor_gives_a_result(repo, project):
    repo.configure('install = ["touch /root/done"]')
    made = [project.create(install=install) for install in (False, True, False)]
    assert [each.run("ls /root/done").exit_code == 0 for each in made] == [False, True, False]
    made[0].sync()
    assert made[0].run("ls /root/done").exit_code == 0


def test_an_agent_gets_the_failure_and_mends_the_set_up(repo, project, agent):  # noqa: F811
    repo.configure('install = ["test -f /needed", "test $READY = yes"]')

    made = agent.json("create", title="Mend it")

    assert "test -f /needed" in made["install_failure"]
    assert "exit code 1" in agent.error("config", made["id"], config={})
    half = agent.call("config", made["id"], config={"setup_commands": ["touch /needed"]})
    assert "still fails" in half and "$READY" in half
    assert "is ready" in agent.call("config", made["id"], config={"envs": ["READY=yes"]})
    assert "install_failure" not in agent.json("open", made["id"])


def test_an_agent_hears_what_the_user_would_be_told(repo, project, agent):  # noqa: F811
    repo.write(".container-use/environment.json", '{"base_image": "host", "colour": "red"}')
    repo.write(".gitignore", ".env*\n")
    repo.commit()
    repo.write(".env", "A=1")
    repo.write(".env.local/pyvenv.cfg", "")

    warning, absent = agent.json("create", title="First")["notes"]

    assert "left out: colour" in warning
    assert absent.startswith(".env is ignored") and 'include = [".env"]' in absent
    assert agent.json("create", title="Second")["notes"] == [warning]
