"""The start of `hutch exec`, `hutch list` and `hutch stdio`, as whole processes. Needs root."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import hutch
from benchmarks import _peers as peers
from benchmarks.harness import (
    measure,
    measure_with_pauses,
    pause,
    ratio,
    repository,
    scratch,
    size,
)
from benchmarks.steps import SCRIPT
from tests.support.commands import HUTCH

_CLIENT = {"name": "benchmark", "version": "1"}
_INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _CLIENT}


def main():
    with scratch() as folder:
        repo = repository(folder / "repo", size(1000, 20))
        with hutch.open(repo.path) as project:
            commands(project)
            stdio(project)


def program(*argv, cwd, **variables):
    """With no controlling terminal, as an agent's shell tool or a CI job runs it."""
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
    return lambda: subprocess.run(argv, cwd=cwd, env=os.environ | variables, check=True, **options)


def import_click(project):
    return program(sys.executable, "-c", "import click", cwd=project.root)


def commands(project):
    def both_ways(*args):
        name = f"hutch {args[0]}"
        return {
            name: program(HUTCH, *args, cwd=project.root),
            f"{name}, run directly": program(HUTCH, *args, cwd=project.root, HUTCH_FORK_SERVER="0"),
        }

    execs = both_ways("exec", project.create().id, "-c", SCRIPT)
    with peers.docker(SCRIPT) as docker:
        for title, timer in (("After a pause", measure_with_pauses), ("With no pause", measure)):
            print(f"{title}:")
            served, direct, docker_exec = timer(execs | {"docker exec": docker.exec}, rounds=40)
            ratio(served, docker_exec, at_most=0.5)
            ratio(direct, docker_exec)

    for _ in range(4):
        project.create().run(SCRIPT)
    *lists, click = measure_with_pauses(both_ways("list") | {"import click": import_click(project)})
    for timing in lists:
        ratio(timing, click)


def stdio(project):
    def up_to(last):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        server = servers.enter_context(
            subprocess.Popen([HUTCH, "stdio"], cwd=project.root, **pipes)
        )
        with open(server.stdout.fileno(), "rb", closefd=False) as replies:
            for message in messages[:last]:
                server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
                assert "id" not in message or json.loads(replies.readline())["result"]

    def settle():
        servers.close()  # A server goes on loading after its tool list.
        pause()

    messages = [
        {"id": 1, "method": "initialize", "params": _INITIALIZE},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {"id": 3, "method": "tools/call", "params": {"name": "environment_list"}},
    ]
    cases = {
        "hutch stdio up to its tool list": lambda: up_to(3),
        "hutch stdio up to a first call": lambda: up_to(4),
        "import click": import_click(project),
    }
    with ExitStack() as servers:
        listed, called, click = measure(cases, rounds=12, before=dict.fromkeys(cases, settle))
    ratio(listed, click, at_most=6)
    ratio(called, click)
