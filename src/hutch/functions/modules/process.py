"""One module's container, and the protocol that it speaks.

Both sides write a JSON object a line. Nothing that the container sends is trusted: it can only ask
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
from hutch.core.streams import Stream
from hutch.core.text import size_text
from hutch.errors import Error, FileError, InvalidInput, NotFound, error_named
from hutch.functions.function import Context
from hutch.functions.invocation import Invocation
from hutch.functions.modules.marshal import Marshaller
from hutch.functions.scope import ModuleSource
from hutch.functions.types import Description, TypeMismatch, object_type, type_name
from hutch.util.threads import start_thread
from hutch.wire.connection import Connection
from hutch.wire.messages.runs import RunPython

IMPORT_SECONDS = 60
MAX_LINE_BYTES = 256 << 20
MAX_CONCURRENT_CALLBACKS = 32

_HERE = Path(__file__).parent


class ModuleFailed(Error):
    """A module could not be loaded, or its code raised an exception."""


class Printed(Struct, tag=True):
    text: str


class Callback(Struct, tag=True):
    """The module calls a function of the registry."""

    number: int
    address: str
    on: Any
    positional: list[Any]
    named: dict[str, Any]
    only_find: bool = False
    """It has read an attribute, and asks whether there is such a function or namespace."""


class Returned(Struct, tag=True):
    value: Any


class Raised(Struct, tag=True):
    message: str
    kind: str | None = None
    """Set for one of Hutch's errors. Otherwise the message is a traceback."""
    hint: str | None = None


Message = Printed | Callback | Returned | Raised


@cache
def guest_program() -> bytes:
    """What runs in the container, which has the standard library and nothing of Hutch's."""
    signatures = (_HERE.parent / "signatures.py").read_text()
    return (_HERE / "guest.py").read_bytes() + f"\nmain({signatures!r})\n".encode()


class ModuleProcess:
    """Serves one call at a time."""

    def __init__(self, connection: Connection, source: ModuleSource, limits: Limits) -> None:
        self.source = source
        self._call = connection.open(RunPython(program=guest_program().decode(), limits=limits))
        self._buffer = bytearray()
        self._stderr = HeadAndTail(4000)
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
            plain = self._exchange({}, Invocation(), None, time.monotonic() + IMPORT_SECONDS)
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
                if parameter.name == "on" or parameter.type.accepts("other"):
                    raise ModuleFailed(
                        f"`{function.name}` of the module `{self.source.name}` "
                        f"cannot have the parameter `{parameter}`",
                        hint="Use str, int, float, bool, bytes, Literal, lists, dicts and "
                        "Hutch's objects, under any name but `on`.",
                    )
        return found

    def call(self, function: Description, given: dict[str, Any], context: Context) -> object:
        outer = context.invocation
        invocation = Invocation(on_output=outer.on_output, on_print=outer.on_print)
        inner = replace(context, scope=context.scope.deeper(), invocation=invocation)
        marshaller = Marshaller(self._numbers)
        slots = threading.Semaphore(MAX_CONCURRENT_CALLBACKS)

        def reply(callback: Callback) -> None:
            self._reply(callback, marshaller, inner)
            slots.release()

        def serve(callback: Callback) -> None:
            slots.acquire()
            start_thread(reply, callback)

        request = {"function": function.name, "arguments": marshaller.encode(given)}
        try:
            with outer.on_cancel(self.close), outer.on_cancel(invocation.cancel):
                value = marshaller.decode(self._exchange(request, invocation, serve))
        finally:
            invocation.cancel()  # Ends the callbacks that the module's threads still wait for.
        try:
            return function.returns.check(value)
        except TypeMismatch:
            raise ModuleFailed(
                f"`{function.name}` of the module `{self.source.name}` returned "
                f"{type_name(value)}, but its signature says {function.returns}"
            ) from None

    def _exchange(
        self,
        request: dict[str, Any],
        invocation: Invocation,
        serve: Callable[[Callback], None] | None,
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
            match message := self._receive(invocation, deadline):
                case Printed():
                    if invocation.on_print:
                        invocation.on_print(message.text)
                case Callback() if serve:
                    serve(message)
                case Callback():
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

    def _reply(self, callback: Callback, marshaller: Marshaller, context: Context) -> None:
        reply: dict[str, Any]
        try:
            reply = {"value": marshaller.encode(_run_callback(callback, marshaller, context))}
        except Error as error:
            # Modules compare the name, so a missing file is `NotFound` to them.
            kind = type(error).__mro__[1] if isinstance(error, FileError) else type(error)
            reply = {"kind": kind.__name__, "message": error.message, "hint": error.hint}
        except Exception as error:  # The module waits for a reply, whatever has happened.
            reply = {"kind": "Error", "message": f"{type(error).__name__}: {error}", "hint": None}
        self._send({"number": callback.number, **reply})

    def _send(self, message: dict[str, Any]) -> None:
        line = json.dumps(message).encode() + b"\n"
        with self._sending, suppress(Error):  # If the container has gone, `_receive` reports it.
            self._call.send(line)

    def _receive(self, invocation: Invocation, deadline: float | None) -> Message:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > MAX_LINE_BYTES:
                raise self._failure(f"sent a value larger than {size_text(MAX_LINE_BYTES)}")
            if deadline and time.monotonic() > deadline:
                raise TimeoutError
            piece = self._call.receive(deadline and deadline - time.monotonic())
            if piece is None:
                status, stderr = self._call.result(), self._stderr.text().rstrip()
                raise self._failure(f"ended with status {status}\n{stderr}".rstrip())
            if piece[0] is Stream.DATA:
                self._buffer += piece[1]
            elif piece[0] is Stream.STDERR:
                self._stderr.write(piece[1])
                if invocation.on_print:
                    invocation.on_print(piece[1].decode(errors="replace"))
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        try:
            message: Message = msgspec.convert(json.loads(line), Message)
        except (ValueError, RecursionError):
            raise self._failure("sent a malformed message") from None
        return message

    def _failure(self, what: str) -> ModuleFailed:
        return ModuleFailed(f"the module `{self.source.name}` {what}")


def _require(address: str, subject: object, context: Context) -> None:
    if object_type(subject) in (None, "Environment") and context.dispatcher.is_namespace(address):
        return
    try:
        context.dispatcher.find(address, subject)
    except InvalidInput as error:
        # Without a subject, its first argument may yet be the kind of object that it works on.
        if subject is not None:
            raise NotFound(error.message, hint=error.hint) from None


def _run_callback(callback: Callback, marshaller: Marshaller, context: Context) -> object:
    subject, positional = marshaller.decode(callback.on), marshaller.decode(callback.positional)
    named = {name: marshaller.decode(value) for name, value in callback.named.items()}
    if callback.only_find:
        _require(callback.address, subject, context)
        return None
    if subject is None and positional and object_type(positional[0]):
        subject = positional.pop(0)
    function = context.dispatcher.find(callback.address, subject)
    names = [each.name for each in function.parameters]
    if len(positional) > len(names) or named.keys() & names[: len(positional)]:
        raise InvalidInput(
            f"`{function.name}` was given too many arguments",
            hint=f"Call it as {function.signature}",
        )
    named |= zip(names, positional, strict=False)
    return context.dispatcher.call(function, named, on=subject, parent=context)
