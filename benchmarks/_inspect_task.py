"""Given a sandbox and a number of samples, this runs the evaluation and prints its seconds."""

import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

from tests.support.inspect_model import scripted

COMMANDS = ["ls", "echo one >notes", "echo two >>notes", "grep two notes", "wc -l <notes"]


def evaluate(sandbox, samples):
    task = Task(
        dataset=[Sample("Go") for _ in range(samples)],
        solver=[use_tools(bash(timeout=120)), generate()],
        sandbox=sandbox if sandbox == "local" else (sandbox, "compose.yaml"),
    )
    model = scripted([("bash", {"command": command}) for command in COMMANDS])

    start = time.perf_counter()
    [log] = eval(task, model=model, display="none")
    seconds = time.perf_counter() - start

    assert log.status == "success", log.error
    assert [sample.messages[-2].text for sample in log.samples] == ["2\n"] * samples
    return seconds


evaluate(sys.argv[1], 1)
print(evaluate(sys.argv[1], int(sys.argv[2])))
