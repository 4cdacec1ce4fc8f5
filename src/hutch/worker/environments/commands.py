"""Commands as steps: in the foreground, in the background, and on a terminal."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from hutch.core.environments import MOST_PORTS, ProcessInfo
from hutch.core.exact_command import ATTACHMENT, ExactCommand
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy, Step, StepKind
from hutch.core.streams import Stream
from hutch.core.text import size_text
from hutch.errors import AlreadyExists, Error, InvalidInput
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode
from hutch.wire.messages.commands import Command, Run, Start, Stop, WindowSize
from hutch.worker.environments.background import Process
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import MAX_ATTACHMENT, Origin, PendingStep
from hutch.worker.environments.status import summary_of
from hutch.worker.environments.transaction import Mode, Transaction, admit, begin, between_steps
from hutch.worker.sandbox.job import Job
from hutch.worker.sandbox.runtime import Program

TIMED_OUT = 124
_QUIET_START_SECONDS = 0.05

log = logging.getLogger(__name__)


def run(env: Environment, request: Run, channel: Channel, stopping: threading.Event) -> Step:
    """`stopping` is set when the worker is exiting."""
    is_foreground = not (request.terminal or request.shared)
    mode = Mode.COMMAND if is_foreground else Mode.SHARED_COMMAND
    kind = StepKind.TERMINAL if request.terminal else StepKind.COMMAND
    with begin(env, mode, request, kind, request.command.text) as step:
        if not (is_foreground and request.quiet_start):
            channel.send_item(None)
        execution = Execution(env, step, request, channel, stopping, foreground=is_foreground)
        execution.attach(channel, is_terminal=request.terminal is not None)
        if not is_foreground or _ends_in_time(execution.job, request, channel):
            return execution.finish()
        return execution.leave_running(env.processes.free_name(None, request.command.text))


def start(env: Environment, request: Start, stopping: threading.Event) -> Step:
    check_ports(env, request.ports)
    with begin(env, Mode.COMMAND, request, StepKind.BACKGROUND, request.command.text) as step:
        for info in (process.info for process in env.processes.running()):
            if info.kind == "command" and (taken := set(request.ports) & set(info.ports)):
                raise AlreadyExists(
                    f"port {min(taken)} is in use by {info.name}",
                    hint=f"Stop that (`hutch stop {env.id} {info.name}`), or choose another port.",
                )
        name = env.processes.free_name(request.name, request.command.text)
        execution = Execution(env, step, request, None, stopping, foreground=False)
        return execution.leave_running(name, request.ports)


def stop(env: Environment, request: Stop) -> list[ProcessInfo]:
    """Stop one process, or all that runs. Only a person's request ends a terminal."""
    if request.name is None:
        chosen, jobs = env.processes.running(), env.live.jobs.copy()
    else:
        chosen, jobs = [env.processes.get(request.name)], {}
    # Before waiting for the step that is under way, which may be one of these.
    for job, pending in jobs.items():
        if request.caller.is_person or pending.record.kind != StepKind.TERMINAL:
            job.stop(EndedBy.STOP)
    running = [each for each in chosen if each.is_running]
    _signal(running)
    with between_steps(env):
        end_processes(running)
        if names := [each.info.name for each in running if each.info.kind == "service"]:
            text = f"stop {' '.join(names)}"
            with begin(env, Mode.UNCONDITIONAL, request, StepKind.SERVICE, text) as step:
                step.details["stopped"] = names
                with step.atomically():
                    step.commit()
                    for name in names:
                        env.services.remove(name)
    return [each.info for each in chosen]


def end_processes(processes: list[Process]) -> None:
    """End processes, and wait until what they leave is recorded."""
    _signal(processes)
    for process in processes:
        process.wait()


def _signal(processes: list[Process]) -> None:
    for process in processes:
        if process.job:
            process.job.stop(EndedBy.STOP)


def check_ports(env: Environment, ports: tuple[int, ...]) -> None:
    if not all(0 < port < 65536 for port in ports):
        raise InvalidInput("a port is a number from 1 to 65535")
    if ports and len({*ports, *summary_of(env).ports, *env.config.ports}) > MOST_PORTS:
        raise InvalidInput(f"an environment can forward at most {MOST_PORTS} ports")


def _ends_in_time(job: Job, request: Run, channel: Channel) -> bool:
    seconds = request.patience
    if request.quiet_start:
        quiet = _QUIET_START_SECONDS if seconds is None else min(_QUIET_START_SECONDS, seconds)
        if job.finished.wait(quiet):
            return True
        with suppress(Error):
            channel.send_item(None)
        seconds = seconds and seconds - quiet
    return job.finished.wait(seconds)


class Execution:
    """A running command: its input, its output and its time limits."""

    def __init__(
        self,
        env: Environment,
        step: Transaction,
        request: Run | Start,
        channel: Channel | None,
        stopping: threading.Event,
        *,
        foreground: bool,
    ) -> None:
        command = request.command
        if command.timeout is not None and not command.timeout > 0:
            raise InvalidInput("a timeout is a number of seconds above 0")
        terminal = request.terminal if isinstance(request, Run) else None
        has_input = isinstance(request, Run) and request.has_input
        self._env = env
        self._step = step
        self._stopping = stopping
        self._input = HeadAndTail(MAX_ATTACHMENT)
        self._channel = channel
        self._process: Process | None = None
        self._output_lock = threading.Lock()
        """Held while the output is switched from the caller to a background process's log."""
        _describe(step.pending, command)

        limits = [(command.timeout, EndedBy.TIMEOUT)]
        if not (terminal and request.caller.is_person):
            limits.append((admit(env, request.caller), EndedBy.BUDGET))
        if foreground:
            limits.append((env.metadata.config.limits.command_seconds, EndedBy.TIMEOUT))

        def make_program() -> Program:
            resources, recipe = env.resources, env.recipe
            user = resources.user(env.metadata, env.state)
            return resources.program(
                command,
                recipe.image,
                user,
                recipe.variables,
                terminal=terminal,
                has_input=has_input,
            )

        self._memory_kills = env.resources.cgroup.memory_kills()
        self.job = step.launch(make_program, self._on_output, foreground=foreground)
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
        job, step = self.job, self._step
        job.finished.wait()
        with step.atomically():
            record = step.record
            record.exit_code, record.ended_by = job.exit_code, job.ended_by
            record.peak_memory = job.peak_memory
            self._take_processes(record)
            step.pending.attach_output()
            step.pending.attach("stdin", self._input)
            if not self._env.is_deleted:
                self._explain_end(step.pending)
            return step.commit()

    def leave_running(self, name: str, ports: tuple[int, ...] = ()) -> Step:
        """Record the start now, and the end whenever it comes."""
        env, first = self._env, self._step
        text = first.record.command or ""
        info = ProcessInfo(
            name=name,
            kind="command",
            command=env.policy.scrubber.record(text),
            status="running",
            started=datetime.now(UTC),
            ports=ports,
        )
        last = PendingStep(Origin(first.pending.caller), StepKind.BACKGROUND, text)
        last.transcript = first.pending.transcript
        last.details["ended"] = first.details["name"] = name
        if ports:
            first.details["ports"] = ports
        with first.atomically():
            process = env.processes.add(info)
            process.job, process.wait = self.job, lambda: self._record_end(process)
            with self._output_lock:
                for kept in last.transcript.streams.values():
                    process.write(kept.getvalue())
                first.pending.attach_output()
                self._channel, self._process = None, process
            self._step = first.detach(last)
            self._take_processes(first.record)
            start_thread(self._wait_in_background, process)
            try:
                return first.commit()
            except BaseException:
                self.job.kill(EndedBy.STOP)  # The caller is told that the start failed.
                raise

    def _record_end(self, process: Process) -> None:
        """Wait for a background command to end, and record that unless it is recorded already."""
        self.job.finished.wait()
        with between_steps(self._env):
            if self._step.has_job:
                process.mark_ended(self.job)
                try:
                    self.finish()
                finally:
                    self._step.close()

    def _wait_in_background(self, process: Process) -> None:
        self.job.finished.wait()
        process.mark_ended(self.job)
        self._env.changed()
        try:
            self._record_end(process)
        except Exception:
            if not self._env.is_deleted:
                log.exception("the end of a background command was not recorded")

    def _on_output(self, stream: Stream, data: bytes) -> None:
        with self._output_lock:
            self._step.pending.transcript.write(stream, data)
            channel = self._channel
            if self._process:
                self._process.write(data)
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
        elif record.ended_by == EndedBy.BUDGET:
            notes.append("The command was ended because the budget is spent.")
        elif self._env.resources.cgroup.memory_kills() > self._memory_kills:
            record.ended_by = EndedBy.MEMORY if record.exit_code else None
            limit = size_text(limits.memory or 0)
            notes.append(f"A process was killed for going past the memory limit of {limit}.")
        # The kernel keeps no count of the forks that RLIMIT_NPROC refused, so this is a guess.
        elif record.exit_code and limits.processes and "fork" in record.output:
            notes.append(f"The environment is limited to {limits.processes} processes.")


def _describe(pending: PendingStep, command: Command) -> None:
    shown, exact = ExactCommand(command.argv, command.cwd, command.variables).for_record()
    pending.record.argv, details = shown.argv, pending.details
    if exact:
        pending.attachments[ATTACHMENT] = exact
    if shown.variables:
        details["variables"] = shown.variables
    if shown.cwd:
        details["cwd"] = shown.cwd
    if command.timeout:
        details["timeout"] = command.timeout
    if command.use_entrypoint:
        details["use_entrypoint"] = True
