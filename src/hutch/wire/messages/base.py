"""The shape of every call."""

from functools import cache
from typing import Annotated, Any, Generic, TypeVar, get_args

from msgspec import Struct

from hutch.core.records import Caller

PROTOCOL = 2
"""Peers must have the same version and protocol. Raise it when messages change within a version."""

Reply = TypeVar("Reply")

OsString = Annotated[str, "any bytes"]
"""A path or a part of a command. Unlike other text, it may hold bytes that are not UTF-8."""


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
    takes_notices: bool = False
    """The caller reads notices after each call, so the step may be refused until it has."""


@cache
def reply_type(request: type[Request[Any]]) -> Any:
    (reply,) = get_args(request.__orig_bases__[0])  # type: ignore[attr-defined]
    return type(None) if reply is None else reply
