"""What recording processes costs a C build, and how soon a long log starts printing."""

import os
import shutil
import subprocess
from unittest.mock import patch

import hutch
from benchmarks.harness import measure, ratio, scratch, size
from hutch.core.records import ModelTurn
from hutch.sdk.activity import record_model_turn
from tests.support.commands import HUTCH
from tests.support.repos import Repo, small_repo
from tests.support.tools import source_distribution

BUILD = "rm -rf obj && make -s libzopfli"


def main():
    recording_processes()
    starting_the_log()


def recording_processes():
    with scratch() as recorded, scratch() as unrecorded:
        builds = {
            "zopfli's build, processes recorded": _builder(recorded, records=True),
            "zopfli's build, not recorded": _builder(unrecorded, records=False),
        }
        ratio(*measure(builds, rounds=5, warmup=1), at_most=1.1)


def _builder(folder, *, records):
    repo = Repo(folder / "zopfli")
    shutil.copytree(source_distribution("zopfli") / "zopfli", repo.path, dirs_exist_ok=True)
    repo.write(".gitignore", "obj/\n*.so.*\n")
    repo.commit()
    variables = {"HUTCH_HOME": str(folder / "home"), "HUTCH_RECORD_PROCESSES": str(int(records))}
    with patch.dict(os.environ, variables):
        env = hutch.open(repo.path).create()

    def build():
        result = env.run(BUILD)
        assert result.exit_code == 0, result.stderr
        assert bool(result.step.processes) == records

    return build


def starting_the_log():
    with scratch() as folder, hutch.open(small_repo(folder / "repo").path) as project:
        cases = {}
        for steps in (size(10_000, 200), 10):
            env = project.create(name=f"steps-{steps}")
            # Model turns are the quickest steps to make, and are stored like any other.
            for number in range(steps - 1):
                record_model_turn(env, ModelTurn(prompt=f"Prompt {number}", reply="A reply.\n" * 5))
            cases[f"first line of a log of {steps:,} steps"] = _reader(project, env.id)
        ratio(*measure(cases, rounds=10), at_most=2)


def _reader(project, name):
    def first_line():
        argv = [HUTCH, "log", name]
        with subprocess.Popen(argv, cwd=project.root, stdout=subprocess.PIPE) as log:
            assert log.stdout.readline()
            log.kill()

    return first_line
