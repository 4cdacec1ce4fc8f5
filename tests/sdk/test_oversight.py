import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Semaphore

import pytest

from hutch.core.records import Caller
from hutch.errors import InvalidInput
from hutch.mcp.calls import ToolCall
from hutch.sdk.project import context_of
from hutch.sdk.watcher import WaitedTooLong, wait_for
from hutch.tools.toolbox import Toolbox
from tests.support import eventually

CHECKS = '[checks]\ntest = "touch left-over; grep -q fixed src/app.py"\nlint = "true"\n'


@pytest.fixture
def tools(env):
    with closing(Toolbox.of(env.acting_as(Caller("agent", "some-agent")))) as toolbox:
        yield toolbox


def run(tools, command="true"):
    return tools.call("environment_run_cmd", {"command": command})


def test_pause_holds_the_agent_and_not_the_user(env, cli, tools):
    cli("pause", env.id)

    held = run(tools, "touch theirs")
    assert held.is_error and "paused" in held.text
    assert env.inspect().status == "paused"
    assert env.run("test -e theirs").exit_code == 1
    cli("resume", env.id)
    assert not run(tools).is_error


def test_the_next_result_tells_what_the_user_said_and_changed(env, cli, tools):
    run(tools, "touch own")
    cli("say", env.id, "Use", "tabs")
    env.write("src/mine.py", "x = 1\n")

    told = run(tools).text

    assert "Use tabs" in told and "src/mine.py" in told and "own" not in told.split()
    assert "Use tabs" not in run(tools).text


def test_a_message_during_a_pause_is_read_before_the_next_step(env, tools):
    def pause_and_say():
        env.pause()
        env.say("Use tabs")

    def say_and_pause():
        env.say("Use tabs")
        env.pause()

    for interrupt in (pause_and_say, say_and_pause):
        interrupt()
        env.resume()
        assert (
            env.run("true").exit_code == env.acting_as(Caller("agent")).run("true").exit_code == 0
        )
        held = run(tools, "touch unwanted")
        assert held.is_error and "nothing was done" in held.text and "Use tabs" in held.text
        assert not run(tools).is_error

    unwanted = (tools, "environment_run_cmd", {"command": "touch unwanted"}, None, Semaphore(2))
    *calls, queued = (ToolCall(*unwanted) for _ in range(3))
    with ThreadPoolExecutor() as threads:
        threads.submit(env.run, "sleep 600")
        eventually(lambda: env.inspect().running)
        waiting = [threads.submit(call.run) for call in calls]
        pause_and_say()
        env.resume()
        env.stop()
    assert [each.result().is_error for each in waiting] == [True, True]
    assert "".join(each.result().text for each in waiting).count("Use tabs") == 1
    assert "while this call waited" in queued.run().text

    env.pause()
    env.resume()
    assert "exit code" not in run(tools, "test ! -e unwanted").text


def test_wait_returns_when_the_agent_leaves(env, project, cli, tools):
    other = project.create()
    run(tools)
    with pytest.raises(WaitedTooLong):
        env.wait(timeout=0.05)

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(cli, "wait", other.id, env.id, "--json")
        tools.close()
        assert waiting.result().json() == [{"id": env.id, "status": "finished"}]
    assert cli("wait", other.id, "--timeout", "0.1", check=False).returncode == 124


def test_wait_sees_each_change_and_a_deletion(env, project):
    other, third = project.create(), project.create()
    third.pause()
    ids = [env.id, other.id, third.id]

    with closing(wait_for(context_of(project), ids, ["paused"], 60)) as arrivals:
        assert next(arrivals).env == third.id
        env.run("true")
        other.delete()
        assert next(arrivals).summary is None
        env.pause()
        assert next(arrivals).env == env.id


def test_the_users_command_runs_on_a_change(own_home, project, tmp_path):
    log = tmp_path / "heard"
    config = Path(os.environ["XDG_CONFIG_HOME"], "hutch/config.toml")
    config.parent.mkdir(exist_ok=True)
    config.write_text(f"""on_status = 'echo "$HUTCH_ENV $HUTCH_STATUS $HUTCH_TITLE" >>{log}'""")
    env = project.create("$(touch planted)")

    env.pause()

    eventually(lambda: log.exists() and log.read_text())
    assert log.read_text() == f"{env.id} paused $(touch planted)\n"


def test_check_takes_the_users_commands_and_leaves_nothing(repo, project, cli):
    repo.configure(CHECKS)
    env = project.create()
    env.write(".hutch/config.toml", '[checks]\ntest = "true"\n')

    failed = cli("check", env.id, "--json", check=False)
    env.write("src/app.py", "fixed\n")

    assert failed.returncode == 1
    assert {each["name"]: each["passed"] for each in failed.json()} == {"test": False, "lint": True}
    assert "passed  test" in cli("check", env.id).stdout
    assert env.run("test -e left-over").exit_code == 1
    assert [summary.id for summary in project.list()] == [env.id]


def test_work_that_is_paused_or_over_budget_can_be_checked(repo, project):
    repo.configure(f"{CHECKS}[budget]\nsteps = 1\n")
    env = project.create()
    env.acting_as(Caller("agent")).write("src/app.py", "fixed\n")
    assert env.inspect().status == "over budget"
    env.pause()

    assert [check.passed for check in env.check()] == [True, True]


def test_compare_sets_attempts_side_by_side(repo, project, cli):
    repo.configure(CHECKS)
    first = project.create(name="first")
    second = first.fork(name="second")
    first.write("src/app.py", "fixed\n")
    second.run("echo one >>src/app.py; seq 3 >new")

    compared = cli("compare", "first", "second", "--json").json()

    facts = [
        (each["id"], each["files"], each["added"], each["removed"], each["shared_files"])
        for each in compared
    ]
    assert facts == [
        ("first", ["src/app.py"], 1, 1, ["src/app.py"]),
        ("second", ["new", "src/app.py"], 4, 0, ["src/app.py"]),
    ]
    assert [each["checks"][0]["passed"] for each in compared] == [True, False]
    table = cli("compare").stdout
    assert "+4 -0" in table and "failed" in table and "src/app.py" in table


def test_a_script_reads_how_background_commands_ended(env, cli):
    env.start("echo boom; exit 3", name="crash")
    env.start("sleep 600", name="idle")

    logs = cli("logs", env.id, "crash", "--follow", "--json").json()
    assert logs["output"] == "boom\n"
    eventually(lambda: cli("logs", env.id, "crash", "--json").json()["exit_code"] == 3)
    (stopped,) = cli("stop", env.id, "idle", "--json").json()
    assert (stopped["name"], stopped["status"]) == ("idle", "stopped")


def test_wrongly_typed_arguments_are_named_and_change_nothing(env, repo):
    env.write("new", "text")
    for call in (
        lambda: env.apply(3),
        lambda: env.changes("1"),
        lambda: env.merge(message=3),
        lambda: env.checkout(3),
        lambda: env.sync(3),
        lambda: env.wait("done"),
        lambda: env.wait(timeout="1"),
        lambda: env.check(["test"]),
    ):
        with pytest.raises(InvalidInput):
            call()
    assert not (repo.path / "new").exists()


def test_rewind_takes_a_step_as_fork_does(env, cli):
    env.write("new", "text")

    for wrong in ([env.id], [f"{env.id}@0", "1"]):
        assert cli("rewind", *wrong, check=False).returncode == 2
    cli("rewind", f"{env.id}@0")
    assert env.changes().files == []


def test_a_dash_is_not_taken_for_a_file_to_copy_to(env, repo, cli):
    assert cli("cp", f"{env.id}:README.md", "-", check=False).returncode == 2
    assert not (repo.path / "-").exists()
