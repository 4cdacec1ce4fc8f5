"""A call that is sent again never starts its command again."""

import pytest

from hutch.errors import Disconnected
from hutch.sdk.commands import make_command
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.wire.messages.base import Stream
from hutch.wire.messages.commands import Run
from tests.support.crashes import kill


def test_a_finished_command_is_answered_with_its_output(own_home, project, env):
    command = make_command("echo ran | tee -a runs; echo warned >&2")
    request = connection_of(env).request(Run, command=command, quiet_start=True)
    step = connection_of(env).call(request)
    context_of(project).workers.stop()

    with connection_of(env).worker.open(request) as call:
        assert list(call) == [(Stream.DATA, b"ran\n"), (Stream.STDERR, b"warned\n")]
        assert call.result() == step
    assert env.read("runs") == "ran\n"


def test_one_that_died_with_the_worker_is_refused(own_home, project, env):
    request = connection_of(env).request(Run, command=make_command("sleep 600"), quiet_start=True)
    with connection_of(env).worker.open(request) as call:
        assert call.receive()[0] is Stream.ITEM
        kill(context_of(project).workers.status().pid)
        assert call.wait_closed(30)

    with pytest.raises(Disconnected, match="had begun"):
        connection_of(env).call(request)
    assert env.run("true").step.step == 1
