"""Decoding a request. An unknown field is refused, since ignoring it could drop a restriction."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from hutch.core.text import one_line
from hutch.errors import InvalidInput
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import Request

R = TypeVar("R", bound=Request[Any])


def decode_request(envelope: Envelope, kind: type[R]) -> R:
    try:
        request: R = msgspec.msgpack.decode(envelope.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"wrong argument: {error}") from None
    # Not `forbid_unknown_fields`: requests contain structs that are also stored, such as the
    # config, and those must open with fields of other releases. Equal bytes mean that nothing
    # was dropped, which is the usual case and takes about a microsecond to check.
    if msgspec.Raw(msgspec.msgpack.encode(request)) != envelope.body:
        sent = msgspec.msgpack.decode(envelope.body)
        if field := next(_unknown_fields(sent, request, envelope.name), None):
            raise InvalidInput(
                f"the call has an unknown field, {one_line(field, 200)}",
                hint="Nothing was done. Run `hutch worker stop`, so that both sides are of one "
                "release.",
            )
    return request


def _unknown_fields(sent: object, decoded: object, path: str) -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(decoded, msgspec.Struct):
        known = dict(zip(decoded.__struct_encode_fields__, decoded.__struct_fields__, strict=True))
        for key, value in sent.items():
            if key in known:
                yield from _unknown_fields(value, getattr(decoded, known[key]), f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif isinstance(sent, dict) and isinstance(decoded, dict):
        for key, value in sent.items():
            yield from _unknown_fields(value, decoded.get(key), f"{path}.{key}")
    elif isinstance(sent, list) and isinstance(decoded, list | tuple):
        for index, (value, item) in enumerate(zip(sent, decoded, strict=True)):
            yield from _unknown_fields(value, item, f"{path}[{index}]")
