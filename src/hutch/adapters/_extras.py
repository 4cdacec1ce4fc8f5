"""The error for an adapter whose framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of a framework. One that is too old fails in the same way."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"hutch.adapters.{extra} cannot import its framework: {error}\n"
            f"Install it with `pip install 'PATH/TO/hutch[{extra}]'`.",
            name=error.name,
        ) from error
