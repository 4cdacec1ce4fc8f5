import socket
import threading
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from hutch.core.environments import ProcessInfo
from hutch.core.records import Step
from hutch.errors import AlreadyExists, Error, InvalidInput, Unavailable
from hutch.wire.channel import Channel
from hutch.wire.frames import CHUNK
from hutch.wire.messages.commands import (
    AddService,
    Annotate,
    Dial,
    ListProcesses,
    ReadLogs,
    Run,
    Start,
    Stop,
)
from hutch.worker.environments import commands
from hutch.worker.handlers import handles
from hutch.worker.runs import stop_run
from hutch.worker.worker import Worker

_MOST_SERVICES = 16


@handles(Run)
def run(worker: Worker, request: Run, channel: Channel) -> Step:
    return commands.run(worker.environment(request), request, channel)


@handles(Start)
def start(worker: Worker, request: Start, channel: Channel) -> Step:
    return commands.start(worker.environment(request), request)


@handles(AddService)
def add_service(worker: Worker, request: AddService, channel: Channel) -> Step:
    env, name = worker.environment(request), request.name
    commands.check_ports(env, request.service.ports)
    with env.turn:
        env.admit(request.caller)
        if name in env.recipe.services:
            raise AlreadyExists(f"there is a service {name!r} already", hint="Pick another name.")
        if len(env.recipe.services) >= _MOST_SERVICES:
            raise InvalidInput(f"an environment can have at most {_MOST_SERVICES} services")
        env.processes.free_name(name, "")
        draft = env.begin(request, "service", f"add service {name}")
        service = msgspec.to_builtins(request.service)
        draft.details.update(name=name, service=service, image=request.image)
        env.services.start(name, request.service, request.image)
        recipe = replace(
            env.recipe,
            services=env.recipe.services | {name: request.service},
            service_images=env.recipe.service_images | {name: request.image},
        )
        with env.lock:
            return env.record(draft, onto=replace(env.state, recipe=env.add_recipe(recipe)))


@handles(ListProcesses)
def list_processes(worker: Worker, request: ListProcesses, channel: Channel) -> list[ProcessInfo]:
    return [process.info for process in worker.environment(request).processes.all()]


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
    if request.name is None:
        if request.caller.is_person:
            stop_run(env)
        chosen, jobs = env.processes.running(), list(env.jobs)
    else:
        chosen, jobs = [env.processes.get(request.name)], []
    running = [each for each in chosen if each.is_running]
    # Before taking the turn, which a foreground command may be holding.
    for job in [*jobs, *filter(None, (each.job for each in running))]:
        if (
            request.caller.is_person
            or job not in env.jobs
            or env.jobs[job].record.kind != "terminal"
        ):
            job.stop("stop")
    with env.turn:
        commands.stop(env, running)
        if names := [each.info.name for each in running if each.info.kind == "service"]:
            draft = env.begin(request, "service", f"stop {' '.join(names)}")
            draft.details["stopped"] = names
            with env.lock:
                env.record(draft)
                for name in names:
                    env.services.drop(name)
    return [each.info for each in chosen]


@handles(Dial)
def dial(worker: Worker, request: Dial, channel: Channel) -> None:
    env = worker.environment(request)
    network = env.network_for(request.port)
    try:
        inside = network.dial(request.port)
    except OSError:
        raise Unavailable(f"nothing listens on port {request.port} in {env.id}") from None

    def send_in() -> None:
        with suppress(Error, OSError):
            for chunk in channel.chunks():
                inside.sendall(chunk)
            inside.shutdown(socket.SHUT_WR)

    def hang_up() -> None:
        with suppress(OSError):
            inside.shutdown(socket.SHUT_RDWR)

    with inside, suppress(OSError):
        inside.settimeout(None)
        channel.on_close(hang_up)
        threading.Thread(target=send_in, daemon=True).start()
        while data := inside.recv(CHUNK):
            channel.send(data)


@handles(Annotate)
def annotate(worker: Worker, request: Annotate, channel: Channel) -> Step:
    env = worker.environment(request)
    draft = env.begin(request, "model", None)
    draft.record.model, draft.record.seconds = request.model, request.seconds
    return env.record(draft)
