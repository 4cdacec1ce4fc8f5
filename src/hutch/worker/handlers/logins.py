"""A person's logins: their commands, their files and their forwarded connections."""

import os
import posixpath
import socket
from contextlib import nullcontext, suppress
from functools import partial

from hutch.core.records import Step
from hutch.core.text import one_line, path_text
from hutch.errors import InvalidInput, Unavailable
from hutch.wire.channel import Channel
from hutch.wire.frames import CHUNK
from hutch.wire.messages.logins import (
    ChangePath,
    CheckWritable,
    Connect,
    ListPath,
    Login,
    PathStatus,
    ReadPath,
    ResolvePath,
    SavePath,
    SignalLogin,
    StatPath,
)
from hutch.worker.environments import login_files, logins, start_commands
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.login_files import reading
from hutch.worker.handlers import handles
from hutch.worker.handlers.commands import carry
from hutch.worker.handlers.files import received
from hutch.worker.layers.root import FOLDER
from hutch.worker.system.id_maps import CONTAINER_IDS
from hutch.worker.system.linux import descriptor, without_capabilities
from hutch.worker.worker import Worker

_NAMES_PER_ITEM = 1000
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_CONNECT_SECONDS = 10


@handles(Login)
def login(worker: Worker, request: Login, channel: Channel) -> Step:
    env = worker.environment(request)
    start_commands.run_if_due(env, request.caller, worker.stopping)
    return logins.run(env, request, channel, worker.stopping)


@handles(SignalLogin)
def signal_login(worker: Worker, request: SignalLogin, channel: Channel) -> None:
    logins.send_signal(worker.environment(request), request)


@handles(StatPath)
def stat_path(worker: Worker, request: StatPath, channel: Channel) -> PathStatus:
    with reading(worker.environment(request), request.path) as files:
        files.require(request.path, os.F_OK, follow_links=request.follow_links)
        return files.status(request.path, follow_links=request.follow_links)


@handles(ListPath)
def list_path(worker: Worker, request: ListPath, channel: Channel) -> None:
    with reading(worker.environment(request), request.path) as files:
        files.require(request.path, os.R_OK | os.X_OK)
        with descriptor(files.root.open(request.path, FOLDER)) as folder:
            names = [".", "..", *os.listdir(folder)]
        for first in range(0, len(names), _NAMES_PER_ITEM):
            found = []
            for name in names[first : first + _NAMES_PER_ITEM]:
                with suppress(FileNotFoundError):
                    path = posixpath.join(request.path, name)
                    found.append(files.status(path, follow_links=False))
            channel.send_item(found)


@handles(ResolvePath)
def resolve_path(worker: Worker, request: ResolvePath, channel: Channel) -> bytes:
    with reading(worker.environment(request), request.path) as files:
        path = files.home if request.path == "~" else request.path
        files.require(path, os.F_OK)
        return os.fsencode(files.resolve(path))


@handles(ReadPath)
def read_path(worker: Worker, request: ReadPath, channel: Channel) -> None:
    with reading(worker.environment(request), request.path) as files:
        files.require(request.path, os.R_OK)
        with files.root.reader(request.path) as file:
            file.seek(request.offset)
            channel.send_item(None)
            for chunk in iter(partial(file.read, CHUNK), b""):
                channel.send(chunk)


@handles(CheckWritable)
def check_writable(worker: Worker, request: CheckWritable, channel: Channel) -> bool:
    with reading(worker.environment(request), request.path) as files:
        return files.exists(files.writable(request.path))


@handles(SavePath)
def save_path(worker: Worker, request: SavePath, channel: Channel) -> Step:
    with received(worker, channel) as (contents, size):
        return login_files.save(worker.environment(request), request, contents, size)


@handles(ChangePath)
def change_path(worker: Worker, request: ChangePath, channel: Channel) -> Step:
    return login_files.change(worker.environment(request), request)


@handles(Connect)
def connect(worker: Worker, request: Connect, channel: Channel) -> None:
    env = worker.environment(request)
    inside = _dial(env, request) if request.socket is None else _unix(env, request.socket)
    with inside, suppress(OSError):
        channel.send_item(None)
        sender = carry(channel, inside)
        channel.send_item(None)
        sender.join()


def _dial(env: Environment, request: Connect) -> socket.socket:
    host, port, own = request.host.lower(), request.port, env.resources.network
    if not 0 < port < 65536:
        raise InvalidInput("a port is a number from 1 to 65535")
    if host in _LOCAL_HOSTS:
        networks = [own, env.network_for(port)]
    elif service := own.routed(host):
        networks = [service]
    else:
        raise Unavailable(
            f"{env.id} has no running service {one_line(host, 80)!r}",
            hint="A port leads to localhost or to a service. Services start with the next command.",
        )
    for network in dict.fromkeys(networks):
        with suppress(OSError):
            return network.dial(port)
    raise Unavailable(f"nothing listens on {host}:{port} in {env.id}")


def _unix(env: Environment, path: str) -> socket.socket:
    with reading(env, path) as files, descriptor(files.root.open(path, os.O_PATH)) as file:
        files.require(path, os.W_OK)
        inside = socket.socket(socket.AF_UNIX)
        inside.settimeout(_CONNECT_SECONDS)
        # A root worker must not reach more of the machine's sockets than a command can.
        is_machines = os.fstat(file).st_uid >= CONTAINER_IDS
        try:
            with without_capabilities() if is_machines else nullcontext():
                inside.connect(f"/proc/self/fd/{file}")
        except OSError:
            inside.close()
            raise Unavailable(f"nothing listens on {path_text(path)} in {env.id}") from None
    return inside
