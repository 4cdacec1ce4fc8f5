"""A call that waits says what for, ends when it is cancelled, and then never runs."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from hutch.errors import Cancelled
from hutch.functions.invocation import Invocation
from hutch.sdk.activity import observed_by
from hutch.sdk.project import context_of
from tests.support import eventually
from tests.support.commands import HUTCH


def start(repo, *arguments):
    return subprocess.Popen(
        [HUTCH, *arguments],
        cwd=repo.path,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_steps_behind_a_long_command(repo, project, env):
    repo.write("newer", "n\n")
    repo.commit()
    waiting = f"waiting for `sleep 600` to end in {env.id}"
    lines, calls = SimpleQueue(), []
    project.progress = lines.put
    with ThreadPoolExecutor(4) as pool:
        pool.submit(env.run, "sleep 600", on_start=calls.append)
        try:
            eventually(lambda: env.inspect().running)
            commands = {
                ("exec", env.id, "--", "touch", "ran"): (signal.SIGTERM, 143),
                ("sync", env.id): (signal.SIGINT, 1),
                ("cp", "newer", f"{env.id}:"): (signal.SIGTERM, -signal.SIGTERM),
            }
            processes = [start(repo, *arguments) for arguments in commands]
            for process, (number, status) in zip(processes, commands.values(), strict=True):
                with process:
                    line = process.stderr.readline()
                    process.send_signal(number)
                    assert (line.strip(), process.wait()) == (waiting, status)

            tool = Invocation(on_progress=lambda line: tool.cancel())
            with observed_by(tool), pytest.raises(Cancelled, match="nothing was done"):
                env.rewind(0)
            assert lines.get_nowait() == waiting

            for name in "ab":
                pool.submit(env.write, name, "")
                assert lines.get(timeout=60) == waiting
        finally:
            calls[0].cancel()
    assert [step.command for step in env.log()[1:]] == ["sleep 600", "write a", "write b"]


def test_a_wait_for_the_checkout_is_named(project):
    repository, told = context_of(project).repository, threading.Event()
    project.progress = lambda line: "changing your checkout" in line and told.set()

    def take():
        with repository.locked("checkout"):
            pass

    with ThreadPoolExecutor(1) as pool, repository.locked("checkout"):
        pool.submit(take)
        assert told.wait(60)
