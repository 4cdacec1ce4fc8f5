"""The shape of every call."""

from enum import IntEnum
from functools import cache
from typing import Any, Generic, TypeVar, get_args

from msgspec import Struct

from hutch.core.records import Caller

PROTOCOL = 1
"""Raised only for a change that an older peer would misread. New fields need defaults."""

Reply = TypeVar("Reply")


class Stream(IntEnum):
    """What a piece of data on a call is."""

    DATA = 0
    """Standard input or output, or the bytes of a transfer."""
    STDERR = 1
    ITEM = 2
    """One typed value, whole."""
    PROGRESS = 3
    """A line for a person who is waiting."""


class Request(Struct, Generic[Reply], frozen=True, kw_only=True):
    """A call, known on the wire by its class name. `Request[T]` is answered with a T."""


class EnvironmentRequest(Request[Reply], frozen=True, kw_only=True):
    project: str
    env: str


class StepRequest(EnvironmentRequest[Reply], frozen=True, kw_only=True):
    """A call that becomes a step."""

    call_id: str = ""
    """Random. A call that is sent again with the same id is answered, not run twice."""
    caller: Caller = Caller()
    explanation: str = ""


@cache
def reply_type(request: type[Request[Any]]) -> Any:
    (reply,) = get_args(request.__orig_bases__[0])  # type: ignore[attr-defined]
    return type(None) if reply is None else reply
