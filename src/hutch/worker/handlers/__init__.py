"""One function for each request. The modules here are named like those of `core.messages`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from hutch.errors import InvalidInput, Unavailable
from hutch.wire.channel import Channel
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import PROTOCOL, Request

if TYPE_CHECKING:
    from hutch.worker.worker import Worker

R = TypeVar("R", bound=Request[Any])
Handler = Callable[["Worker", R, Channel], object]

_HANDLERS: dict[str, tuple[type[Request[Any]], Handler[Any]]] = {}
_RESTART = "Run `hutch worker stop`; the next call starts a worker of this version."


def handles(kind: type[R]) -> Callable[[Handler[R]], Handler[R]]:
    def register(handler: Handler[R]) -> Handler[R]:
        assert kind.__name__ not in _HANDLERS, f"two requests are named {kind.__name__}"
        _HANDLERS[kind.__name__] = kind, handler
        return handler

    return register


def load() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def read_request(envelope: Envelope) -> tuple[Request[Any], Handler[Any]]:
    if envelope.name not in _HANDLERS:
        raise Unavailable(f"the worker does not know the call {envelope.name}", hint=_RESTART)
    # These two are how a client finds out about another version, and gets rid of it.
    if envelope.protocol != PROTOCOL and envelope.name not in ("GetStatus", "StopWorker"):
        raise Unavailable(
            f"the worker speaks protocol {PROTOCOL}, not {envelope.protocol}", hint=_RESTART
        )
    kind, handler = _HANDLERS[envelope.name]
    try:
        return msgspec.msgpack.decode(envelope.body, type=kind), handler
    except msgspec.DecodeError as error:
        raise InvalidInput(f"wrong argument: {error}") from None
