"""What a command leaves behind lives on in the environment's container."""

import os
import signal

import pytest

from hutch.core.records import Caller
from hutch.errors import Paused, Refused
from hutch.sdk.project import context_of
from hutch.worker.sandbox.container import MAX_ORPHANS
from tests.support import eventually
from tests.support.processes import is_alive, running_below

WRITE_THROUGH_MAP = """
import mmap, os, time
with open("mapped", "w+b") as file:
    file.truncate(1)
    memory = mmap.mmap(file.fileno(), 1)
for round in b"abc":
    while not os.path.exists(f"/dev/shm/{chr(round)}"):
        time.sleep(0.01)
    memory[0] = round
    print(chr(round), flush=True)
time.sleep(600)
"""


@pytest.fixture
def env(env):
    yield env
    env.stop()


def running(env):
    return {each.command: each for each in env.processes() if each.status == "running"}


def on_machine(project):
    return running_below(context_of(project).workers.status().pid)


def test_it_lives_on_and_is_listed_seen_and_stopped(project, env):
    result = env.run("sleep 6011 & nohup sleep 6012 & (setsid sleep 6013 &); echo hi")
    eventually(lambda: {"sleep 6011", "sleep 6012", "sleep 6013"} <= set(on_machine(project)))
    first, second, third = names = result.step.details["left_running"]
    assert result.stdout == "hi\n" and all(name in result.step.notes[0] for name in names)
    pids = {each.name: each.pid for each in env.processes()}
    assert env.run("pgrep -x sleep").stdout.split() == sorted(map(str, pids.values()), key=int)

    assert env.run("(setsid sleep 6014 &); sleep 6014", timeout=0.5).timed_out
    assert "sleep 6014" not in on_machine(project) and len(running(env)) == 3

    assert [each.status for each in env.stop(first)] == ["stopped"]
    notes = env.run(f"kill {pids[second]}").step.notes
    eventually(lambda: len(running(env)) == 1)
    (told,) = notes + env.write("a", "").notes
    assert second in told and env.run("true").step.notes == []

    assert third in env.rewind(0).notes[0]
    assert not [each for each in on_machine(project) if each.startswith("sleep 601")]


def test_its_output_and_writes_are_its_own(env):
    wait = "until test -e go; do sleep 0.02; done"
    result = env.run(f"({wait}; echo late; echo x > theirs; sleep 600) & echo early")
    (name,) = result.step.details["left_running"]
    assert env.run("touch go; until test -e theirs; do sleep 0.02; done").stdout == ""
    eventually(lambda: env.logs(name) == "late\n")
    assert result.stdout == "early\n" and env.fork().read("theirs") == "x\n"
    assert [each.argv for each in env.run(["true"]).step.processes] == [["true"]]


def test_a_daemon_that_forks_later_is_followed(project, env):
    env.run("(until test -e go; do sleep 0.02; done; sleep 6015 &) &", input="")
    env.write("go", "")
    eventually(lambda: "sleep 6015" in on_machine(project) and len(env.processes()) == 2)
    env.stop()
    assert "sleep 6015" not in on_machine(project)


def test_more_than_are_listed_live_on_and_are_all_stopped(project, env):
    env.run(f"for n in $(seq {MAX_ORPHANS + 3}); do sleep 6016 & done")
    eventually(lambda: on_machine(project).count("sleep 6016") == MAX_ORPHANS + 3)
    assert len(env.processes()) == MAX_ORPHANS
    env.stop()
    assert "sleep 6016" not in on_machine(project)


def test_whoever_started_a_background_command_hears_of_its_end_once(env):
    agent = env.acting_as(Caller("agent"))
    agent.start("until test -e go; do sleep 0.02; done; exit 7", name="web")
    early = {env: env.write("go", "").notes, agent: []}  # It can end before that step does.
    eventually(lambda: not running(env))
    for each in (env, agent):
        (note,) = [*early[each], *each.run("true").step.notes]
        assert "web" in note and "exited with status 7" in note
        assert each.run("true").step.notes == []
    (name,) = agent.run("sleep 600 &").left_running
    assert name in env.fork().log()[-1].notes[0]
    env.stop()
    assert env.run("true").step.notes == []
    assert "stopped by the user" in agent.run("true").step.notes[0]


@pytest.mark.parametrize("by_killing", [True, False])
def test_the_result_after_a_restart_says_what_it_ended(own_home, repo, project, by_killing):
    repo.configure('[services.db]\nimage = "host"\ncommand = ["sleep", "600"]')
    env = project.create()
    (name,) = env.run("sleep 600 &").step.details["left_running"]
    worker = context_of(project).workers.status().pid
    if by_killing:
        os.kill(worker, signal.SIGKILL)
        eventually(lambda: not is_alive(worker))
    else:
        context_of(project).workers.stop()
    notes = env.run("true").step.notes
    if by_killing:
        assert name in notes[0] and "service db" in notes[1]
        assert ["may be lost" in each for each in notes] == [True, True]
    else:
        assert len(notes) == 1 and name in notes[0] and "restart" in notes[0]
    assert env.run("true").step.notes == []


def test_a_command_that_signals_every_process_costs_only_itself(env):
    for beside in (None, "sleep 600 &"):
        for script in ("kill -9 -1", "kill -9 0", "kill -9 $PPID", "pkill -9 sh", "kill -STOP -1"):
            if beside:
                env.run(beside)
            env.run(f"echo {script!r} > kept; {script}", timeout=1)
            assert env.run("cat kept").stdout.startswith(script[:7])
            env.run("kill -CONT -1")
            env.stop()
    assert env.fork().read("kept") == "kill -STOP -1\n"


@pytest.mark.parametrize(
    ("config", "script", "told"),
    [
        ("[budget]\nminutes = 0.05", "(sleep 6017 &)", "budget"),
        ('[limits]\ndisk = "10M"', "for n in 1 2 3; do head -c 8M /dev/zero >/$n; done", "disk"),
        pytest.param(
            '[limits]\nmemory = "64M"', "tail /dev/zero", "memory", marks=pytest.mark.root
        ),
    ],
)
def test_it_is_held_to_the_bounds(repo, project, config, script, told):
    repo.configure(config)
    env = project.create()
    agent = env.acting_as(Caller("agent"))
    rest = "" if told == "memory" else "; sleep 6017"
    assert agent.run(f"(sleep 0.5; {script}{rest}) &").left_running
    eventually(lambda: any(step.ended_by == told for step in env.log()))
    eventually(lambda: not running(env) and "sleep 6017" not in on_machine(project))


def test_it_runs_on_during_a_pause_and_its_work_is_kept(env):
    agent = env.acting_as(Caller("agent"))
    script = "(until test -e /tmp/go; do sleep 0.05; done; echo late > late) &"
    (name,) = agent.run(script).step.details["left_running"]
    env.pause()
    with pytest.raises(Paused):
        agent.run("true")
    assert running(env) and env.inspect().status == "paused"

    env.run("touch /tmp/go")
    eventually(lambda: any(step.details.get("ended") == name for step in env.log()))

    assert env.fork().read("late") == "late\n" and env.inspect().status == "paused"
    env.resume()
    assert name in " ".join(agent.run("true").step.notes)


def test_writes_through_a_memory_map_are_recorded(env):
    name = env.start(["python3", "-c", WRITE_THROUGH_MAP]).name
    for letter in "abc":
        env.run(f"touch /dev/shm/{letter}")
        eventually(lambda: letter in env.logs(name))  # noqa: B023
        assert env.fork().read("mapped") == letter


def test_commands_in_a_row_start_afresh_and_record_only_their_own(env):
    look = "umask; pwd; env | sort; ls /proc/self/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status"
    variables = {"A": "it's $HOME\n", "PS1": "x"}
    from_runtime = env.run(look, env=variables, input="").stdout
    env.run("echo 1 > one; echo 1 > same; umask 077; cd src; export B=1")
    assert env.run(look, env=variables).stdout == from_runtime
    assert [each.path for each in env.run("echo 2 > same").step.files] == ["same"]
    large = env.run("rm one; mkdir many; cd many; seq 200 | xargs touch; ln ../same link").step
    assert len(large.files) == 202
    assert env.run("cat many/link; ls one; stat -c %h same").stdout == "2\n2\n"


def test_a_variable_that_shells_reset_reaches_a_program(repo, project):
    repo.configure('[env]\nIFS = ","')
    env = project.create()
    for input in (None, None, ""):
        assert env.run(["printenv", "IFS"], input=input).stdout == ",\n"


def test_a_program_that_cannot_run_is_named_as_a_shell_would(env):
    missing, plain = env.run(["nope"]), env.run(["./README.md"])
    assert (missing.exit_code, missing.stderr) == (127, "nope: not found\n")
    assert (plain.exit_code, plain.stderr) == (126, "./README.md: Permission denied\n")


def test_an_interactive_shell_is_stopped_by_hanging_up(env):
    env.run("rm /dev/ptmx; sleep 600 &")
    env.start(["bash", "--norc"], name="shell", tty=True)
    env.send_input("shell", "echo $((6 * 7))\n")
    eventually(lambda: "42" in env.logs("shell"))
    assert [each.exit_code for each in env.stop("shell")] == [128 + signal.SIGHUP]


def test_a_terminal_that_floods_and_never_reads_holds_up_nothing(env):
    env.start("stty raw -echo; echo ready; exec yes", name="deaf", tty=True)
    eventually(lambda: "y" in env.logs("deaf"))
    with pytest.raises(Refused, match="is not reading more"):
        env.send_input("deaf", "x" * 200_000)
    assert env.run("echo free").stdout == "free\n"
    assert [each.status for each in env.stop("deaf")] == ["stopped"]
    with pytest.raises(Refused, match="has ended"):
        env.send_input("deaf", "x")


RENAMING = """
import itertools, os
os.makedirs("/build/0/a/b")
for number in itertools.count():
    os.rename(f"/build/{number}", f"/build/{number + 1}")
    if number == 0:
        print("ready", flush=True)
"""


def test_each_step_has_a_folder_once_that_a_process_keeps_renaming(env):
    name = env.start(["python3", "-c", RENAMING]).name
    eventually(lambda: "ready" in env.logs(name))
    steps = [env.run("true").step.step for _ in range(40)]
    env.stop()
    for step in steps:
        (folder,) = (fork := env.fork(step)).list_files("/build")
        assert [each.name for each in fork.list_files(f"/build/{folder.name}/a")] == ["b"]
        fork.delete(force=True)
