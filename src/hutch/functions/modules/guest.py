"""The program in a module's container. To module code, it is the package `hutch`.

It is sent as text and has only the standard library. Its start is part of the first call's cost,
so it imports little. `process.py` holds the other side of the protocol.
"""

from __future__ import annotations

import binascii
import io
import itertools
import json
import os
import sys
import threading
from queue import SimpleQueue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOLDER = "/tmp/module"

_functions: dict[str, Callable[..., Any]] = {}


def function(code: Callable[..., Any]) -> Callable[..., Any]:
    _functions[code.__name__] = code
    return code


class Error(Exception):
    __module__ = "hutch"

    def __init__(self, message: str, *, hint: str | None = None, kind: str = "Error") -> None:
        super().__init__(message)
        self.message, self.hint, self.kind = message, hint, kind


class UnknownAttribute(Error, AttributeError):
    """`hasattr` expects the one, and code that catches a missing function expects the other."""

    def __init__(self, owner: str, name: str, known: list[str], hint: str | None = None) -> None:
        from difflib import get_close_matches

        if near := get_close_matches(name, known, n=1):
            hint = f"Did you mean `{near[0]}`?"
        elif known and not hint:
            hint = f"It has: {', '.join(known[:30])}."
        message = f"{owner} has no attribute `{name}`. {hint or ''}".rstrip()
        super().__init__(message, kind="NotFound")


class Step(dict):  # type: ignore[type-arg]
    """A record, or any other dict: its keys can be read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise UnknownAttribute("The record", name, [str(key) for key in self])
        return self[name]


class FunctionProxy:
    """A function in the registry, or a namespace of them: `deps.lint.check`."""

    def __init__(self, address: str, on: Object | None = None) -> None:
        self._address, self._on = address, on

    def __getattr__(self, name: str) -> FunctionProxy:
        if name.startswith("_"):
            raise AttributeError(name)
        return FunctionProxy(f"{self._address}.{name}", self._on)._found(f"`{self._address}`", [])

    def _found(self, owner: str, fields: list[str]) -> FunctionProxy:
        """Itself, unless there is no such function: any proxy is true, and would hide a typo."""
        key = type(self._on), self._address
        if _channel.can_call and key not in _channel.found:
            try:
                _channel.call(
                    address=self._address,
                    on=encode(self._on),
                    positional=[],
                    named={},
                    only_find=True,
                )
            except Error as error:
                if error.kind != "NotFound":
                    raise
                name = self._address.rpartition(".")[2]
                raise UnknownAttribute(owner, name, fields, error.hint) from None
            _channel.found.add(key)
        return self

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return _channel.call(
            address=self._address,
            on=encode(self._on),
            positional=encode(positional),
            named={name: encode(value) for name, value in named.items()},
        )


class Object:
    """A proxy for an object on the caller's side. Calling a method sends a callback."""

    def __init__(self, number: int, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _number=number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if (type(self).__name__, name) == ("Changes", "files"):  # A property in the SDK.
            return FunctionProxy(name, self)()
        fields = [each for each in vars(self) if not each.startswith("_")]
        return FunctionProxy(name, self)._found(type(self).__name__, fields)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {vars(self).get('id', self._number)}>"


_OBJECTS = {
    name: type(name, (Object,), {"__module__": "hutch"})
    for name in ("Environment", "Result", "Changes", "File", "Service", "Model")
}


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Object):
        return {"object": value._number}
    if isinstance(value, bytes):
        return {"bytes": binascii.b2a_base64(value).decode()}
    if isinstance(value, list | tuple | set | frozenset):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[key, encode(item)] for key, item in value.items()]}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if fields := getattr(value, "__dataclass_fields__", None):
        return encode({name: getattr(value, name) for name in fields})
    raise TypeError(
        f"a {type(value).__name__} cannot leave a module; use plain data or a dataclass"
    )


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "object" in value:
        return _OBJECTS[value["type"]](value["object"], decode(value["fields"]))
    if "bytes" in value:
        return binascii.a2b_base64(value["bytes"])
    return Step((key, decode(item)) for key, item in value["dict"])


class Channel:
    """The connection to the caller. Any thread of the module may use it."""

    def __init__(self) -> None:
        self.can_call = False
        """False while the module is imported."""
        self.found: set[tuple[type, str]] = set()

    def open(self) -> None:
        # Moved off 0 and 1, so that nothing that the module starts can read or write them.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.requests: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._replies: dict[int, SimpleQueue[dict[str, Any]]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, type: str, **fields: Any) -> None:
        line = json.dumps({"type": type, **fields}).encode() + b"\n"
        with self._lock:
            self._output.write(line)
            self._output.flush()

    def call(self, **fields: Any) -> Any:
        number = next(self._numbers)
        queue = self._replies[number] = SimpleQueue()
        self.send("Callback", number=number, **fields)
        reply = queue.get()
        if "value" not in reply:
            raise Error(reply["message"], hint=reply["hint"], kind=reply["kind"])
        return decode(reply["value"])

    def _read(self) -> None:
        for line in self._input:
            message = json.loads(line)
            queue = self._replies.pop(message["number"]) if "number" in message else self.requests
            queue.put(message)
        os._exit(0)


_channel = Channel()


class Printer(io.TextIOBase):
    """Printed text goes over the same channel as results, so that it arrives before them."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        _channel.send("Printed", text=text)
        return len(text)

    def fileno(self) -> int:
        return 2


def load(files: dict[str, str]) -> None:
    package = sys.modules["hutch"] = type(sys)("hutch")
    vars(package).update(_OBJECTS, function=function, Error=Error, Step=Step)
    package.__path__ = [f"{FOLDER}/hutch"]  # Shipped modules bring a file of Hutch's with them.
    vars(package).update(deps=FunctionProxy("deps"), stdlib=FunctionProxy("stdlib"))
    for name, code in files.items():
        path = os.path.join(FOLDER, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(binascii.a2b_base64(code))
    sys.path.insert(0, FOLDER)
    __import__("module")


def handle(request: dict[str, Any], signatures: str) -> Any:
    if "files" in request:
        load(request["files"])
    if "function" not in request:
        namespace: dict[str, Any] = {}
        exec(compile(signatures, "<string>", "exec"), namespace)
        return [namespace["describe"](each) for each in _functions.values()]
    _channel.can_call = True
    value = _functions[request["function"]](**decode(request["arguments"]))
    if hasattr(type(value), "__await__"):
        import asyncio

        value = asyncio.run(value)
    return encode(value)


def module_traceback(error: BaseException, origin: str) -> str:
    """With the module's own paths, and without the frames of this program."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith("<")]
    text = "".join(report.format()).replace(UnknownAttribute.__name__, "AttributeError")
    return text.replace(FOLDER, origin)


def main(signatures: str) -> None:
    _channel.open()
    sys.stdout = sys.stderr = Printer()
    origin = ""
    while True:
        request = _channel.requests.get()
        origin = request.get("origin", origin)
        try:
            _channel.send("Returned", value=handle(request, signatures))
        except BaseException as error:
            is_bug = isinstance(error, UnknownAttribute)
            if isinstance(error, Error) and not is_bug and "function" in request:
                _channel.send(
                    "Raised", message=str(error.message), hint=error.hint, kind=error.kind
                )
            else:
                _channel.send("Raised", message=module_traceback(error, origin))
