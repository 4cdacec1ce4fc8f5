"""One function for each request. The modules here are named like those of `wire.messages`."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeVar

from hutch.wire.channel import Channel
from hutch.wire.messages.base import Request
from hutch.worker.worker import Worker

R = TypeVar("R", bound=Request[Any])
Handler = Callable[[Worker, R, Channel], object]

_handlers: dict[str, tuple[type[Request[Any]], Handler[Any]]] = {}


def handles(kind: type[R]) -> Callable[[Handler[R]], Handler[R]]:
    def register(handler: Handler[R]) -> Handler[R]:
        assert kind.__name__ not in _handlers, f"two requests are named {kind.__name__}"
        _handlers[kind.__name__] = kind, handler
        return handler

    return register


def load_handlers() -> Mapping[str, tuple[type[Request[Any]], Handler[Any]]]:
    """Each request's type and handler, by the request's name."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _handlers
