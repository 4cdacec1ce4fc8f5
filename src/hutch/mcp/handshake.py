"""Answering a client up to its tool list without the SDK, which takes most of a start to import.

Only requests that the SDK is known to accept are answered here. It is given the same messages
afterwards, so that it knows the client, and its answers to them are dropped.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from hutch.core.version import VERSION
from hutch.integrations.agents.rules import RULES
from hutch.tools.definition import Tool

Json = dict[str, Any]

SERVER_NAME = "hutch"

_SERVER = {"name": SERVER_NAME, "version": VERSION}
_DESCRIPTION = {"capabilities": {"tools": {"listChanged": False}}, "instructions": RULES}
_STATELESS_VERSION = "2026-07-28"
_STATELESS_FIELDS = {
    "cacheScope": "private",
    "resultType": "complete",
    "ttlMs": 0,
    "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER},
}


class _Strict(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _Client(_Strict):
    name: str
    version: str
    title: str | None = None
    description: str | None = None
    website_url: str | None = None


class _Roots(_Strict):
    list_changed: bool = False


class _Capabilities(_Strict):
    roots: _Roots | None = None
    elicitation: dict[str, Json] = {}
    experimental: dict[str, Json] = {}
    extensions: dict[str, Json] = {}
    sampling: dict[str, Json] = {}


class _Meta(_Strict):
    progress_token: int | str | None = None


class _StatelessMeta(_Meta, kw_only=True):
    version: str = field(name="io.modelcontextprotocol/protocolVersion")
    client: _Client = field(name="io.modelcontextprotocol/clientInfo")
    capabilities: _Capabilities = field(name="io.modelcontextprotocol/clientCapabilities")


class _Params(_Strict):
    meta: _Meta | None = field(default=None, name="_meta")


class _StatelessParams(_Strict):
    meta: _StatelessMeta = field(name="_meta")


class _InitializeParams(_Params, kw_only=True):
    protocol_version: Literal["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
    capabilities: _Capabilities
    client_info: _Client


class _Message(_Strict):
    jsonrpc: Literal["2.0"]
    method: str
    id: int | str | UnsetType = UNSET
    params: Json = {}


class _Reply(Struct):
    id: str


class Handshake:
    """Each message is one line of JSON."""

    def __init__(self, list_tools: Callable[[], Sequence[Tool]]) -> None:
        self.for_sdk: list[bytes] = []
        """All that was read. Requests that have been answered have new ids."""
        self._list_tools = list_tools
        self._repeated_ids: set[str] = set()
        self._is_initialized = self._is_stateless = False

    def answers(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Reads up to the request for the tool list, or the first message that needs the SDK."""
        for line in lines:
            try:
                message = msgspec.json.decode(line, type=_Message)
                if message.id is UNSET and message.method == "notifications/initialized":
                    self.for_sdk.append(line)
                    continue
                result = None if message.id is UNSET else self._result(message)
            except (ValueError, RecursionError):
                result = None
            if result is None:
                self.for_sdk.append(line)
                return
            yield _line({"jsonrpc": "2.0", "id": message.id, "result": result})
            message.id = os.urandom(12).hex()  # The client is now free to use its own again.
            self._repeated_ids.add(message.id)
            self.for_sdk.append(_line(message))
            if message.method == "tools/list":
                return

    def is_repeated(self, line: bytes) -> bool:
        """Whether this message of the SDK's answers a request that was answered here."""
        if self._repeated_ids:
            with suppress(ValueError, KeyError):
                self._repeated_ids.remove(msgspec.json.decode(line, type=_Reply).id)
                return True
        return False

    def _result(self, request: _Message) -> Json | None:
        if self._is_initialized:
            msgspec.convert(request.params, _Params)
            return self._tool_list() if request.method == "tools/list" else None
        if request.method == "initialize" and not self._is_stateless:
            version = msgspec.convert(request.params, _InitializeParams).protocol_version
            self._is_initialized = True
            return {**_DESCRIPTION, "protocolVersion": version, "serverInfo": _SERVER}
        if msgspec.convert(request.params, _StatelessParams).meta.version != _STATELESS_VERSION:
            return None
        self._is_stateless = True
        if request.method == "server/discover":
            return {**_DESCRIPTION, "supportedVersions": [_STATELESS_VERSION], **_STATELESS_FIELDS}
        return self._tool_list() | _STATELESS_FIELDS if request.method == "tools/list" else None

    def _tool_list(self) -> Json:
        return tool_list(self._list_tools())


def tool_list(tools: Iterable[Tool]) -> Json:
    """As MCP spells it."""
    return {
        "tools": [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.schema,
                "annotations": {"readOnlyHint": tool.read_only},
            }
            for tool in tools
        ]
    }


def _line(message: object) -> bytes:
    return msgspec.json.encode(message) + b"\n"
