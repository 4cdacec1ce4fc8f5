"""Commands as steps: in the foreground, in the background, and on a terminal."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from hutch.core.environments import MOST_PORTS, ProcessInfo
from hutch.core.output import HeadAndTail
from hutch.core.records import Step
from hutch.core.text import size_text
from hutch.errors import AlreadyExists, Error, InvalidInput
from hutch.wire.channel import Channel, decode
from hutch.wire.messages.base import StepRequest, Stream
from hutch.wire.messages.commands import Command, Run, Start, WindowSize
from hutch.worker.environments.background import Process
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import KEPT_OUTPUT, PendingStep
from hutch.worker.sandbox.job import Job

TIMED_OUT = 124
_MOMENT_SECONDS = 0.05

log = logging.getLogger(__name__)


class Execution:
    """A command that holds the environment's mount until its step is recorded."""

    def __init__(
        self, env: Environment, request: Run | Start, channel: Channel | None, *, lasting: bool
    ) -> None:
        command = request.command
        if command.timeout is not None and not command.timeout > 0:
            raise InvalidInput("a timeout is a number of seconds above 0")
        terminal = request.terminal if isinstance(request, Run) else None
        has_input = isinstance(request, Run) and request.has_input
        self._env = env
        self._channel = channel
        self._process: Process | None = None
        self._input = HeadAndTail(KEPT_OUTPUT)
        self._switching = threading.Lock()
        self.draft = env.begin(request, "terminal" if terminal else "command", command.text)
        _describe(self.draft, command)

        allowed = [(command.timeout, "timeout")]
        if not (terminal and request.caller.is_person):
            allowed.append((env.admit(request.caller), "budget"))
        if not lasting:
            allowed.append((env.config.limits.command_seconds, "timeout"))
        resources = env.resources
        with env.lock:
            program = resources.program(
                command,
                env.image,
                resources.user,
                env.recipe.variables,
                terminal=terminal,
                has_input=has_input,
            )
            self._memory_kills = resources.cgroup.memory_kills()
            machine = resources.hold()
            try:
                together = lasting or bool(machine.jobs)
                self.job = resources.launch(machine, program, self._hear, together=together)
            except BaseException:
                resources.withdraw()
                raise
            env.jobs[self.job] = self.draft
        if limits := [(seconds, why) for seconds, why in allowed if seconds is not None]:
            self.job.kill_after(*min(limits))

    def attach(self, channel: Channel, *, hangs_up: bool) -> None:
        """Take input from a call, and end when the caller gives up."""

        def give_up() -> None:
            if self._channel and hangs_up:
                self.job.stop("cancel", signal.SIGHUP)
            elif self._channel:
                self.job.kill("cancel")

        if self.job.takes_input:
            pieces = self._pieces(channel, keep=not hangs_up)
            threading.Thread(target=self.job.feed, args=[pieces], daemon=True).start()
        self._env.readers.add(channel)
        channel.on_close(lambda: self._env.readers.discard(channel))
        channel.on_close(give_up)

    def finish(self) -> Step:
        env, job, step = self._env, self.job, self.draft.record
        job.finished.wait()
        with env.lock:
            del env.jobs[job]
            step.exit_code, step.ended_by = job.exit_code, job.ended_by
            step.peak_memory = job.peak_memory
            self._take_processes(step)
            self.draft.keep_output()
            self.draft.attach("stdin", self._input)
            self._explain(step)
            return env.record(self.draft, env.resources.release())

    def leave_running(self, name: str, ports: tuple[int, ...] = ()) -> Step:
        """Record the start now, and the end whenever it comes."""
        env, first = self._env, self.draft
        text = first.record.command or ""
        info = ProcessInfo(
            name=name,
            kind="command",
            command=env.scrub(text),
            status="running",
            started=datetime.now(UTC),
            ports=ports,
        )
        with env.lock:
            process = env.processes.add(info)
            process.job, process.conclude = self.job, lambda: self.conclude(process)
            with self._switching:
                for kept in self.draft.transcript.streams.values():
                    process.write(kept.getvalue())
                first.keep_output()
                self._channel, self._process = None, process
            last = PendingStep("background", first.caller, text)
            last.transcript = first.transcript
            self.draft = env.jobs[self.job] = last
            self.draft.details["ended"] = first.details["name"] = name
            if ports:
                first.details["ports"] = ports
            self._take_processes(first.record)
            threading.Thread(target=self._finish_later, args=[process], daemon=True).start()
            try:
                return env.record(first, env.resources.capture())
            except BaseException:
                self.job.kill("stop")  # The caller is told that it failed.
                raise

    def conclude(self, process: Process) -> None:
        """Record the end of a background command, once. The caller has the turn."""
        if self.job in self._env.jobs:
            self.job.finished.wait()
            process.end(self.job)
            self.finish()

    def _finish_later(self, process: Process) -> None:
        env = self._env
        self.job.finished.wait()
        process.end(self.job)
        env.changed()
        try:
            # In turn, so that it does not claim what a foreground command is writing.
            with env.turn:
                self.conclude(process)
        except Exception:
            if not env.is_deleted:
                log.exception("the end of a background command was not recorded")

    def _hear(self, stream: Stream, data: bytes) -> None:
        with self._switching:
            self.draft.transcript.write(stream, data)
            channel = self._channel
            if self._process:
                self._process.write(data)
        if channel:
            with suppress(Error):
                channel.send(data, stream)

    def _pieces(self, channel: Channel, keep: bool) -> Iterator[bytes | WindowSize]:
        with suppress(Error):
            for stream, data in channel:
                if stream is Stream.ITEM:
                    yield decode(data, WindowSize)
                    continue
                if keep:  # What is typed at a terminal may be a password.
                    self._input.write(data)
                yield data

    def _take_processes(self, step: Step) -> None:
        step.processes, omitted = self.job.supervisor.drain()
        if omitted:
            step.omitted["processes"] = omitted

    def _explain(self, step: Step) -> None:
        env = self._env
        if step.ended_by == "timeout":
            step.exit_code = TIMED_OUT
            if (most := env.config.limits.command_seconds) and most < step.details.get(
                "timeout", 0
            ):
                step.notes.append(f"`limits.command_seconds` ends any command after {most:g} s.")
        elif step.ended_by == "stop" and env.worker.stopping.is_set():
            step.notes.append("The command was ended because its worker stopped.")
        elif step.ended_by == "budget":
            step.notes.append("The command was ended because the budget is spent.")
        elif env.resources.cgroup.memory_kills() > self._memory_kills:
            step.ended_by = "memory" if step.exit_code else None
            limit = size_text(env.config.limits.memory or 0)
            step.notes.append(f"A process was killed for going past the memory limit of {limit}.")
        elif step.exit_code and (count := env.config.limits.processes) and "fork" in step.output:
            step.notes.append(f"The environment is limited to {count} processes.")


def run(env: Environment, request: Run, channel: Channel) -> Step:
    if request.terminal or request.shared:
        return _run_beside_others(env, request, channel)
    with env.turn:
        _prepare(env, request, None if request.quiet_start else channel)
        env.journal.note_begun(request.call_id)
        env.begun.append(request.call_id)
        execution = Execution(env, request, channel, lasting=False)
        env.running = request.command.text
        try:
            env.changed()
            execution.attach(channel, hangs_up=False)
            if _ends_in_time(execution.job, request, channel):
                return execution.finish()
            return execution.leave_running(env.processes.free_name(None, request.command.text))
        finally:
            env.running = None
            env.changed()


def _ends_in_time(job: Job, request: Run, channel: Channel) -> bool:
    patience = request.patience
    if request.quiet_start:
        moment = _MOMENT_SECONDS if patience is None else min(_MOMENT_SECONDS, patience)
        if job.finished.wait(moment):
            return True
        with suppress(Error):
            channel.send_item(None)
        patience = patience and patience - moment
    return job.finished.wait(patience)


def repeat_output(env: Environment, step: int, channel: Channel) -> None:
    """For a caller whose first try was cut off before any of it arrived."""
    for name, stream in (("stdout", Stream.DATA), ("stderr", Stream.STDERR)):
        channel.send(env.history.read_attachment(env.state.record, step, name) or b"", stream)


def _run_beside_others(env: Environment, request: Run, channel: Channel) -> Step:
    _prepare(env, request, channel)
    execution = Execution(env, request, channel, lasting=True)
    execution.attach(channel, hangs_up=request.terminal is not None)
    return execution.finish()


def start(env: Environment, request: Start) -> Step:
    check_ports(env, request.ports)
    with env.turn:
        for info in (process.info for process in env.processes.running()):
            if info.kind == "command" and (taken := set(request.ports) & set(info.ports)):
                raise AlreadyExists(
                    f"port {min(taken)} is in use by {info.name}",
                    hint=f"Stop that (`hutch stop {env.id} {info.name}`), or choose another port.",
                )
        name = env.processes.free_name(request.name, request.command.text)
        _prepare(env, request, None)
        execution = Execution(env, request, None, lasting=True)
        execution.draft.record.kind = "background"
        return execution.leave_running(name, request.ports)


def check_ports(env: Environment, ports: tuple[int, ...]) -> None:
    if not all(0 < port < 65536 for port in ports):
        raise InvalidInput("a port is a number from 1 to 65535")
    if ports and len({*ports, *env.details().ports, *env.config.ports}) > MOST_PORTS:
        raise InvalidInput(f"an environment can forward at most {MOST_PORTS} ports")


def stop(env: Environment, processes: list[Process]) -> None:
    """End processes, and record what they leave. The caller has the turn."""
    for process in processes:
        if process.job:
            process.job.stop("stop")
    for process in processes:
        process.conclude()


def _prepare(env: Environment, request: StepRequest[Any], channel: Channel | None) -> None:
    env.admit(request.caller)
    env.settle()
    env.services.ensure()
    if channel:
        channel.send_item(None)


def _describe(draft: PendingStep, command: Command) -> None:
    draft.record.argv = command.argv
    for key in ("variables", "cwd", "timeout", "use_entrypoint"):
        if value := getattr(command, key):
            draft.details[key] = value
