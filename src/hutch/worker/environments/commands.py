"""Commands as steps: in the foreground, in the background, and on a terminal."""

import threading
from contextlib import suppress

from hutch.core.environments import MOST_PORTS, ProcessInfo
from hutch.core.records import EndedBy, Step, StepKind
from hutch.errors import AlreadyExists, Error, InvalidInput, Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.commands import Run, SendInput, Start, Stop, WindowSize
from hutch.worker.environments.background import Process
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.execution import Execution
from hutch.worker.environments.pending_step import Origin
from hutch.worker.environments.status import summary_of
from hutch.worker.environments.transaction import (
    Mode,
    admit,
    begin,
    between_steps,
    flush,
    remove_services,
)
from hutch.worker.sandbox.job import Job, stop_together
from hutch.worker.system import deferred

MAX_TERMINAL_SIDE = 1000
_QUIET_START_SECONDS = 0.05
_TYPING_SECONDS = 2.0


def run(env: Environment, request: Run, channel: Channel, stopping: threading.Event) -> Step:
    """`stopping` is set when the worker is exiting."""
    is_foreground = not (request.terminal or request.shared)
    mode = Mode.COMMAND if is_foreground else Mode.SHARED_COMMAND
    is_visit = request.terminal or (request.is_stream and not request.is_agent)
    kind = StepKind.TERMINAL if is_visit else StepKind.COMMAND
    with begin(env, mode, request, kind, request.command.text) as step:
        if request.terminal or not request.quiet_start:
            channel.send_item(None)
        step.pending.transcript.keeps_stdout = not request.is_stream
        execution = Execution(env, step, stopping)
        execution.launch(request, channel, foreground=is_foreground)
        execution.attach(channel, is_terminal=bool(request.terminal or request.is_stream))
        deferred.hasten()
        if request.terminal or _ends_in_time(execution.job, request, channel):
            return execution.finish()
        return execution.leave_running(env.processes.free_name(None, request.command.text))


def start(env: Environment, request: Start, stopping: threading.Event) -> Step:
    check_ports(env, request.ports)
    _check_size(request.terminal)
    with begin(env, Mode.COMMAND, request, StepKind.BACKGROUND, request.command.text) as step:
        for info in (process.info for process in env.processes.running()):
            if info.kind == "command" and (taken := set(request.ports) & set(info.ports)):
                raise AlreadyExists(
                    f"port {min(taken)} is in use by {info.name}",
                    hint=f"Stop that (`hutch stop {env.id} {info.name}`), or choose another port.",
                )
        name = env.processes.free_name(request.name, request.command.text)
        execution = Execution(env, step, stopping)
        execution.launch(request, None, foreground=False)
        return execution.leave_running(name, request.ports, request.terminal)


def send_input(env: Environment, request: SendInput, channel: Channel) -> ProcessInfo:
    admit(env, request.caller)
    if request.takes_notices:
        env.require_message_read(env.metadata.last_notified)
    _check_size(request.size)
    process = env.processes.get(name := request.name)
    if not process.is_running or process.job is None:
        raise Refused(f"{name} has ended", hint="Its log has what it printed. Start it again.")
    if not process.info.terminal:
        raise Refused(
            f"{name} has no terminal, so it takes no input",
            hint="Start it in the background with `tty`.",
        )
    before = process.printed if request.data else 0
    taken = process.job.type(request.data, request.size, _TYPING_SECONDS)
    if request.size:
        process.set_terminal(request.size.rows, request.size.columns)
    if taken < len(request.data):
        raise Refused(
            f"{name} took only {taken:,} of {len(request.data):,} bytes, and is not reading more",
            hint="Look at its screen, or stop it. Give long input in a file.",
        )
    process.wait_for_answer(before, request.wait, lambda: not channel.closed)
    return process.info


def stop(env: Environment, request: Stop) -> list[ProcessInfo]:
    """Stop one process, or all that runs. Only a person's request ends a terminal."""
    if request.name is None:
        chosen, jobs, is_done = env.processes.running(), env.live.jobs.copy(), False
    else:
        is_done = env.services.is_done(request.name, env.state.services)
        if service := env.recipe.services.get(request.name):
            env.services.list_unstarted(request.name, service, is_done=is_done, log=b"")
        chosen, jobs = [env.processes.get(request.name)], {}
    # Before waiting for the step that is under way, which may be one of these.
    running = [each for each in chosen if each.is_running]
    is_person = request.caller.is_person
    others = [
        job for job, step in jobs.items() if is_person or step.record.kind != StepKind.TERMINAL
    ]
    env.services.ask_again(request.name)
    stop_together({*others, *_jobs_of(running)}, EndedBy.STOP)
    with between_steps(env):
        end_processes(running)
        if request.name is None:
            end_background_commands(env)
        for process in running if is_person else ():
            process.note_stop_by_person()
        # That one must run again is recorded too, for forks and for the next worker.
        stopped = chosen if is_done else running
        if names := [each.info.name for each in stopped if each.info.kind == "service"]:
            record_stopped_services(env, request, names)
    return [each.info for each in chosen]


def record_stopped_services(env: Environment, origin: Origin | Stop, names: list[str]) -> None:
    """Make a step of their data. Call it between steps, once they have ended."""
    flush(env, thorough=True)
    with begin(
        env, Mode.UNCONDITIONAL, origin, StepKind.SERVICE, f"stop {' '.join(names)}"
    ) as step:
        step.details["stopped"] = names
        with step.atomically():
            step.commit()
            remove_services(env, names)


def end_background_commands(env: Environment) -> None:
    """Call it between steps. One that has just ended by itself may have left others."""
    while unrecorded := [each for each in env.processes.all() if each.job in env.live.jobs]:
        end_processes(unrecorded)
    env.live.due_at_start = env.live.probed = None  # The next command starts it anew.


def end_processes(processes: list[Process]) -> None:
    """End processes, and wait until what they leave is recorded."""
    stop_together(_jobs_of(processes), EndedBy.STOP)
    for process in processes:
        process.wait()


def _jobs_of(processes: list[Process]) -> list[Job]:
    return [process.job for process in processes if process.job]


def check_ports(env: Environment, ports: tuple[int, ...]) -> None:
    if not all(0 < port < 65536 for port in ports):
        raise InvalidInput("a port is a number from 1 to 65535")
    if ports and len({*ports, *summary_of(env).ports, *env.config.ports}) > MOST_PORTS:
        raise InvalidInput(f"an environment can forward at most {MOST_PORTS} ports")


def _check_size(size: WindowSize | None) -> None:
    if size and not all(0 < side <= MAX_TERMINAL_SIDE for side in (size.rows, size.columns)):
        raise InvalidInput(f"a terminal has from 1 to {MAX_TERMINAL_SIDE:,} rows and columns")


def _ends_in_time(job: Job, request: Run, channel: Channel) -> bool:
    seconds = None if request.shared else request.patience
    if request.quiet_start:
        quiet = _QUIET_START_SECONDS if seconds is None else min(_QUIET_START_SECONDS, seconds)
        if job.finished.wait(quiet):
            return True
        with suppress(Error):
            channel.send_item(None)
        seconds = seconds and seconds - quiet
    return job.finished.wait(seconds)
