"""Answering tool calls without the SDK's dispatcher, which takes longer than a file step.

The SDK still decides all that depends on the protocol's version. A call comes this way only once
the SDK has answered one with the same protocol fields, and it gets the same envelope back.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hutch.mcp.calls import MOST_CALLS, PROGRESS_SECONDS, ToolCall
from hutch.util.threads import run_aside

Id = int | str
Begin = Callable[[str, Mapping[str, Any]], ToolCall]
Pass = Callable[[bytes], object]

_RESERVED = "io.modelcontextprotocol/"
_MOST_UNANSWERED = 256


class _Arguments(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}
    meta: dict[str, Any] = msgspec.field(default={}, name="_meta")

    @property
    def protocol(self) -> dict[str, Any]:
        return {key: value for key, value in self.meta.items() if key.startswith(_RESERVED)}


class _Request(Struct, tag_field="method", tag="tools/call", forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: Id
    params: _Arguments


class _Target(Struct, rename="camel"):
    request_id: Id


class _Cancellation(Struct, tag_field="method", tag="notifications/cancelled"):
    params: _Target


class _Reply(Struct):
    id: Id
    result: dict[str, Any]


_incoming = msgspec.json.Decoder[_Request | _Cancellation](_Request | _Cancellation)


@dataclass
class _Precedent:
    protocol: dict[str, Any]
    result: dict[str, Any]


@dataclass
class _Underway:
    call: ToolCall
    progress_token: Id | None
    began: float = field(default_factory=time.monotonic)


class Shortcut:
    """Stands between a client and the SDK. Each message is one line of JSON."""

    def __init__(self, begin: Begin, to_sdk: Pass, to_client: Pass) -> None:
        self._begin, self._to_sdk, self._to_client = begin, to_sdk, to_client
        self._precedent: _Precedent | None = None
        self._with_sdk: dict[Id, dict[str, Any]] = {}
        self._underway: dict[Id, _Underway] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        run_aside(self._report_progress)

    def from_client(self, line: bytes) -> None:
        try:
            message = _incoming.decode(line)
        except (ValueError, RecursionError):
            # It may change what a call means, as new roots do, so the next call queues behind it.
            with self._lock:
                self._precedent, self._with_sdk = None, {}
            self._to_sdk(line)
            return
        if isinstance(message, _Cancellation):
            self._cancel(message.params.request_id)
        elif self._take(message, line):
            return
        elif len(self._with_sdk) < _MOST_UNANSWERED:
            self._with_sdk[message.id] = message.params.protocol
        self._to_sdk(line)

    def from_sdk(self, line: bytes) -> None:
        with self._lock, suppress(ValueError):
            reply = msgspec.json.decode(line, type=_Reply)
            protocol = self._with_sdk.pop(reply.id, None)
            if protocol is not None and "content" in reply.result:
                self._precedent = _Precedent(protocol, reply.result | {"content": []})
        self._to_client(line)

    def close(self) -> None:
        self._closed.set()
        for id in list(self._underway):
            self._cancel(id)

    def _take(self, request: _Request, line: bytes) -> bool:
        precedent, given = self._precedent, request.params
        token = given.meta.get("progressToken")
        if (
            precedent is None
            or precedent.protocol != given.protocol
            or not isinstance(token, Id | None)
            or request.id in self._underway
            or len(self._underway) >= MOST_CALLS
        ):
            return False
        call = self._begin(given.name, given.arguments)
        self._underway[request.id] = _Underway(call, token)
        run_aside(lambda: self._answer(request.id, call, precedent, line))
        return True

    def _answer(self, id: Id, call: ToolCall, precedent: _Precedent, line: bytes) -> None:
        answer = call.run()
        with self._lock:
            if self._underway.pop(id, None) is None:
                return
        if answer.out_of_reach:  # Nothing was done, and the SDK can ask for the client's roots.
            self._to_sdk(line)
            return
        text = answer.text.encode(errors="replace").decode()
        result = {"content": [{"type": "text", "text": text}], "isError": answer.is_error}
        self._send(id=id, result=precedent.result | result)

    def _cancel(self, id: Id) -> None:
        with self._lock:
            self._with_sdk.pop(id, None)
            underway = self._underway.pop(id, None)
        if underway:
            underway.call.cancel()

    def _report_progress(self) -> None:
        while not self._closed.wait(PROGRESS_SECONDS):
            with self._lock:  # No progress may follow the answer.
                for each in list(self._underway.values()):
                    waited = time.monotonic() - each.began
                    if each.progress_token is not None and waited > PROGRESS_SECONDS / 4:
                        said = {"progress": round(waited, 1), "message": each.call.progress}
                        said["progressToken"] = each.progress_token
                        self._send(method="notifications/progress", params=said)

    def _send(self, **message: object) -> None:
        self._to_client(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")
