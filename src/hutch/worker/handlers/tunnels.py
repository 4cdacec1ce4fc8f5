import socket

from hutch.errors import Unavailable
from hutch.wire.channel import Channel
from hutch.wire.messages.network import HandOver
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(HandOver)
def hand_over(worker: Worker, request: HandOver, channel: Channel) -> None:
    env = worker.environment(request)
    network = env.network_for(request.port)
    try:
        with (
            network.dial(request.port) as inside,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line,
        ):
            line.connect(request.address)
            line.setblocking(False)
            socket.send_fds(line, [request.token], [inside.fileno()])
    except OSError:
        raise Unavailable(f"nothing listens on port {request.port} in {env.id}") from None
