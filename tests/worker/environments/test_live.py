import textwrap

import pytest

from hutch.core.records import Caller
from hutch.errors import AlreadyExists, NotFound, Paused, SetupFailed
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.messages.environments import Say, SetPaused, TakeNotices
from hutch.wire.messages.files import WriteFile
from tests.support import eventually
from tests.support.processes import running_below

FETCH = "python3 -c \"import urllib.request as u; print(u.urlopen('http://localhost:3000/{}').read().decode())\""


@pytest.fixture
def env(env):
    yield env
    env.stop()


def test_a_server_sees_later_edits_and_is_reached_on_localhost(env):
    env.start("python3 -m http.server 3000", name="web", ports=[3000])
    env.write("page", "first")
    eventually(lambda: env.run(FETCH.format("page")).stdout == "first\n")
    env.run("echo -n second > page")
    assert env.run(FETCH.format("page")).stdout == "second\n"
    assert "GET /page" in env.logs("web")
    with pytest.raises(AlreadyExists):
        env.start("true", name="web")
    with pytest.raises(AlreadyExists, match="port 3000 is in use by web"):
        env.start("true", ports=[3000])


def test_a_file_watcher_fires(env):
    watcher = textwrap.dedent("""
        import ctypes, os
        libc = ctypes.CDLL(None)
        events = libc.inotify_init()
        libc.inotify_add_watch(events, b"src", 8)
        print("watching", flush=True)
        print(os.read(events, 999)[16:].rstrip(b"\\0").decode())
    """)
    name = env.start(["python3", "-c", watcher]).name
    eventually(lambda: env.logs(name))
    env.write("src/app.py", "changed")
    assert b"".join(env.stream_logs(name)) == b"watching\napp.py\n"


def test_a_crash_leaves_status_logs_and_writes(own_home, project, env):
    env.start("echo up; echo data > made; exit 7", name="server")
    eventually(lambda: env.inspect().step == 2)
    context_of(project).workers.stop()
    assert [(p.name, p.status, p.exit_code) for p in env.processes()] == [("server", "exited", 7)]
    assert (env.logs("server"), env.read("made")) == ("up\n", "data\n")
    with pytest.raises(NotFound, match="The processes: server"):
        env.logs("other")


def test_background_writes_are_a_step_of_their_own(env):
    env.start(
        "until test -e go; do sleep 0.02; done; echo x > theirs; echo done; sleep 600", name="job"
    )
    env.write("go", "")
    eventually(lambda: env.logs("job"))
    assert [change.path for change in env.run("touch ours").step.files] == ["ours"]
    assert env.fork().read("theirs") == "x\n"


def test_a_write_that_is_cut_off_leaves_the_file_as_it_was(repo, env):
    env.start("sleep 600")
    with connection_of(env).worker.open(
        connection_of(env).request(WriteFile, path="README.md")
    ) as call:
        call.send(bytes(5 << 20))
    assert env.run("cat README.md").stdout == repo.read("README.md")


def test_a_log_is_bounded(env):
    env.start("yes | head -c 20M; echo last", name="loud")
    eventually(lambda: env.processes()[0].status == "exited")
    log = env.logs("loud")
    assert len(log) < 3 << 20 and log.endswith("last\n") and "bytes dropped" in log


def test_commands_beside_a_server_see_it_and_leave_no_strays(project, env):
    env.start("sleep 6003", name="server")
    assert env.run("(setsid sleep 6004 &); sleep 6004 | cat", timeout=1).timed_out
    running = running_below(context_of(project).workers.status().pid)
    assert "sleep 6003" in running and "sleep 6004" not in running
    env.run("pkill -xf 'sleep 6003'")
    eventually(lambda: env.processes()[0].status == "exited")


def test_stop_lets_a_process_finish_its_writes(env):
    env.start("trap 'echo bye > last; exit' TERM; echo up; sleep 600 & wait", name="polite")
    eventually(lambda: env.logs("polite"))
    assert [process.status for process in env.stop("polite")] == ["stopped"]
    assert env.fork().read("last") == "bye\n"


def test_a_command_that_outlasts_patience_goes_on(env):
    result = env.run("echo early; until test -e go; do sleep 0.02; done; echo late", patience=0.3)
    env.write("go", "")
    assert b"".join(env.stream_logs(result.process)) == b"early\nlate\n"
    assert env.processes()[0].exit_code == 0


def test_fork_and_rewind_restore_the_whole_file_system(env):
    first = env.run("mkdir .venv; echo 1 | tee tracked .venv/ignored /opt2").step
    second = env.run("echo 2 | tee tracked .venv/ignored /opt2").step
    look = "cat tracked .venv/ignored /opt2"
    early = env.fork(first.step)
    assert early.run(look).stdout == "1\n" * 3
    rewound = env.rewind(first.step)
    assert [change.path for change in rewound.files] == ["tracked"]
    assert env.run(look).stdout == "1\n" * 3
    env.rewind(second.step)
    assert env.run(look).stdout == "2\n" * 3
    late = env.fork()
    early.delete(force=True)
    assert late.run(look).stdout == "2\n" * 3
    with pytest.raises(NotFound, match="has no step 99"):
        env.rewind(99)


def test_a_fork_outlives_its_parent(project):
    parent = project.create()
    parent.write("/kept", "yes")
    child = parent.fork()
    parent.delete(force=True)
    assert child.read("/kept") == child.fork(1).read("/kept") == "yes"


def test_a_rewind_under_running_processes_loses_nothing(env):
    env.start("echo work > late; echo up; sleep 600", name="job")
    eventually(lambda: env.logs("job"))
    rewound = env.rewind(0)
    assert rewound.notes == ["Stopped 1 background command: job."]
    assert env.run("test -e late").exit_code == 1
    env.rewind(rewound.step - 1)
    assert env.read("late") == "work\n"


def test_an_agent_is_held_by_a_pause_and_hears_what_a_person_did(env):
    agent = env.acting_as(Caller("agent"))
    connection_of(env).call(connection_of(env).request(SetPaused, paused=True))
    with pytest.raises(Paused, match="hutch resume"):
        agent.run("true")
    env.write("fixed.py", "")
    connection_of(env).call(connection_of(env).request(Say, text="try again"))
    connection_of(env).call(connection_of(env).request(SetPaused, paused=False))
    agent.write("own", "")
    changed, said = connection_of(env).call(connection_of(env).request(TakeNotices))
    assert "fixed.py (added)" in changed and said.endswith("says: try again")
    assert connection_of(env).call(connection_of(env).request(TakeNotices)) == []


def test_services_with_one_port_are_reached_by_name_and_keep_their_data(env, busybox_tar):
    for name in ("one", "two"):
        serve = f"mkdir -p /www; echo {name} >> /www/index.html; httpd -f -p 80 -h /www"
        env.add_service(name, f"rootfs:{busybox_tar}", command=serve, ports=[80])
    assert env.run("curl -s one two").stdout == "one\ntwo\n"
    env.stop("one")
    assert env.run("curl -s one two").stdout == "one\none\ntwo\n"


def test_a_service_that_fails_shows_its_log_and_is_not_added(env, busybox_tar):
    with pytest.raises(SetupFailed, match=r"(?s)exited with status 3.*no licence"):
        env.add_service("db", f"rootfs:{busybox_tar}", command="echo no licence; exit 3", ports=[1])
    assert env.inspect().config.services == {}


@pytest.mark.slow
def test_a_fork_has_its_own_database(repo, project, postgres_tar):
    image = f"rootfs:{postgres_tar}"
    repo.configure(
        f"""
        image = "{image}"
        services.db = {{ image = "{image}", command = "start-postgres", ports = [5432] }}
        """
    )

    def sql(env, statement):
        return env.run(["psql", "-h", "db", "-U", "postgres", "-qAtc", statement])

    env = project.create()
    filled = sql(env, "create table t as select 42").step
    fork = env.fork()
    sql(fork, "drop table t")
    assert sql(env, "table t").stdout == "42\n"
    assert sql(fork, "table t").exit_code == 1
    fork.rewind(filled.step)
    assert sql(fork, "table t").stdout == "42\n"
    for each in (env, fork):
        each.delete(force=True)
