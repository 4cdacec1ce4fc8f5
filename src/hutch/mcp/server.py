"""Tool calls as MCP requests, with progress, cancellation and roots."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from hutch.core.records import Actor, Caller
from hutch.core.text import one_line
from hutch.core.version import VERSION
from hutch.integrations.agents.rules import RULES
from hutch.mcp.calls import MAX_CONCURRENT_CALLS, PROGRESS_SECONDS, ToolCall, content_of
from hutch.mcp.handshake import SERVER_NAME, tool_list
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox, ToolResult

Context = ServerRequestContext[Any]

_ROOTS_SECONDS = 30.0


class ToolServer:
    """`open_session` is called once for each connection, with the name of its client."""

    def __init__(
        self, open_session: Callable[[Caller], Session], patience: float | None = None
    ) -> None:
        self._open_session = open_session
        self._patience = patience
        self._toolboxes: dict[str | None, Toolbox] = {}
        self._threads = ThreadPoolExecutor(MAX_CONCURRENT_CALLS, "hutch-tool")
        self._slots = threading.Semaphore(MAX_CONCURRENT_CALLS)
        self.protocol: Server[Any] = Server(
            SERVER_NAME,
            version=VERSION,
            instructions=RULES,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self.protocol.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._forget_roots
        )

    def new_call(self, session_id: str | None, name: str, arguments: Mapping[str, Any]) -> ToolCall:
        """A call on a connection that has made a request before."""
        return ToolCall(self._toolboxes[session_id], name, arguments, self._patience, self._slots)

    def end_session(self, session_id: str | None) -> None:
        if toolbox := self._toolboxes.pop(session_id, None):
            toolbox.close()

    def disconnect_idle(self, session_ids: Iterable[str | None], seconds: float) -> None:
        """Stop counting these sessions as agents where they have made no call for `seconds`."""
        for session_id in session_ids:
            if toolbox := self._toolboxes.get(session_id):
                toolbox.session.disconnect_idle(seconds)

    def close(self) -> None:
        for session_id in list(self._toolboxes):
            self.end_session(session_id)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _toolbox(self, context: Context) -> Toolbox:
        session_id = context.request.headers.get("mcp-session-id") if context.request else None
        if session_id not in self._toolboxes:
            self._toolboxes[session_id] = Toolbox(
                self._open_session(Caller(Actor.AGENT, _client_name(context)))
            )
        return self._toolboxes[session_id]

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(tool_list(self._toolbox(context).tools))

    async def _call_tool(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        roots = (call.input_responses or {}).get("roots")
        folders = _folders(roots) if isinstance(roots, types.ListRootsResult) else []
        result = await self._run_tool(context, call, folders)
        capabilities = context.session.client_capabilities
        if result.needs_roots and roots is None and capabilities and capabilities.roots:
            if context.protocol_version >= "2026-07-28":  # Servers no longer send requests.
                return types.InputRequiredResult(input_requests={"roots": types.ListRootsRequest()})
            with suppress(MCPError, TimeoutError):
                request = context.session.send_request(
                    types.ListRootsRequest(), types.ListRootsResult
                )
                folders = _folders(await asyncio.wait_for(request, _ROOTS_SECONDS))
                if capabilities.roots.list_changed:  # Any other client is asked at every call.
                    self._toolbox(context).session.repositories.set_roots(folders)
                result = await self._run_tool(context, call, folders)
        return types.CallToolResult.model_validate(
            {"content": content_of(result), "isError": result.is_error}
        )

    async def _run_tool(
        self, context: Context, call: types.CallToolRequestParams, roots: Sequence[Path]
    ) -> ToolResult:
        tool_call = ToolCall(
            self._toolbox(context), call.name, call.arguments or {}, self._patience, self._slots
        )
        work = asyncio.get_running_loop().run_in_executor(self._threads, tool_call.run, roots)
        try:
            waited = 0.0
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                waited += PROGRESS_SECONDS
                await context.session.report_progress(waited, message=tool_call.progress)
        except BaseException:
            work.cancel()
            tool_call.cancel()
            raise
        return work.result()

    async def _forget_roots(self, context: Context, _: object) -> None:
        self._toolbox(context).session.repositories.set_roots([])


def _client_name(context: Context) -> str | None:
    parameters = context.session.client_params
    return one_line(parameters.client_info.name, 80) if parameters else None


def _folders(result: types.ListRootsResult) -> list[Path]:
    addresses = (urlsplit(str(root.uri)) for root in result.roots)
    return [Path(unquote(each.path)) for each in addresses if each.scheme == "file"]
