"""The limits that docs/storage.md states, where no test of the feature itself reaches them."""

import socket
import threading
from contextlib import ExitStack, closing

import pytest
from msgspec.structs import replace

from hutch.core.config import Config, Network, Secret, Service
from hutch.core.notices import notice_texts
from hutch.core.records import MOST_LISTED, NetworkAttempt
from hutch.errors import ConfigError, Error, InvalidInput, Refused
from hutch.functions.modules.sources import project_module
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.sdk import files
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.connection import Connection
from hutch.wire.messages.environments import Fork, Inspect
from hutch.wire.messages.files import Search, WriteFile
from hutch.wire.messages.worker import GetStatus
from hutch.worker import admission
from hutch.worker.environments.grep import grep
from hutch.worker.policy.activity import Recorder
from hutch.worker.sandbox.oci.supervisor import Supervisor
from hutch.worker.system.cgroups import OWN_PROCESSES
from hutch.worker.system.machine import Size
from tests.support import eventually
from tests.support.releases import earlier_release

INSPECT = Inspect(project="p", env="e")


def refusal(call):
    try:
        call()
    except Refused as error:
        return error.message
    return None


def test_a_step_past_the_queue_is_refused_and_others_go_on(project, env):
    other = project.create()
    with ExitStack() as held:
        # Each waits for contents that never come.
        requests = (
            connection_of(env).request(WriteFile, path="a") for _ in range(admission.MAX_QUEUED + 1)
        )
        calls = [held.enter_context(connection_of(env).worker.open(each)) for each in requests]
        (surplus,) = eventually(lambda: [call for call in calls if call.closed])
        assert refusal(surplus.result) == f"{env.id} has 1,024 steps waiting"
        assert other.run("true").exit_code == 0 and env.read("README.md") and env.stop() == []
    eventually(lambda: not refusal(lambda: env.write("a", "1")))


def test_calls_and_environments_past_their_bounds_are_refused():
    limits = admission.Admission(lambda: 10_000)
    with ExitStack() as held:

        def enter(request):
            return refusal(lambda: held.enter_context(limits.admit(request)))

        assert enter(Fork(project="p", env="e")) == "the worker holds 10,000 environments"
        assert not any(enter(INSPECT) for _ in range(8192))
        assert enter(INSPECT) == "the worker has 8,192 calls under way"
        assert enter(GetStatus()) is None
    with limits.admit(INSPECT):
        pass


def test_a_connection_past_the_bound_is_told(monkeypatch):
    monkeypatch.setattr(admission, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(admission, "_REFUSED_CONNECTION_SECONDS", 60)
    limits = admission.Admission(int)

    def connect():
        ours, theirs = socket.socketpair()
        threading.Thread(target=limits.serve, args=(theirs, lambda *_: []), daemon=True).start()
        return closing(Connection(ours))

    def ask():
        with connect() as connection:
            return refusal(lambda: connection.call(search))

    search = Search(project="p", env="e", pattern="")
    with connect() as first:
        assert first.call(search) == []
        assert ask() == "the worker has 1 connections open"
    eventually(lambda: ask() is None)


def test_sizes_past_their_limits(repo, env):
    repo.write(".hutch/config.toml", "#" * (256 << 10) + "\n")
    with pytest.raises(ConfigError, match=r"256\.0 KB"):
        env.project.config()
    env.run("truncate -s 65M /edit; truncate -s 257M /read")
    with pytest.raises(InvalidInput, match=r"64\.0 MB"):
        env.edit("/edit", "a", "b")
    with pytest.raises(InvalidInput, match=r"256\.0 MB"):
        env.read("/read")
    with pytest.raises(InvalidInput, match="64 MB"):
        env.edit("README.md", "Sample", "x" * (64 << 20))
    result = env.run("echo '*.bin filter=lfs' > .gitattributes; truncate -s 5121M a.bin")
    assert result.step.notes == ["Left out of git: a.bin (larger than 5.0 GB)"]
    assert 0 < len(env.run("yes | head -c 17M").stdout) - (16 << 20) < 100
    most = Size(memory=0, swap=0, processes=1 << 22).for_environment.processes
    assert int(env.run("ulimit -Hu").stdout) - OWN_PROCESSES <= most == 8192


def test_ports_and_services_past_their_limits(project):
    service = Service(image="host", command="sleep 600")
    env = project.create(config=Config(services={f"s{number}": service for number in range(64)}))
    with pytest.raises(InvalidInput, match="at most 100 ports"):
        env.start("sleep 600", ports=list(range(3000, 3101)))
    with pytest.raises(InvalidInput, match="at most 64 services"):
        env.add_service("surplus", "host", command="sleep 600")
    env.delete(force=True)


def test_a_config_with_too_many_services_or_ports_is_refused(repo, project):
    services = "".join(f'[services.s{number}]\nimage = "host"\n' for number in range(65))
    one_more = '[services.db]\nimage = "host"\nports = [3000, 5432]'
    for config, message in (
        (services, "has 65 services, .* at most 64"),
        (f"ports = {[*range(3000, 3101)]}", "has 101 ports, .* at most 100"),
        (f"ports = {[*range(3000, 3100)]}\n{one_more}", "has 101 ports"),
    ):
        repo.configure(config)
        with pytest.raises(ConfigError, match=message):
            project.create()
    assert project.list() == []


def test_an_earlier_environment_past_those_limits_keeps_working(own_home, repo, project, tmp_path):
    service = '[services.s{}]\nimage = "host"\ncommand = "sleep 600"\n'
    ports = [*range(3000, 3101)]
    repo.configure(f"ports = {ports}\n" + "".join(map(service.format, range(17))))
    if (release := earlier_release(tmp_path)).source == tmp_path:
        project.create(name="old", base=context_of(project).repository.base())
    else:
        release.cli("create", "--name", "old", cwd=repo.path)
        release.cli("worker", "stop", cwd=repo.path)

    env = project.get("old")
    env.write("note", "kept")
    assert env.run("cat note").stdout == "kept"
    assert len(env.processes()) == 17 and sorted(env.ports()) == ports
    assert env.replay(last=1).first_difference is None
    env.delete(force=True)


def test_results_are_whole_or_say_that_they_are_not(env, monkeypatch):
    env.run("seq 10001 > many; printf 'a%0600d' 0 > long; touch {1..3}.few")
    assert len(env.search("^[0-9]{3}$", "many")) == 900
    assert len(env.search(".", "many", limit=5)) == 5
    with pytest.raises(InvalidInput, match="more than 10,000 lines"):
        env.search(".", "many")
    assert env.search("a", "long")[0].text == f"a{'0' * 498}…"
    monkeypatch.setattr(files, "MOST_FILES", 2)
    with pytest.raises(InvalidInput, match="more than 2 files"):
        env.list_files(glob="*.few")
    assert len(env.list_files(glob="*.few", limit=3)) == 3


def test_smaller_limits_are_named(repo, project, env, monkeypatch):
    rules = "(echo early; yes '# a comment' | head -c 1M; echo; echo late) > .gitignore"
    step = env.run(f"{rules}; touch early late").step
    assert step.notes == ["Only the first 1.0 MB of .gitignore was applied."]
    assert [each.path for each in step.files] == [".gitignore", "late"]
    with pytest.raises(InvalidInput, match="0 to 100"):
        env.search("a", context=101)
    with pytest.raises(InvalidInput, match="128"):
        env.run(["echo", "a" * (129 << 10)])
    with pytest.raises(Refused, match="12 deep"):
        Scope(depth=12).deeper()
    repo.write(".hutch/module.py", "#" * (9 << 20))
    assert "8.0 MB" in next(project_module(project)).problem[0]
    monkeypatch.setenv("LARGE", "a" * (101 << 10))
    with pytest.raises(Error, match="100"):
        project.create(config=Config(secrets={"LARGE": Secret(source="env://LARGE")}))


def test_a_module_runs_within_its_stated_limits(repo, project):
    repo.write(
        ".hutch/module.py",
        "import hutch, resource as r\n"
        "@hutch.function\n"
        "def most() -> list[int]:\n"
        "    return [r.getrlimit(n)[1] for n in (r.RLIMIT_NPROC, r.RLIMIT_DATA, r.RLIMIT_FSIZE)]",
    )
    with Registry(project.create()) as registry:
        assert registry.call("most") == [512, 2 << 30, 1 << 30]


def test_no_message_to_an_agent_is_dropped(env):
    said = env.say("Keep the old API")
    wrote = env.write("a", "1")
    steps = [said, *(replace(wrote, step=number) for number in range(2, 62))]
    counted, message, *rest = notice_texts(steps)
    assert "10 earlier steps, from step 2 on" in counted
    assert message.endswith("says: Keep the old API") and len(rest) == 50


CONNECT = """if True:
    import select, socket, sys
    held = select.poll()
    streams = [socket.socket() for _ in range(513)]
    address = socket.gethostbyname("api.test"), int(sys.argv[1])
    for stream in streams:
        stream.connect_ex(address)
        held.register(stream, select.POLLIN)
    held.poll(30_000)"""


def test_connections_out_past_their_limit(project):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        port = silent.getsockname()[1]
        network = Network(
            mode="allow", allow=(f"api.test:{port}",), hosts={"api.test": "127.0.0.1"}
        )
        env = project.create(config=Config(network=network))
        notes = env.run(["python3", "-c", CONNECT, str(port)]).step.notes
    assert notes == ["Some connections were refused: an environment can have 512 open at once."]


def test_hosts_and_processes_past_the_limit_of_a_record_are_counted():
    recorder, supervisor = Recorder(str), Supervisor(bool, 0, {})
    for number in range(MOST_LISTED + 5):
        recorder.attempt(NetworkAttempt(host=f"{number}.test", port=443, allowed=False))
        supervisor._record(number, ["true"])
    processes, omitted = supervisor.drain()
    assert (len(processes), omitted) == (MOST_LISTED, 5)
    activity = recorder.drain()
    assert (len(activity.network), activity.omitted) == (MOST_LISTED, {"network": 5})


def test_a_search_that_takes_too_long_is_ended(tmp_path):
    request = Search(project="p", env="e", pattern="(a+)+$")
    (tmp_path / "slow").write_text(f"{'a' * 18}b\n" * 200_000)
    with pytest.raises(Error, match="took more than"):
        grep(request, str(tmp_path), ["."], deadline=0)
