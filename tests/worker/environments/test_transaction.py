"""The rules that every kind of step gets from the transaction."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import hutch.worker
from hutch.core.editing import Edit
from hutch.core.records import Caller, ModelTurn
from hutch.errors import InvalidInput, Paused
from hutch.sdk.commands import make_command
from hutch.sdk.environment import connection_of
from hutch.wire.messages.commands import RecordModelTurn, Run, Start
from hutch.wire.messages.environments import Fork, Rewind, SetPaused
from hutch.wire.messages.files import DeleteFile, EditFile

AGENT = Caller("agent", "a test")


def test_no_other_module_takes_the_locks_or_records_a_step():
    sources = {path: path.read_text() for path in Path(hutch.worker.__file__).parent.rglob("*.py")}
    rule = re.compile(r"\.locks\.|\.writer\.write\(|\.open_sandbox\(|\benv\.state = ")
    assert [path.name for path, text in sources.items() if rule.search(text)] == ["transaction.py"]


def test_a_pause_refuses_every_step_of_an_agent_but_notes(env):
    connection_of(env).call(connection_of(env).request(SetPaused, paused=True))
    for kind, fields in [
        (Run, {"command": make_command("touch ran")}),
        (Run, {"command": make_command("touch ran"), "shared": True}),
        (Start, {"command": make_command("touch ran")}),
        (EditFile, {"path": "README.md", "edits": [Edit("Sample", "")]}),
        (DeleteFile, {"path": "README.md"}),
        (Rewind, {"step": 0}),
        (Fork, {}),
    ]:
        with pytest.raises(Paused):
            connection_of(env).call(
                replace(connection_of(env).request(kind, **fields), caller=AGENT)
            )
    assert (
        connection_of(env)
        .call(replace(connection_of(env).request(RecordModelTurn, model=ModelTurn()), caller=AGENT))
        .step
        == 1
    )


def test_a_step_that_fails_midway_is_rolled_back(env, tmp_path):
    env.run("mkdir -p into/source/m")
    (source := tmp_path / "source").mkdir()
    for name in "abcdefgmtuvwxyz":
        (source / name).write_text(name)
    with pytest.raises(InvalidInput, match="is a folder"):
        env.copy_in(source, "into")
    result = env.run("ls into/source")
    assert (result.stdout, result.step.step) == ("m\n", 2)
