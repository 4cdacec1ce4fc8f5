"""The container that an environment's commands share, and what they leave behind in it."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hutch.core.records import EndedBy
from hutch.worker.layers.root import Root
from hutch.worker.sandbox.dev_file import DevFile
from hutch.worker.sandbox.job import Child, Job, Orphan, Sink
from hutch.worker.sandbox.launcher import Launched, Launcher, launcher_program, script_for
from hutch.worker.sandbox.runtime import Isolation, Program, Runtime
from hutch.worker.sandbox.standby import suits_standby
from hutch.worker.system import process_tree, waiting

MAX_ORPHANS = 32
"""Further ones live on too, and become jobs as these end."""
_IN_A_ROW_SECONDS = 0.03
_SETTLING_SECONDS = 0.05
_LISTING_SECONDS = 1.0


class Container:
    """Its first process is a launcher, which nothing inside can kill.

    Each command runs under an init of its own, which holds the command's processes together until
    it ends. Those that are left then pass to the first process, and become jobs themselves.

    A launcher is used again only after a command that left nothing behind, so no two commands
    share their output or their record of processes.
    """

    def __init__(self, runtime: Runtime, like: Program, isolation: Isolation) -> None:
        self._runtime = runtime
        self._isolation = isolation
        self._first = Launcher(runtime.run(launcher_program(like), isolation), like)
        self._name = self._first.started.container
        self._idle: Launcher | None = self._first
        self._last: tuple[Job, Program] | None = None
        self._last_end = -math.inf
        self._is_in_a_row = False
        """Whether the last command came straight after the one before it."""
        self._returning: set[Launcher] = set()
        """Those whose command has ended, and whose output is still being passed on."""
        self._is_shared = False
        """Whether it has held more than the first process and that one's command."""
        self._is_closed = False
        self._jobs: set[Job] = set()
        self._lock = threading.RLock()

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs)

    @property
    def is_alive(self) -> bool:
        return not self._is_closed and self._first.is_alive

    @property
    def is_fresh(self) -> bool:
        """Whether the next command would find it as good as new."""
        return self._idle is self._first and not self._jobs

    @property
    def roots(self) -> list[int]:
        """Every process is one of these, or below one."""
        held = (self._first, self._idle, *self._returning)
        launchers = [each for each in held if each and each.exit_code is None]
        started = [job.pid for job in self.jobs if not isinstance(job, Orphan)]
        return list(dict.fromkeys([*(each.pid for each in launchers), *started]))

    @contextmanager
    def frozen(self, others: list[int]) -> Iterator[list[int]]:
        """Stop its processes and the trees of `others`, and yield them. No job begins or ends."""
        with self._lock:
            if self.is_fresh and self._first.is_paused and not others:
                yield [self._first.pid]  # It had no child once it had stopped, so it is alone.
            else:
                with process_tree.frozen([*others, *self.roots]) as pids:
                    yield pids

    def root(self) -> Root:
        """Its files, with the /dev that only it has."""
        return Root(os.open(f"/proc/{self._first.pid}/root", os.O_PATH))

    def new_file(self, path: str, contents: bytes, owner: tuple[int, int]) -> DevFile:
        return DevFile(self._first.pid, path, contents, owner)

    def run(self, program: Program, sink: Sink, *, is_brief: bool) -> Job:
        """`is_brief` says that the command is expected to end before the next begins."""
        job: Job | None = None
        self._is_in_a_row = time.monotonic() - self._last_end < _IN_A_ROW_SECONDS
        with self._lock:
            if is_brief or self._idle is self._first:
                job = self._launch(program, sink)
            if job is None:
                self._share()
                if program.terminal:
                    self._restore_terminal_device()
                wrapped = self._runtime.under_init(program)
                started = self._runtime.exec(self._name, wrapped, self._isolation)
                job = Child(started, sink, self._clean_up)
            self._last = job, program
            self._jobs.add(job)
        job.watch()
        return job

    def expect_another(self, job: Job) -> None:
        """Prepare for a command like this one, which has just ended."""
        if self._is_in_a_row:
            self._start_standby(job)
        else:  # It would slow the rest of the step, and there is time.
            waiting.after_reply(lambda: self._start_standby(job))

    def _start_standby(self, job: Job) -> None:
        with self._lock:
            if not (isinstance(job, Launched) and job.launcher is self._idle and self._last):
                return
            last, program = self._last
            if job is last and self._runtime.init and suits_standby(program):
                job.launcher.start_standby(program, self._runtime.under_init)

    def close(self) -> None:
        """End every process, and wait for that."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            idle, self._idle = self._idle, None
            returning, self._returning = self._returning, set()
        for job in self.jobs:
            job.kill(EndedBy.STOP)
        self._first.kill()
        for job in self.jobs:
            job.exited.wait()
        # The first process ends only once all the others have been waited for.
        for launcher in {idle, *returning} - {self._first}:
            if launcher:
                launcher.close()
        self._first.close()
        if idle:
            idle.close_outputs()
        self._runtime.delete(self._name)

    def _launch(self, program: Program, sink: Sink) -> Job | None:
        """None if only the runtime can start the program."""
        idle = self._idle if self._idle and self._idle.suits(program) else None
        if idle and idle.use_standby(program):
            return self._follow(idle, sink)
        if (script := script_for(self._runtime.under_init(program))) is None:
            return None
        if idle:
            idle.end_standby()
        if not (idle and idle.is_alive):
            self._retire_idle()
            self._share()
            started = self._runtime.exec(self._name, launcher_program(program), self._isolation)
            idle = Launcher(started, program)
        idle.started.process_log.skip_next()  # The command's init.
        idle.fork(script)
        return self._follow(idle, sink)

    def _follow(self, launcher: Launcher, sink: Sink) -> Job:
        self._idle = None
        return Launched(launcher, sink, self._clean_up, lambda: self._take_back(launcher))

    def _restore_terminal_device(self) -> None:
        """The runtime opens it, and an earlier command may have removed it."""
        with suppress(OSError), self.root() as root, root.parent("/dev/ptmx") as (folder, name):
            os.symlink("pts/ptmx", name, dir_fd=folder)

    def _share(self) -> None:
        if self._idle is self._first:
            self._retire_idle()
        self._is_shared = True

    def _retire_idle(self) -> None:
        if idle := self._idle:
            self._idle = None
            idle.end_standby()
            self._retire(idle)
            idle.close_outputs()

    def _retire(self, launcher: Launcher) -> None:
        if launcher is self._first:
            self._is_shared = True
            launcher.become_init()
        else:
            launcher.close()

    def _take_back(self, launcher: Launcher) -> bool:
        with self._lock:
            if launcher not in self._returning:
                return False
            self._returning.remove(launcher)
            if self._idle or (launcher is self._first and self._is_shared):
                self._retire(launcher)
                return False
            self._idle = launcher
            return True

    def _clean_up(self, job: Job) -> None:
        with self._lock:
            self._jobs.discard(job)
            self._last_end = time.monotonic()
            if isinstance(job, Launched):
                is_first = job.launcher is self._first  # Strays are among its children.
                has_left_some = process_tree.children(job.pid) or (not is_first and self._strays())
                if job.leaves_launcher_clean and not (has_left_some or self._is_closed):
                    self._returning.add(job.launcher)
                    return
                self._retire(job.launcher)
            if job.ended_by:
                strays = self._strays()
                if self._runtime.init and any(not other.ended_by for other in self._jobs):
                    strays = [pid for pid in strays if pid in job.signalled]
                process_tree.kill(strays)
            self._adopt_strays(job)

    def _adopt_strays(self, origin: Job) -> None:
        # A daemon may have yet to fork again, and a helper to end.
        for _ in process_tree.polling(_SETTLING_SECONDS):
            if not (strays := self._strays()):
                return
            is_busy = any(map(process_tree.is_busy, process_tree.tree(strays)))
            if not is_busy and strays == self._strays():
                break
        for _ in process_tree.polling(_LISTING_SECONDS):
            room = MAX_ORPHANS - sum(isinstance(job, Orphan) for job in self._jobs)
            if not (strays := self._strays()[:room]):
                return
            for pid in strays:
                with suppress(ProcessLookupError):
                    orphan = Orphan(pid, origin, self._clean_up)
                    origin.left_behind.append(orphan)
                    self._jobs.add(orphan)
                    orphan.watch()

    def _strays(self) -> list[int]:
        """The orphans that the first process has inherited, and that are not jobs yet."""
        first, strays = self._first.pid, []
        known = {job.pid for job in self._jobs}
        listed = process_tree.children(first) if self.is_alive else []
        for _ in process_tree.polling(_LISTING_SECONDS):
            if not listed:
                return []
            own_input = process_tree.standard_input(first)
            strays = [
                pid
                for pid in listed[first in known :]  # Its oldest child is its own command.
                if pid not in known
                and process_tree.standard_input(pid) != own_input
                and process_tree.is_alive(pid)
            ]
            # One that has just ended may have left children.
            if listed == (listed := process_tree.children(first)):
                break
        return strays
