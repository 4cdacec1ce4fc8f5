"""Running and stopping commands and services, and connecting to their ports."""

import socket
from contextlib import suppress
from threading import Thread

from msgspec.structs import replace

from hutch.core.environments import ProcessInfo
from hutch.core.records import Step, StepKind
from hutch.errors import Error, Unavailable
from hutch.util.relay import copy_from_socket, copy_to_socket
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.messages.commands import (
    AddService,
    Dial,
    ListProcesses,
    ReadLogs,
    ReadPartialOutput,
    RecordModelTurn,
    Run,
    RunStartCommands,
    SendInput,
    Start,
    Stop,
)
from hutch.worker.environments import commands, lifecycle, start_commands
from hutch.worker.environments.transaction import (
    Mode,
    begin,
)
from hutch.worker.handlers import handles
from hutch.worker.runs.detached import stop_run
from hutch.worker.worker import Worker


@handles(Run)
def run(worker: Worker, request: Run, channel: Channel) -> Step:
    env = worker.environment(request)
    notes = start_commands.run_if_due(env, request.caller, worker.stopping)
    return _with_notes(commands.run(env, request, channel, worker.stopping), notes)


@handles(Start)
def start(worker: Worker, request: Start, channel: Channel) -> Step:
    env = worker.environment(request)
    notes = start_commands.run_if_due(env, request.caller, worker.stopping)
    return _with_notes(commands.start(env, request, worker.stopping), notes)


@handles(RunStartCommands)
def run_start_commands(worker: Worker, request: RunStartCommands, channel: Channel) -> list[str]:
    env = worker.environment(request)
    if request.skip:
        env.live.due_at_start = []
    return start_commands.run_if_due(env, request.caller, worker.stopping)


def _with_notes(step: Step, notes: list[str]) -> Step:
    return replace(step, notes=[*notes, *step.notes]) if notes else step


@handles(SendInput)
def send_input(worker: Worker, request: SendInput, channel: Channel) -> ProcessInfo:
    return commands.send_input(worker.environment(request), request, channel)


@handles(AddService)
def add_service(worker: Worker, request: AddService, channel: Channel) -> Step:
    return lifecycle.add_service(worker.environment(request), request)


@handles(ListProcesses)
def list_processes(worker: Worker, request: ListProcesses, channel: Channel) -> list[ProcessInfo]:
    found = [process.info for process in worker.environment(request).processes.all()]
    # The engine starts and stops by itself, so its earlier runs would fill the list.
    engines = [each for each in found if each.command == "dockerd" and each.kind == "command"]
    earlier = {each.name for each in engines[:-1] if each.status in ("stopped", "lost")}
    return [each for each in found if each.name not in earlier]


@handles(ReadLogs)
def read_logs(worker: Worker, request: ReadLogs, channel: Channel) -> ProcessInfo:
    process = worker.environment(request).processes.get(request.name)
    seconds = float("inf") if request.seconds is None else request.seconds
    for data in process.read(seconds if request.follow else 0, lambda: not channel.closed):
        channel.send(data)
    return process.info


@handles(Stop)
def stop(worker: Worker, request: Stop, channel: Channel) -> list[ProcessInfo]:
    env = worker.environment(request)
    if request.name is None and request.caller.is_person:
        stop_run(env)
    if request.name is None:
        env.live.stop_checks(by_person=request.caller.is_person)
    return commands.stop(env, request)


@handles(Dial)
def dial(worker: Worker, request: Dial, channel: Channel) -> None:
    env = worker.environment(request)
    network = env.network_for(request.port)
    try:
        inside = network.dial(request.port)
    except OSError:
        raise Unavailable(f"nothing listens on port {request.port} in {env.id}") from None

    with inside, suppress(OSError):
        carry(channel, inside)


def carry(channel: Channel, inside: socket.socket) -> Thread:
    """Copy both ways until `inside` stops sending. Returns the thread that copies to it."""

    def send_in() -> None:
        with suppress(Error, OSError):
            copy_to_socket(channel.chunks(), inside)

    def disconnect() -> None:
        with suppress(OSError):
            inside.shutdown(socket.SHUT_RDWR)

    inside.settimeout(None)
    channel.on_close(disconnect)
    sender = start_thread(send_in)
    copy_from_socket(inside, channel.send)
    return sender


@handles(RecordModelTurn)
def record_model_turn(worker: Worker, request: RecordModelTurn, channel: Channel) -> Step:
    with begin(worker.environment(request), Mode.NOTE, request, StepKind.MODEL) as step:
        step.record.model, step.record.seconds = request.model, request.seconds
        return step.commit()


@handles(ReadPartialOutput)
def read_partial_output(worker: Worker, request: ReadPartialOutput, channel: Channel) -> str:
    running = list(worker.environment(request).live.jobs.values())
    foreground = [each for each in running if each.record.kind == StepKind.COMMAND]
    return foreground[-1].transcript.excerpt.text() if foreground else ""
