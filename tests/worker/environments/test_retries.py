"""A call that is sent again never starts its command again."""

import pytest

from hutch.core.config import Config, Mount
from hutch.core.streams import Stream
from hutch.errors import Disconnected
from hutch.sdk.commands import make_command
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.messages.commands import Run, Start
from hutch.wire.messages.environments import Fork
from tests.support import eventually
from tests.support.crashes import kill
from tests.support.processes import is_alive


def test_a_finished_command_is_answered_with_its_output(own_home, project, env):
    command = make_command("echo ran | tee -a runs; echo warned >&2")
    request = connection_of(env).request(Run, command=command, quiet_start=True)
    step = connection_of(env).call(request)
    context_of(project).workers.stop()

    with connection_of(env).worker.open(request) as call:
        assert list(call) == [(Stream.DATA, b"ran\n"), (Stream.STDERR, b"warned\n")]
        assert call.result() == step
    assert env.read("runs") == "ran\n"


def test_a_long_shared_command_says_that_it_has_started(env):
    command = make_command("sleep 600")
    request = connection_of(env).request(Run, command=command, shared=True, quiet_start=True)
    with connection_of(env).worker.open(request) as call:
        assert call.receive()[0] is Stream.ITEM
        call.cancel()
        assert call.result().ended_by == "cancel"


def test_one_that_died_with_the_worker_is_refused(own_home, project, env):
    request = connection_of(env).request(Run, command=make_command("sleep 600"), quiet_start=True)
    with connection_of(env).worker.open(request) as call:
        assert call.receive()[0] is Stream.ITEM
        kill(context_of(project).workers.status().pid)
        assert call.wait_closed(30)

    with pytest.raises(Disconnected, match="had begun"):
        connection_of(env).call(request)
    assert env.run("true").step.step == 1


def test_a_background_command_that_died_with_the_worker_is_not_started_again(
    own_home, project, tmp_path
):
    (shared := tmp_path / "shared").mkdir()
    mount = Mount(source=str(shared), to="/shared", writable=True)
    env, state = project.create(config=Config(mounts=(mount,))), own_home / "worker"
    paths = [*state.glob("environments/*/*/steps.jsonl"), *state.glob("history/*/*/refs/*/*")]
    before = {path: path.read_bytes() for path in paths if path.is_file()}
    request = connection_of(env).request(
        Start, command=make_command("echo ran >> /shared/runs; sleep 600")
    )
    connection_of(env).call(request)
    eventually(lambda: (shared / "runs").exists() and (shared / "runs").read_text())
    kill(worker := context_of(project).workers.status().pid)
    eventually(lambda: not is_alive(worker))
    for path, contents in before.items():  # As if the kill had come just before the step's commit.
        path.write_bytes(contents)

    with pytest.raises(Disconnected, match="had begun"):
        connection_of(env).call(request)
    assert (shared / "runs").read_text() == "ran\n"


def test_a_recorded_start_is_answered_again(own_home, project, env):
    request = connection_of(env).request(Start, command=make_command("echo ran >> runs"))
    step = connection_of(env).call(request)
    eventually(lambda: env.inspect().step > step.step)
    context_of(project).workers.stop()
    assert connection_of(env).call(request) == step
    assert env.read("runs") == "ran\n"


def test_a_fork_is_answered_with_itself_and_not_with_its_own_forks(own_home, project, env):
    request = connection_of(env).request(Fork, name="middle")
    connection_of(env).call(request)
    project.get("middle").fork(name="a-later-one")
    context_of(project).workers.stop()
    assert connection_of(env).call(request).id == "middle"
