"""Killing Hutch's processes in mid-step, and checking that nothing was lost."""

import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.client.link.control import Link
from hutch.errors import Error
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.worker.environments.journal import Journal
from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.processes import descendants, is_alive


class Ledger:
    """Makes steps that each add their number to two files, and knows which were acknowledged."""

    def __init__(self, project, env):
        self.project, self.env = project, env
        self.acknowledged = []
        self._number = 0
        self._edited, self._written = [], {}
        env.write("edited", "end")
        env.write("/untracked", " " * 300_000)  # So that each step stores a delta.

    def script(self):
        self._number += 1
        return self._number, f"echo {self._number} >> tracked; echo {self._number} >> /untracked"

    def step(self, more=""):
        number, script = self.script()
        with suppress(Error):
            if self.env.run(script + more).exit_code == 0:
                self.acknowledged.append(number)

    def large_step(self):
        """One after which the mount is closed, and not kept for the next."""
        self.step("; head -c 2M /dev/zero > /large")

    def edit(self):
        """One that would show if it ran twice."""
        number = str(self.script()[0])
        with suppress(Error):
            self.env.edit("edited", "end", f"{number} end")
            self._edited.append(number)

    def each_kind(self):
        self.step()
        self.edit()
        with suppress(Error):
            path = f"written/{self.script()[0]}"
            self._written[path] = self.env.write(path, path).step

    def check(self):
        """Layers, records and branch tell one story, which has each acknowledged step once."""
        env = self.env
        steps = env.log()
        assert [step.step for step in steps] == list(range(len(steps)))
        done = [step.command.split()[1] for step in steps if step.exit_code == 0]
        assert len(done) == len(set(done)) and set(map(str, self.acknowledged)) <= set(done)
        # A command that was itself killed is a step too, and may have got to either write.
        cut_short = {step.command.split()[1] for step in steps if step.exit_code}
        tracked = env.read("tracked").split()
        for numbers in (tracked, env.read("/untracked").split()):
            assert [number for number in numbers if number not in cut_short] == done
        env.diff()
        assert (
            context_of(self.project).repository.git("show", f"hutch/{env.id}:tracked").split()
            == tracked
        )

        edited = env.read("edited").split()[:-1]
        assert len(edited) == len(set(edited)) == sum(step.kind == "edit" for step in steps)
        assert set(self._edited) <= set(edited)
        assert all(steps[step].files[0].path == path for path, step in self._written.items())
        written = [step.files[0].path for step in steps if step.kind == "write" and step.files]
        for path in ("edited", *written[-3:]):
            assert context_of(self.project).repository.git(
                "show", f"hutch/{env.id}:{path}"
            ) == env.read(path)


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def kill_at_random(project, kills, seed):
    """Kill the worker, the link, a runtime or a client at a random moment of a step.

    Every 16th time, the worker is killed as it migrates the store.
    """
    choose, ledger = random.Random(seed), Ledger(project, project.create())
    ledger.step()
    for count in range(kills):
        worker = context_of(project).workers.status().pid
        victim, delay = choose.choice(["worker", "link", "runtime", "client"]), choose.random()
        if count % 16 == 15:
            victim = "migration"
            kill_during_migration(project, delay)
        elif victim == "client":
            _kill_a_client(ledger, delay)
        else:
            with ThreadPoolExecutor(1) as pool:
                last = choose.choice([ledger.each_kind, ledger.large_step])
                stepping = pool.submit(lambda: (ledger.each_kind(), last()))  # noqa: B023
                time.sleep(delay * 0.05)
                below = descendants(worker)
                targets = {"worker": [worker], "link": [Link(project.home).pid()], "runtime": below}
                for pid in filter(None, targets[victim]):
                    kill(pid)
                stepping.result()
            if victim == "worker":
                eventually(lambda: not any(map(is_alive, [worker, *below])))  # noqa: B023
        ledger.step()
        assert ledger.acknowledged[-1] == ledger.script()[0] - 1, (
            f"stuck after killing the {victim}"
        )
        if count % 20 == 0:
            ledger.check()
    ledger.check()
    assert Store().check() == []
    assert str(project.home) not in Path("/proc/self/mountinfo").read_text()
    return len(ledger.acknowledged)


def as_format_1(state):
    """Give a stopped worker's store the stamp and the undivided journals of format 1."""
    for tail in state.glob("environments/*/*/steps.jsonl"):
        tail.write_bytes(msgspec.json.Encoder().encode_lines(Journal(tail.parent).read()))
        for segment in tail.parent.glob("steps-*"):
            segment.unlink()
    stamp = json.loads((state / "store.json").read_text())
    (state / "store.json").write_text(json.dumps(stamp | {"format": 1}))


def kill_during_migration(project, delay):
    """Returns whether the kill came before the migration had ended."""
    state = project.home / "worker"
    context_of(project).workers.stop()
    as_format_1(state)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([HUTCH, "list"], cwd=project.root, **quiet) as client:
        while '"format":2' not in (state / "store.json").read_text() and client.poll() is None:
            time.sleep(0.0002)
        # A worker goes to its layers before it opens the store.
        workers = [
            int(path.parent.name)
            for path in Path("/proc").glob("[0-9]*/cwd")
            if _is_same(path, state / "layers")
        ]
        time.sleep(delay * 0.002)
        for pid in workers:
            kill(pid)
        return "migrating_from" in (state / "store.json").read_text()


def _is_same(path, other):
    with suppress(OSError):
        return path.samefile(other)


def _kill_a_client(ledger, delay):
    _, script = ledger.script()
    argv = [HUTCH, "exec", ledger.env.id, "-c", f"{script}; echo; sleep 0.02"]
    with subprocess.Popen(
        argv, cwd=ledger.project.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as client:
        client.stdout.readline()
        time.sleep(delay * 0.03)
        client.kill()
