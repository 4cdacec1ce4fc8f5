"""A command that misbehaves costs that command at most."""

from hutch.core.config import Config, Limits

RUINS = [
    "kill -9 -1",
    "kill -STOP -1; kill -STOP 1",
    "kill -9 $PPID; kill -9 1",
    "pkill -9 sh",
    "rm -f /dev/null; echo text > /dev/null",
    "exec >&- 2>&-; sleep 600",
    "trap '' TERM HUP INT; while :; do sleep 1; done",
    "su nobody -c 'setsid sleep 600 & sleep 600'",
]


def test_the_next_command_works_and_the_files_are_recorded(env):
    for number, ruin in enumerate(RUINS):
        ran = env.run(f"echo {number} > before; {ruin}", timeout=1, persistent=True)
        assert [each.path for each in ran.step.files] == ["before"], ruin
        after = env.run("cat before; test -c /dev/null", timeout=60, persistent=True)
        assert (after.stdout, after.exit_code) == (f"{number}\n", 0), ruin
    assert env.fork().read("before") == f"{number}\n"


def test_killing_every_process_is_told_and_loses_no_write(env):
    env.start("echo served > log.txt; sleep 600", name="server")
    env.run("until [ -s log.txt ]; do sleep 0.05; done")
    results = [env.run("kill -9 -1; sleep 0.2"), env.run("cat log.txt")]
    assert results[1].stdout == "served\n"
    assert any("server" in note for each in results for note in each.step.notes)


def test_input_that_is_never_read_holds_nothing_up(env):
    large = bytes(8 << 20)
    assert env.run("echo done", input=large).stdout == "done\n"
    assert env.run("sleep 600", input=large, timeout=0.5).timed_out
    assert env.run("sleep 600 <&0 & echo left", input=large).stdout == "left\n"
    assert env.run("cat", input="next").stdout == "next"


def test_the_time_limit_holds_after_a_change_of_user(project):
    env = project.create(config=Config(limits=Limits(command_seconds=1)))
    assert env.run("su nobody -c 'trap \"\" TERM; setsid sleep 600 & sleep 600'").timed_out
    assert env.run("pgrep -u nobody").stdout == ""
