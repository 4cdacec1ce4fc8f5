"""Each bundle in pushes/ holds a remote that a release pushed an environment to.

They are never made again. A new format adds a bundle with the same steps.
"""

import json
from pathlib import Path

import pytest

import hutch
from hutch.core.record_format import STEP_FILE, folder_of
from hutch.core.records import LeftOut, LeftOutReason
from hutch.sharing.manifest import FORMAT, shared_refs
from tests.support.commands import run_hutch
from tests.support.repos import Repo

PUSHES = Path(__file__).with_name("pushes")
STEPS = 18


@pytest.fixture(params=range(1, FORMAT + 1))
def clone(request, home, tmp_path):
    """A clone of the remote, with the environment `released` pulled into it."""
    clone = Repo(tmp_path / "clone")
    clone.git("remote", "add", "origin", PUSHES / f"{request.param}.bundle")
    clone.git("pull", "--quiet", "origin", "main")
    run_hutch("pull", "released", cwd=clone.path)
    return clone


def test_every_stored_field_is_read_and_printed(clone):
    clone.git("fetch", "--quiet", "origin", f"{shared_refs('released')[1]}:refs/stored")

    printed = run_hutch("log", "released", "--json", cwd=clone.path).json()

    assert len(printed) == STEPS + 1
    for number in range(STEPS):
        stored = json.loads(clone.git("show", f"refs/stored:{folder_of(number)}/{STEP_FILE}"))
        del stored["format"]
        assert {name: printed[number][name] for name in stored} == stored


def test_what_format_1_said_in_prose_becomes_fields(clone):
    with hutch.open(clone.path) as project:
        env = project.get("released")
        counted, reserved = env.step(3), env.step(6)
        assert env.output(3).stdout.count("\n") == 5000

    assert f"[... {counted.output_dropped:,} bytes dropped ...]" in counted.output
    assert reserved.left_out == [
        LeftOut(path, LeftOutReason.RESERVED_NAME) for path in ("git~1/a", "git~1/b")
    ]
    # The record did not count the lines, so the log gives no number.
    assert "| [more lines]\n     | 4995\n" in run_hutch("log", "released", cwd=clone.path).stdout


def test_it_is_built_again_from_its_records(clone):
    run_hutch("trust", "--yes", cwd=clone.path)

    script = "echo $GREETING; cat notes.txt later.txt; ls README.md"
    done = run_hutch("exec", "released", "-c", script, cwd=clone.path)
    assert done.stdout == "hello\ntwo\nlater\nREADME.md\n"
