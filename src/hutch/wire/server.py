"""The side that answers calls."""

import errno
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hutch.core.text import valid_text
from hutch.errors import Disconnected, Error, Refused
from hutch.util.threads import run_in_pool
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode, encode
from hutch.wire.frames import LARGEST_FRAME, Envelope, Failure, Kind
from hutch.wire.transport import Transport

Answer = Callable[[Envelope, Channel], object]

log = logging.getLogger(__name__)


def serve(stream: socket.socket, answer: Answer) -> None:
    """Answer each call in a thread of its own, until the stream ends."""
    transport = Transport(stream)
    channels: dict[int, Channel] = {}

    def respond(channel: Channel, payload: bytes) -> None:
        try:
            reply = encode(answer(decode(payload, Envelope), channel))
            if len(reply) > LARGEST_FRAME:
                raise Refused(f"the answer is larger than {LARGEST_FRAME >> 20} MB")
            kind = Kind.REPLY
        except Exception as error:
            kind, reply = Kind.FAILURE, encode(_failure(error))
        channels.pop(channel.number, None)
        transport.write(channel.number, kind, reply, channel.reply_flag)
        channel.close()

    with suppress(ValueError):
        for number, kind, tag, payload in transport.frames():
            if kind is Kind.CALL:
                channels[number] = started = Channel(transport, number)
                try:
                    run_in_pool(partial(respond, started, payload))
                except RuntimeError:
                    del channels[number]
                    refusal = Refused("the machine has no thread left", hint="Try again later.")
                    transport.write(number, Kind.FAILURE, encode(_failure(refusal)))
            elif channel := channels.get(number):
                if kind is Kind.CANCEL:
                    channel.close()
                else:
                    channel.deliver(kind, tag, payload)
    transport.close()
    for channel in list(channels.values()):
        channel.close(Disconnected("the caller went away"))


def _failure(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = Error("the worker's disk is full", hint="Make room, then try again.")
    if not isinstance(error, Error):
        log.error("a call failed", exc_info=error)
        error = Error(
            f"unexpected failure: {type(error).__name__}: {error}",
            hint="The log files in Hutch's state folder have the details. Please report it.",
        )
    hint = error.hint and valid_text(error.hint)
    return Failure(type(error).__name__, valid_text(error.message), hint)
