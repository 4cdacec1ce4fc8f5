"""Calling `hutch` as a person does."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import fork_server

HUTCH = str(Path(sys.executable).with_name("hutch"))


class Outcome(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)


def run_hutch(*args, **options):
    """Spares Python's start and the imports. `run_command([HUTCH, ...])` does not."""
    return run_command([HUTCH, *args], start=fork_server.run, **options)


def _spawn(argv, *, input, **options):
    stdin = subprocess.DEVNULL if input is None else None
    return subprocess.run(argv, input=input, stdin=stdin, capture_output=True, **options)


def run_command(
    argv, *, input=None, cwd=None, check=True, env=None, text=True, timeout=300, start=_spawn
):
    """`env` adds variables. With `text=False`, input and output are bytes."""
    done = start(
        [str(word) for word in argv],
        input=input.encode() if isinstance(input, str) else input,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    assert not (check and done.returncode), f"{argv}: status {done.returncode}\n{stdout}{stderr}"
    assert 'hutch/cli/main.py", line' not in stderr, f"{argv} ended in a traceback\n{stderr}"
    return Outcome(
        argv, done.returncode, *((stdout, stderr) if text else (done.stdout, done.stderr))
    )
