"""Hutch's own functions. Most are the SDK's methods, with their signatures and docstrings."""

from functools import cache
from importlib import import_module

from hutch.functions.builtin.registration import REGISTERED
from hutch.functions.function import Function
from hutch.functions.scope import Layer

_TOPICS = ("environment", "review", "images", "objects", "standard", "models", "host")


@cache
def builtins(layer: Layer) -> tuple[Function, ...]:
    """Imported when they are first needed, which keeps the shell's start short."""
    for topic in _TOPICS:
        import_module(f"{__name__}.{topic}")
    return tuple(sorted(REGISTERED[layer], key=lambda function: function.name))
