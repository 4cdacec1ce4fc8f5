"""One module's container, and the conversation with it.

Both sides write a JSON object a line. Nothing that the container says is trusted: it can only ask
for calls, which the registry checks like any other, on objects that it was given.
"""

import base64
import itertools
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hutch.core.config import Limits
from hutch.core.output import HeadAndTail
from hutch.core.text import size_text
from hutch.errors import Error, InvalidInput, error_named
from hutch.functions.function import Context, Description
from hutch.functions.modules.marshal import Crossing
from hutch.functions.modules.sources import Source
from hutch.functions.types import Mismatch, object_type, type_name
from hutch.util.cancellation import Control
from hutch.wire.connection import Connection
from hutch.wire.messages.base import Stream
from hutch.wire.messages.runs import RunPython

IMPORT_SECONDS = 60
LONGEST_LINE = 256 << 20
MOST_CALLS_AT_ONCE = 32

_HERE = Path(__file__).parent


class ModuleFailed(Error):
    """A module could not be loaded, or its code raised an exception."""


class Printed(Struct, tag=True):
    text: str


class Asked(Struct, tag=True):
    """A call back."""

    number: int
    address: str
    on: Any
    positional: list[Any]
    named: dict[str, Any]


class Returned(Struct, tag=True):
    value: Any


class Raised(Struct, tag=True):
    message: str
    kind: str | None = None
    """Set for one of Hutch's errors. Otherwise the message is a traceback."""
    hint: str | None = None


Message = Printed | Asked | Returned | Raised


@cache
def guest_program() -> bytes:
    """What runs in the container, which has the standard library and nothing of Hutch's."""
    describing = (_HERE.parent / "signatures.py").read_text()
    return (_HERE / "guest.py").read_bytes() + f"\nmain({describing!r})\n".encode()


class ModuleProcess:
    """Serves one call at a time."""

    def __init__(self, connection: Connection, source: Source, limits: Limits) -> None:
        self.source = source
        self._call = connection.open(RunPython(program=guest_program().decode(), limits=limits))
        self._buffer = bytearray()
        self._noise = HeadAndTail(4000)
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        self._busy = False
        self._loaded = False

    @property
    def ready(self) -> bool:
        return not self._busy and not self._call.closed

    def close(self) -> None:
        self._call.cancel()
        self._call.close()

    def describe(self) -> list[Description]:
        try:
            plain = self._exchange({}, Control(), None, time.monotonic() + IMPORT_SECONDS)
            found = msgspec.convert(plain, list[Description])
        except TimeoutError:
            raise self._failure(f"did not load within {IMPORT_SECONDS} s") from None
        except msgspec.ValidationError as error:
            raise self._failure(f"cannot be described: {error}") from None
        for function in found:
            names = [function.name, *(each.name for each in function.parameters)]
            if not all(name.isidentifier() for name in names):
                raise self._failure(f"has a function without a proper name: {function.name}")
            for parameter in function.parameters:
                if parameter.name == "on" or parameter.type.takes("other"):
                    raise ModuleFailed(
                        f"`{function.name}` of the module `{self.source.name}` "
                        f"cannot have the parameter `{parameter}`",
                        hint="Use str, int, float, bool, bytes, Literal, lists, dicts and "
                        "Hutch's objects, under any name but `on`.",
                    )
        return found

    def call(self, function: Description, given: dict[str, Any], context: Context) -> object:
        outer = context.control
        control = Control(outer.on_output, outer.on_print, outer.listener)
        inner = replace(context, scope=context.scope.deeper(), control=control)
        crossing = Crossing(self._numbers)
        room = threading.Semaphore(MOST_CALLS_AT_ONCE)

        def answer(asked: Asked) -> None:
            self._answer(asked, crossing, inner)
            room.release()

        def serve(asked: Asked) -> None:
            room.acquire()
            threading.Thread(target=answer, args=[asked], daemon=True).start()

        request = {"function": function.name, "arguments": crossing.send(given)}
        try:
            with outer.stopping(self.close), outer.stopping(control.cancel):
                value = crossing.receive(self._exchange(request, control, serve))
        finally:
            control.cancel()  # Whatever the module's threads still have under way.
        try:
            return function.returns.check(value)
        except Mismatch:
            raise ModuleFailed(
                f"`{function.name}` of the module `{self.source.name}` returned "
                f"{type_name(value)}, but its signature says {function.returns}"
            ) from None

    def _exchange(
        self,
        request: dict[str, Any],
        control: Control,
        serve: Callable[[Asked], None] | None,
        deadline: float | None = None,
    ) -> Any:
        self._busy = True
        if not self._loaded:
            files = {
                name: base64.b64encode(code).decode() for name, code in self.source.files.items()
            }
            request = {**request, "origin": self.source.origin, "files": files}
            self._loaded = True
        self._send(request)
        while True:
            match message := self._receive(control, deadline):
                case Printed():
                    if control.on_print:
                        control.on_print(message.text)
                case Asked() if serve:
                    serve(message)
                case Asked():
                    raise self._failure("calls Hutch while it is imported")
                case Returned():
                    self._busy = False
                    return message.value
                case Raised():
                    self._busy = serve is None
                    if message.kind and serve:
                        raise error_named(message.kind)(message.message, hint=message.hint)
                    doing = f"failed in `{request['function']}`" if serve else "failed to import"
                    raise self._failure(f"{doing}\n{message.message.rstrip()}")

    def _answer(self, asked: Asked, crossing: Crossing, context: Context) -> None:
        reply: dict[str, Any]
        try:
            reply = {"value": crossing.send(_call_back(asked, crossing, context))}
        except Error as error:
            reply = {"kind": type(error).__name__, "message": error.message, "hint": error.hint}
        except Exception as error:  # The module waits for an answer, whatever has happened.
            reply = {"kind": "Error", "message": f"{type(error).__name__}: {error}", "hint": None}
        self._send({"number": asked.number, **reply})

    def _send(self, message: dict[str, Any]) -> None:
        line = json.dumps(message).encode() + b"\n"
        with self._sending, suppress(Error):  # If the container has gone, the reader says why.
            self._call.send(line)

    def _receive(self, control: Control, deadline: float | None) -> Message:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > LONGEST_LINE:
                raise self._failure(f"sent a value larger than {size_text(LONGEST_LINE)}")
            if deadline and time.monotonic() > deadline:
                raise TimeoutError
            piece = self._call.receive(deadline and deadline - time.monotonic())
            if piece is None:
                status, said = self._call.result(), self._noise.text().rstrip()
                raise self._failure(f"ended with status {status}\n{said}".rstrip())
            if piece[0] is Stream.DATA:
                self._buffer += piece[1]
            elif piece[0] is Stream.STDERR:
                self._noise.write(piece[1])
                if control.on_print:
                    control.on_print(piece[1].decode(errors="replace"))
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        try:
            message: Message = msgspec.convert(json.loads(line), Message)
        except (ValueError, RecursionError):
            raise self._failure("sent a malformed message") from None
        return message

    def _failure(self, what: str) -> ModuleFailed:
        return ModuleFailed(f"the module `{self.source.name}` {what}")


def _call_back(asked: Asked, crossing: Crossing, context: Context) -> object:
    subject, positional = crossing.receive(asked.on), crossing.receive(asked.positional)
    named = {name: crossing.receive(value) for name, value in asked.named.items()}
    if subject is None and positional and object_type(positional[0]):
        subject = positional.pop(0)
    function = context.registry.find(asked.address, subject)
    names = [each.name for each in function.parameters]
    if len(positional) > len(names) or named.keys() & names[: len(positional)]:
        raise InvalidInput(
            f"`{function.name}` was given too many arguments",
            hint=f"Call it as {function.signature}",
        )
    named |= zip(names, positional, strict=False)
    return context.registry.call(function, named, on=subject, within=context)
