"""The kinds of data that a call carries, and the callbacks that receive them."""

from collections.abc import Callable
from enum import IntEnum


class Stream(IntEnum):
    """What a piece of data on a call is."""

    DATA = 0
    """Standard input or output, or the bytes of a transfer."""
    STDERR = 1
    ITEM = 2
    """One typed value, whole."""
    PROGRESS = 3
    """A line for a person who is waiting."""


OnOutput = Callable[[Stream, bytes], object]
Progress = Callable[[str], object]
