"""Messages as MessagePack.

Its strings must be UTF-8, so an `OsString` with other bytes is sent as an extension type. That path
is taken only after the usual one has failed, and so costs other messages nothing.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct, msgpack, structs

from hutch.core.text import one_line, valid_text
from hutch.errors import Damaged, InvalidInput
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import OsString, Request

T = TypeVar("T")
R = TypeVar("R", bound=Request[Any])

_OS_STRING_CODE = 1


def encode(message: object) -> bytes:
    """Raises `InvalidInput`, with the field's name, for other text that is not valid Unicode."""
    try:
        return msgpack.encode(message)
    except UnicodeEncodeError:
        return msgpack.encode(_with_extensions(message, "", takes_bytes=False))


def decode(payload: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return _decode(payload, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(
            f"a message is malformed: {error}",
            hint="Run `hutch worker stop`, so that both sides are of one version.",
        ) from None


def decode_request(envelope: Envelope, kind: type[R]) -> R:
    """An unknown field is refused, since ignoring it could drop a restriction."""
    try:
        request = _decode(envelope.body, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"wrong argument: {error}") from None
    # Not `forbid_unknown_fields`: requests contain structs that are also stored, such as the
    # config, and those must open with fields of other releases. Equal bytes mean that nothing
    # was dropped, which is the usual case and takes about a microsecond to check.
    if msgspec.Raw(encode(request)) != envelope.body:
        sent = msgpack.decode(envelope.body)
        if field := next(_unknown_fields(sent, request, envelope.name), None):
            raise InvalidInput(
                f"the call has an unknown field, {one_line(field, 200)}",
                hint="Nothing was done. Run `hutch worker stop`, so that both sides are of one "
                "release.",
            )
    return request


def _decode(payload: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgpack.decode(payload, type=kind)
    except msgspec.ValidationError as error:
        codes = []

        def read_extension(code: int, data: memoryview) -> str:
            codes.append(code)
            return bytes(data).decode(errors="surrogateescape")

        with suppress(TypeError, RecursionError):  # A key that is unhashable, or deep nesting.
            plain = msgpack.decode(payload, ext_hook=read_extension)
            if set(codes) == {_OS_STRING_CODE}:
                return msgspec.convert(plain, kind)
        raise error


def _with_extensions(value: Any, name: str, *, takes_bytes: bool) -> Any:
    match value:
        case str() if valid_text(value) != value:
            with suppress(UnicodeEncodeError):  # Not every surrogate stands for a byte.
                if takes_bytes:
                    return msgpack.Ext(_OS_STRING_CODE, value.encode(errors="surrogateescape"))
            raise InvalidInput(
                f"`{name or 'the text'}` is not valid UTF-8: {one_line(value, 100)}",
                hint="Convert it to UTF-8. Commands, and paths in an environment, take any bytes.",
            )
        case list() | tuple() | set() | frozenset():
            return [_with_extensions(each, name, takes_bytes=takes_bytes) for each in value]
        case dict():
            return {
                _with_extensions(key, name, takes_bytes=False): _with_extensions(
                    each, name, takes_bytes=takes_bytes
                )
                for key, each in value.items()
            }
        case Struct():
            return {
                field.encode_name: _with_extensions(
                    getattr(value, field.name),
                    f"{name}.{field.name}".lstrip("."),
                    takes_bytes=OsString in (field.type, *get_args(field.type)),
                )
                for field in structs.fields(value)
            }
    return value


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
