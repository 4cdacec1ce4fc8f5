"""Answering tool calls without the SDK's dispatcher, which takes longer than a file step.

The SDK still decides all that depends on the protocol's version. A call takes this path only once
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

from hutch.mcp.calls import MAX_CONCURRENT_CALLS, PROGRESS_SECONDS, ToolCall, content_of
from hutch.util.threads import run_in_pool

Id = int | str
NewCall = Callable[[str, Mapping[str, Any]], ToolCall]
Send = Callable[[bytes], object]

_RESERVED = "io.modelcontextprotocol/"
_MAX_AWAITED_REPLIES = 256


class _CallParams(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}
    meta: dict[str, Any] = msgspec.field(default={}, name="_meta")

    @property
    def protocol(self) -> dict[str, Any]:
        return {key: value for key, value in self.meta.items() if key.startswith(_RESERVED)}


class _Request(Struct, tag_field="method", tag="tools/call", forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: Id
    params: _CallParams


class _CancelledParams(Struct, rename="camel"):
    request_id: Id


class _Cancellation(Struct, tag_field="method", tag="notifications/cancelled"):
    params: _CancelledParams


class _Reply(Struct):
    id: Id
    result: dict[str, Any]


_incoming = msgspec.json.Decoder[_Request | _Cancellation](_Request | _Cancellation)


@dataclass
class _Template:
    """The protocol fields of a call that the SDK answered, and its result without the content."""

    protocol: dict[str, Any]
    result: dict[str, Any]


@dataclass
class _RunningCall:
    call: ToolCall
    progress_token: Id | None
    started: float = field(default_factory=time.monotonic)


class FastPath:
    """Sits between a client and the SDK. Each message is one line of JSON."""

    def __init__(self, new_call: NewCall, to_sdk: Send, to_client: Send) -> None:
        self._new_call, self._to_sdk, self._to_client = new_call, to_sdk, to_client
        self._template: _Template | None = None
        self._sent_to_sdk: dict[Id, dict[str, Any]] = {}
        self._running: dict[Id, _RunningCall] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        run_in_pool(self._report_progress)

    def from_client(self, line: bytes) -> None:
        try:
            message = _incoming.decode(line)
        except (ValueError, RecursionError):
            # It may change what a call means, as new roots do, so the next call queues behind it.
            with self._lock:
                self._template, self._sent_to_sdk = None, {}
            self._to_sdk(line)
            return
        if isinstance(message, _Cancellation):
            self._cancel(message.params.request_id)
        elif self._try_start(message, line):
            return
        elif len(self._sent_to_sdk) < _MAX_AWAITED_REPLIES:
            self._sent_to_sdk[message.id] = message.params.protocol
        self._to_sdk(line)

    def from_sdk(self, line: bytes) -> None:
        with self._lock, suppress(ValueError):
            reply = msgspec.json.decode(line, type=_Reply)
            protocol = self._sent_to_sdk.pop(reply.id, None)
            if protocol is not None and "content" in reply.result:
                self._template = _Template(protocol, reply.result | {"content": []})
        self._to_client(line)

    def close(self) -> None:
        self._closed.set()
        for id in list(self._running):
            self._cancel(id)

    def _try_start(self, request: _Request, line: bytes) -> bool:
        template, given = self._template, request.params
        token = given.meta.get("progressToken")
        if (
            template is None
            or template.protocol != given.protocol
            or not isinstance(token, Id | None)
            or request.id in self._running
            or len(self._running) >= MAX_CONCURRENT_CALLS
        ):
            return False
        call = self._new_call(given.name, given.arguments)
        self._running[request.id] = _RunningCall(call, token)
        run_in_pool(lambda: self._run(request.id, call, template, line))
        return True

    def _run(self, id: Id, call: ToolCall, template: _Template, line: bytes) -> None:
        outcome = call.run()
        with self._lock:
            if self._running.pop(id, None) is None:
                return
        if outcome.needs_roots:  # Nothing was done, and the SDK can ask for the client's roots.
            self._to_sdk(line)
            return
        result = {"content": content_of(outcome), "isError": outcome.is_error}
        self._send(id=id, result=template.result | result)

    def _cancel(self, id: Id) -> None:
        with self._lock:
            self._sent_to_sdk.pop(id, None)
            running = self._running.pop(id, None)
        if running:
            running.call.cancel()

    def _report_progress(self) -> None:
        while not self._closed.wait(PROGRESS_SECONDS):
            with self._lock:  # No progress may follow the answer.
                for each in list(self._running.values()):
                    waited = time.monotonic() - each.started
                    if each.progress_token is not None and waited > PROGRESS_SECONDS / 4:
                        params = {"progress": round(waited, 1), "message": each.call.progress}
                        params["progressToken"] = each.progress_token
                        self._send(method="notifications/progress", params=params)

    def _send(self, **message: object) -> None:
        self._to_client(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")
