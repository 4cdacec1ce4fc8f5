"""A task whose model uses a shell that Inspect keeps in a daemon. It then waits to be killed."""

import sys

import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session

from tests.support.inspect_model import scripted

TYPED = ["kept=$(cat given); cd /tmp", "echo $kept in $PWD >answer; sleep 4242 &"]
CALLS = [
    *(("bash_session", {"action": "type_submit", "input": line}) for line in TYPED),
    ("bash", {"command": "until [ -s /tmp/answer ]; do sleep 0.1; done; cat /tmp/answer"}),
]


@solver
def report_and_wait():
    async def solve(state, generate):
        results = [each for each in state.messages if each.role == "tool"]
        print([each.error for each in results], repr(results[-1].text), flush=True)
        await anyio.sleep_forever()

    return solve


task = Task(
    dataset=[Sample("Go", files={"given": "forty-two"})],
    solver=[use_tools(bash(timeout=60), bash_session()), generate(), report_and_wait()],
    sandbox="hutch",
)
[log] = eval(task, model=scripted(CALLS), display="none")
sys.exit(str(log.error))
