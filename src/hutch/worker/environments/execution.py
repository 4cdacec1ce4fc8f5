"""A command while it runs: its input, its output, its limits, and what it leaves behind."""

import logging
import re
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from hutch.core.environments import ProcessInfo
from hutch.core.output import HeadAndTail
from hutch.core.records import MOST_LISTED, Actor, Caller, EndedBy, Step, StepKind
from hutch.core.streams import Stream
from hutch.core.text import one_line, size_text
from hutch.errors import Error, InvalidInput, Refused, Unavailable
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode
from hutch.wire.messages.commands import Run, Start, WindowSize
from hutch.worker.docker.daemon import Daemon
from hutch.worker.docker.data import Data
from hutch.worker.docker.engine import DATA_NAME
from hutch.worker.environments.background import Process
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.invocation import Invocation
from hutch.worker.environments.missing_keys import notes_on_keys
from hutch.worker.environments.pending_step import MAX_ATTACHMENT, Origin, PendingStep
from hutch.worker.environments.transaction import Transaction, admit, between_commits, between_steps
from hutch.worker.sandbox.job import Job, Orphan, Sink
from hutch.worker.sandbox.launcher import MAX_PEAK_BYTES
from hutch.worker.sandbox.runtime import Program
from hutch.worker.sandbox.sandbox import Sandbox

TIMED_OUT = 124
_ENGINE = "dockerd"

_REFUSED_FORK = re.compile(
    r"can(no|')t fork|(fork|thread|pthread_create)\b.{0,80}\s{0,20}.{0,80}temporarily unavailable"
    r"|(can(no|')t|unable to|failed to) (start|create|spawn) (new )?(native |OS )?thread",
    re.IGNORECASE,
)
_REFUSED_SIZE = re.compile(r"file too large|file size limit exceeded", re.IGNORECASE)

log = logging.getLogger(__name__)


class Execution:
    job: Job

    def __init__(self, env: Environment, step: Transaction, stopping: threading.Event) -> None:
        """`stopping` is set when the worker is exiting. Call `launch` next."""
        self._env = env
        self._step = step
        self._stopping = stopping
        self._input = HeadAndTail(MAX_ATTACHMENT)
        self._invocation: Invocation | None = None
        self._channel: Channel | None = None
        self._process: Process | None = None
        self._logs: list[Process] = []
        """The processes that share the command's output: itself, and those that it left behind."""
        self._is_recorded = False
        self._budget_ends: float | None = None
        self._output_lock = threading.Lock()
        """Held while the output is switched from the caller to a process's log."""
        cgroup = self._cgroup = env.resources.cgroup
        self._memory_kills, self._refused_forks = cgroup.memory_kills(), cgroup.refused_forks()

    def launch(
        self,
        request: Run | Start,
        channel: Channel | None,
        *,
        foreground: bool,
        unmasked: Sink | None = None,
    ) -> None:
        """`unmasked` is given the output of a login, which has no limit on its time."""
        env, command = self._env, request.command
        if command.timeout is not None and not command.timeout > 0:
            raise InvalidInput("a timeout is a number of seconds above 0")
        if self._stopping.is_set():
            raise Unavailable(
                "the worker is stopping, so the command was not run", hint="Run it again."
            )
        self._channel = channel
        limits = [(command.timeout, EndedBy.TIMEOUT)]
        is_visit = self._step.record.kind == StepKind.TERMINAL
        if isinstance(request, Run) and request.is_agent and request.is_stream:
            self._step.pending.has_turns = True
        elif not (is_visit and request.caller.is_person):
            limits.append((left := admit(env, request.caller), EndedBy.BUDGET))
            self._budget_ends = None if left is None else time.monotonic() + left
        is_command = isinstance(request, Run) and not (is_visit or request.is_agent)
        if is_command:
            limits.append((env.metadata.config.limits.command_seconds, EndedBy.TIMEOUT))
        if isinstance(request, Run) and request.is_agent:
            self._step.details["agent_program"] = True
        invocation = Invocation(env, self._step.pending, request, foreground=foreground)

        def make_program(sandbox: Sandbox) -> Program:
            if daemon := env.resources.docker.daemon(sandbox):
                daemon.on_first_use = partial(_start_engine, env, daemon, self._stopping)
            return invocation.program(sandbox)

        try:
            self.job = self._step.launch(
                make_program,
                self._on_output,
                foreground=foreground,
                is_command=is_command,
                unmasked=unmasked,
            )
        except BaseException:
            invocation.close()
            raise
        self._invocation = invocation
        if self._stopping.is_set():  # The worker may have looked for commands just before.
            self.job.stop(EndedBy.STOP)
        if given := [(seconds, reason) for seconds, reason in limits if seconds is not None]:
            self.job.kill_after(*min(given))

    def attach(self, channel: Channel, *, is_terminal: bool) -> None:
        """Take input from a call, and end the command if the call is cancelled."""

        def on_close() -> None:
            self._env.live.readers.discard(channel)
            if self._channel and is_terminal:
                self.job.stop(EndedBy.CANCEL, signal.SIGHUP)
            elif self._channel:
                self.job.kill(EndedBy.CANCEL)

        if self.job.takes_input:
            start_thread(self.job.feed, self._read_input(channel, is_terminal))
        self._env.live.readers.add(channel)
        channel.on_close(on_close)

    def finish(self) -> Step:
        """Wait for the command to end, and commit its step."""
        env, job, step = self._env, self.job, self._step
        job.finished.wait()
        with step.atomically():
            record, onto = step.record, None
            record.exit_code, record.ended_by = job.exit_code, job.ended_by
            if (job.peak_memory or 0) > MAX_PEAK_BYTES:  # A smaller one may be another command's.
                record.peak_memory = job.peak_memory
            self._take_processes(record)
            try:
                if self._invocation and not self._process:
                    onto = replace(env.state, shell=self._invocation.next_shell_state(job))
            finally:
                if self._invocation:
                    self._invocation.close()
            with self._output_lock:
                step.pending.attach_output()
                self._channel, self._is_recorded = None, True
                if not env.is_deleted:
                    self._follow_orphans()
            step.pending.attach("stdin", self._input)
            if not env.is_deleted:
                self._explain_end(step.pending)
            return step.commit(onto=onto)

    def leave_running(
        self, name: str, ports: tuple[int, ...] = (), terminal: WindowSize | None = None
    ) -> Step:
        """Record the start now, and the end whenever it comes."""
        env, first = self._env, self._step
        text = first.record.command or ""
        size = (terminal.rows, terminal.columns) if terminal else None
        last = PendingStep(Origin(first.pending.caller), StepKind.BACKGROUND, text)
        last.transcript, last.is_login = first.pending.transcript, first.pending.is_login
        last.details["ended"] = first.details["name"] = name
        if ports:
            first.details["ports"] = ports
        if size:
            first.details["terminal"] = size
        with first.atomically():
            with self._output_lock:
                process = self._add_process(
                    replace(_info(env, name, text), ports=ports, terminal=size)
                )
                for kept in last.transcript.streams.values():
                    process.write(kept.getvalue())
                first.pending.attach_output()
                self._channel = None
            self._step = first.detach(last)
            self._take_processes(first.record)
            if self._invocation:
                self._invocation.note_folder(env.state.shell)
            start_thread(self._wait_in_background, process)
            try:
                return first.commit()
            except BaseException:
                self.job.kill(EndedBy.STOP)  # The caller is told that the start failed.
                raise

    def launch_engine(
        self, daemon: Daemon, restored: Data | None, name: str, starter: Caller | None
    ) -> None:
        """Run Docker's engine as a background command. Only its log has its output."""
        env = self._env
        self._is_recorded = True
        with self._output_lock:
            self.job = env.resources.docker.launch(daemon, restored, self._on_output)
            self._step.hold(self.job)
            process = self._add_process(_info(env, name, _ENGINE), starter)
        start_thread(self._wait_in_background, process)
        if self._stopping.is_set():
            self.job.stop(EndedBy.STOP)
        elif (left := env.policy.budget.seconds_left()) is not None:
            self.job.kill_after(left, EndedBy.BUDGET)

    def _add_process(self, info: ProcessInfo, starter: Caller | None = None) -> Process:
        starter = starter or self._step.pending.caller
        process = self._process = self._env.processes.add(info, starter)
        process.job, process.wait = self.job, lambda: self._record_end(process)
        self._logs[:] = [*(each for each in self._logs if each.is_running), process]
        return process

    def _follow_orphans(self) -> None:
        """List what the command left behind as background processes, which keep the mount open."""
        if self._step.pending.has_turns:
            left = self._env.policy.budget.seconds_left()
            self._budget_ends = None if left is None else time.monotonic() + left
        followed = [self._follow(orphan) for orphan in self.job.left_behind]
        if followed:
            pending = self._step.pending
            _add_left_running(pending, [info.name for info in followed])
            listed = ", ".join(
                f"{info.name} (pid {info.pid}, `{one_line(info.command, 60)}`)" for info in followed
            )
            pending.notes.append(f"Left running in the background: {listed}.")

    def _follow(self, orphan: Orphan) -> ProcessInfo:
        env, text = self._env, shlex.join(orphan.argv)
        name = env.processes.free_name(None, orphan.argv[0])
        last = PendingStep(Origin(self._step.pending.caller), StepKind.BACKGROUND, text)
        last.details["ended"], last.is_login = name, self._step.pending.is_login
        heir = Execution(env, self._step.share(orphan, last), self._stopping)
        heir.job, heir._logs, heir._output_lock = orphan, self._logs, self._output_lock
        ports = self._process.info.ports if self._process else ()
        process = heir._add_process(
            replace(_info(env, name, text), ports=ports, pid=orphan.inner_id)
        )
        start_thread(heir._wait_in_background, process)
        if self._stopping.is_set():
            orphan.stop(EndedBy.STOP)
        elif self._budget_ends is not None:
            heir._budget_ends = self._budget_ends
            orphan.kill_after(self._budget_ends - time.monotonic(), EndedBy.BUDGET)
        return process.info

    def _record_end(self, process: Process) -> None:
        """Wait for a background command to end, and record that unless it is recorded already."""
        self.job.finished.wait()
        with between_steps(self._env):
            if self._step.has_job:
                self._mark_ended(process)
                try:
                    self.finish()
                finally:
                    self._step.close()

    def _wait_in_background(self, process: Process) -> None:
        self.job.finished.wait()
        self._mark_ended(process)
        self._env.changed()
        try:
            self._record_end(process)
        except Exception:
            if not self._env.is_deleted:
                log.exception("the end of a background command was not recorded")

    def _mark_ended(self, process: Process) -> None:
        process.mark_ended(self.job, worker_is_stopping=self._stopping.is_set())

    def _on_output(self, stream: Stream, data: bytes) -> None:
        with self._output_lock:
            if not self._is_recorded:
                self._step.pending.transcript.write(stream, data)
            channel = self._channel
            for process in self._logs:
                process.write(data)
        if channel:
            with suppress(Error):
                channel.send(data, stream)

    def _read_input(self, channel: Channel, is_terminal: bool) -> Iterator[bytes | WindowSize]:
        try:
            for stream, data in channel:
                if stream is Stream.ITEM:
                    yield decode(data, WindowSize)
                    continue
                if not is_terminal:  # What is typed at a terminal may be a password.
                    self._input.write(data)
                yield data
        except Error:
            if self._channel and not is_terminal:
                # The command must not take the end of half its input for the end of all of it.
                self.job.kill(EndedBy.CANCEL)
                self.job.exited.wait()

    def _take_processes(self, record: Step) -> None:
        record.processes, omitted = self.job.process_log.drain()
        if self._invocation:
            self._invocation.restore_argv(record.processes)
        if engine := self._env.resources.docker.job:
            nested, more = engine.process_log.drain()
            everything = record.processes + nested
            record.processes = everything[:MOST_LISTED]
            omitted += more + len(everything[MOST_LISTED:])
        if omitted:
            record.omitted["processes"] = omitted

    def _explain_end(self, pending: PendingStep) -> None:
        record, notes, limits = pending.record, pending.notes, self._env.metadata.config.limits
        if record.ended_by == EndedBy.TIMEOUT:
            record.exit_code = TIMED_OUT
            if (most := limits.command_seconds) and most < (pending.details.get("timeout") or 0):
                notes.append(f"`limits.command_seconds` ends any command after {most:g} s.")
        elif record.ended_by == EndedBy.STOP and self._stopping.is_set():
            notes.append("The command was ended because its worker stopped.")
        elif record.ended_by == EndedBy.STOP and pending.is_login and not self._process:
            notes.append(f"`hutch stop` ended the login, with exit code {record.exit_code}.")
        elif record.ended_by == EndedBy.BUDGET:
            notes.append("The command was ended because the budget is spent.")
        elif self._cgroup.memory_kills() > self._memory_kills:
            record.ended_by = record.ended_by or (EndedBy.MEMORY if record.exit_code else None)
            notes.append(self._cgroup.memory_note())
        elif self._cgroup.refused_forks() > self._refused_forks or self._seems_refused(record):
            notes.append(self._cgroup.processes_note())
        notes += notes_on_keys(record, self._env.metadata.config)
        if limits.disk and record.ended_by != EndedBy.DISK and _seems_too_large(record):
            notes.append(
                f"No file can grow past the disk limit of {size_text(limits.disk)}, "
                "even if it is sparse or in /dev/shm."
            )

    def _seems_refused(self, record: Step) -> bool:
        """The kernel keeps no count of the forks that RLIMIT_NPROC refused, so this is a guess."""
        may_be = record.exit_code or not self._cgroup.counts_refused_forks
        return bool(may_be and _REFUSED_FORK.search(record.output[-4096:]))


def _start_engine(env: Environment, daemon: Daemon, stopping: threading.Event) -> None:
    """It counts as left running by the newest command, which has most likely asked for it."""
    with between_commits(env):
        recorded = env.state.services.get(DATA_NAME, ())
        is_current = env.resources.docker.has_data_of(recorded)
    with env.layers.lease(), ExitStack() as undo:
        env.layers.retain(recorded)
        if restored := None if is_current else Data(env.layers, recorded):
            undo.callback(restored.close)
        with between_commits(env):
            is_same = recorded == env.state.services.get(DATA_NAME, ())
            if env.is_deleted or daemon.sandbox is not env.resources.sandbox or not is_same:
                raise Refused("the environment has changed meanwhile", hint="Try again.")
            undo.pop_all()
            asking, name = [*env.live.jobs.values()], env.processes.free_name(None, _ENGINE)
            last = PendingStep(Origin(Caller(Actor.BACKGROUND)), StepKind.BACKGROUND, _ENGINE)
            last.details["ended"] = name
            execution = Execution(env, Transaction(env, last), stopping)
            execution.launch_engine(daemon, restored, name, asking[-1].caller if asking else None)
            for pending in asking[-1:]:
                _add_left_running(pending, [name])
    env.changed()


def _add_left_running(pending: PendingStep, names: list[str]) -> None:
    pending.details["left_running"] = [*pending.details.get("left_running", ()), *names]


def _seems_too_large(record: Step) -> bool:
    """RLIMIT_FSIZE kills a program, or fails its write if it ignores the signal."""
    was_killed = record.exit_code == 128 + signal.SIGXFSZ
    return was_killed or bool(_REFUSED_SIZE.search(record.output[-4096:]))


def _info(env: Environment, name: str, text: str) -> ProcessInfo:
    command = env.policy.scrubber.record(text)
    return ProcessInfo(
        name=name, kind="command", command=command, status="running", started=datetime.now(UTC)
    )
