import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.core.streams import Stream
from hutch.errors import Error, InvalidInput, NotFound
from hutch.sdk.commands import make_command
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.frames import WINDOW
from hutch.wire.messages.commands import Run
from tests.support import eventually
from tests.support.processes import descendants, is_alive, resident_bytes, running_below


def test_a_failed_command_keeps_its_writes(env):
    result = env.run("echo draft > note; echo out; echo err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert env.read("note") == "draft\n"


def test_steps_leave_no_zombies(own_home, project, env):
    for _ in range(10):
        env.run("true")
    eventually(lambda: all(map(is_alive, descendants(context_of(project).workers.status().pid))))


def test_a_timeout_ends_the_whole_tree_and_keeps_output_and_writes(project, env):
    result = env.run("echo begun; touch kept; sleep 6002 | cat", timeout=2)
    assert (result.exit_code, result.timed_out, result.stdout) == (124, True, "begun\n")
    assert [change.path for change in result.step.files] == ["kept"]
    assert "sleep 6002" not in running_below(context_of(project).workers.status().pid)


def test_cancelling_ends_the_command_as_a_step(env):
    calls = []
    result = env.run(
        "touch kept; echo begun; sleep 600",
        on_start=calls.append,
        on_output=lambda *_: calls[0].cancel(),
    )
    assert result.step.ended_by == "cancel"
    assert env.read("kept") == ""


def test_input_ends_and_nothing_pages(env):
    assert env.run("cat; git log --format=%s | wc -l").stdout.strip() == "1"
    assert env.run("wc -c", input=[bytes(1 << 20)] * 9).stdout.strip() == str(9 << 20)
    assert env.run("head -c 1", input=iter(lambda: b"y" * 4096, None)).stdout == "y"


def test_a_flood_of_output_takes_no_memory(project, env):
    worker = context_of(project).workers.status().pid
    before = resident_bytes(worker)
    result = env.run("echo first; yes | head -c 300M; echo last")
    assert resident_bytes(worker) - before < 60 << 20
    for text in (result.stdout, result.step.output):
        assert text.startswith("first\n") and text.endswith("last\n")
        assert "bytes dropped" in text
    assert result.step.omitted["stdout"] == (300 << 20) + 11 - (1 << 20)


def test_statuses_follow_the_shell(env):
    assert env.run(["no-such-program"]).exit_code == 127
    assert env.run("kill -9 $$").exit_code == 137
    assert env.run(r"printf '\377'").stdout == "\ufffd"


def test_variables_and_folder(env):
    assert env.run("echo $A; pwd", env={"A": "b c"}, cwd="src").stdout == "b c\n/workdir/src\n"
    with pytest.raises(NotFound, match="no folder /workdir/nowhere"):
        env.run("true", cwd="nowhere")


@pytest.mark.parametrize(
    "call",
    [
        lambda env: env.run(5),
        lambda env: env.run("true", timeout="soon"),
        lambda env: env.run("true", timeout=-1),
        lambda env: env.run("a\0b"),
        lambda env: env.run("x" * 200_000),
        lambda env: env.write(7, "text"),
        lambda env: env.write("a", None),
        lambda env: env.start("true", ports=[0]),
        lambda env: env.rewind("last"),
    ],
)
def test_a_wrong_argument_makes_no_step(env, call):
    with pytest.raises(InvalidInput):
        call(env)
    assert env.run("true").step.step == 1


def test_short_lived_processes_and_peak_memory_are_recorded(env):
    step = env.run("/bin/true one; python3 -c 'b = b\"x\" * (80 << 20)'").step
    assert ["/bin/true", "one"] in [process.argv for process in step.processes]
    assert 80 << 20 < step.peak_memory < 200 << 20
    assert env.run("true").step.peak_memory is None


def test_writers_at_once_are_all_kept_in_order(env):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: env.run(f"echo {n} >> all"), range(6)))
    order = sorted(range(6), key=lambda n: results[n].step.step)
    assert env.read("all").split() == [str(n) for n in order]


def test_a_long_step_holds_up_no_other_environment(project, env):
    begun, calls = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(
            env.run, "echo; sleep 600", on_start=calls.append, on_output=lambda *_: begun.set()
        )
        assert begun.wait(60)
        assert project.create().run("echo free").stdout == "free\n"
        assert env.inspect().status == "working"
        assert env.read("README.md")
        calls[0].cancel()


def test_a_call_that_is_sent_again_is_not_run_again(own_home, project, env):
    request = connection_of(env).request(Run, command=make_command("echo once >> count"))
    first = connection_of(env).call(request)
    context_of(project).workers.stop()
    assert connection_of(env).call(request).step == first.step
    assert env.read("count") == "once\n"


def test_a_command_says_what_cut_it_short(own_home, repo, project):
    repo.configure("[limits]\ncommand_seconds = 0.2")
    assert "command_seconds" in project.create().run("sleep 600", timeout=300).step.notes[0]

    repo.configure("")
    env = project.create()
    env.start("sleep 600")
    context_of(project).workers.stop()
    assert env.log()[-1].notes == ["The command was ended because its worker stopped."]


def test_a_command_that_waits_its_turn_does_not_start_in_a_stopping_worker(own_home, project, env):
    def open_call(script):
        return connection_of(env).worker.open(
            connection_of(env).request(Run, command=make_command(script))
        )

    with open_call("echo kept > first; echo ready; sleep 600") as first:
        next(first.chunks())
        with open_call("echo started; sleep 600") as second:
            second.progress = None
            assert second.receive()[0] is Stream.PROGRESS
            context_of(project).workers.stop()
            with pytest.raises(Error):
                next(second.chunks())
    assert env.read("first") == "kept\n"


@pytest.mark.parametrize("by_deleting", [True, False])
def test_a_caller_who_stops_reading_holds_up_no_end(own_home, project, env, by_deleting):
    worker = context_of(project).workers.status().pid
    with connection_of(env).worker.open(
        connection_of(env).request(Run, command=make_command("yes"))
    ) as call:
        eventually(lambda: call._unread >= WINDOW)
        if by_deleting:
            env.delete(force=True)
            assert project.list() == []
        else:
            context_of(project).workers.stop()
            eventually(lambda: not is_alive(worker))
            assert env.log()[-1].command == "yes"
