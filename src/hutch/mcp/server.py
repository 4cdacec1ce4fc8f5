"""Tool calls as MCP requests, with progress, cancellation and roots."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from hutch.core.records import Caller
from hutch.core.text import one_line
from hutch.core.version import VERSION
from hutch.integrations.agents.rules import RULES
from hutch.mcp.calls import MOST_CALLS, PROGRESS_SECONDS, ToolCall
from hutch.tools.session import Session
from hutch.tools.toolbox import Answer, Toolbox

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
        self._threads = ThreadPoolExecutor(MOST_CALLS, "hutch-tool")
        self.protocol: Server[Any] = Server(
            "hutch",
            version=VERSION,
            instructions=RULES,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self.protocol.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._forget_roots
        )

    def begin(self, key: str | None, name: str, arguments: Mapping[str, Any]) -> ToolCall:
        """A call on a connection that has made a request before."""
        return ToolCall(self._toolboxes[key], name, arguments, self._patience)

    def end_session(self, key: str | None) -> None:
        if toolbox := self._toolboxes.pop(key, None):
            toolbox.close()

    def close(self) -> None:
        for key in list(self._toolboxes):
            self.end_session(key)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _toolbox(self, context: Context) -> Toolbox:
        key = context.request.headers.get("mcp-session-id") if context.request else None
        if key not in self._toolboxes:
            self._toolboxes[key] = Toolbox(self._open_session(Caller("agent", _client(context))))
        return self._toolboxes[key]

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.schema,
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in self._toolbox(context).tools
            ]
        )

    async def _call_tool(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        reach = self._toolbox(context).session.reach
        roots = (call.input_responses or {}).get("roots")
        if isinstance(roots, types.ListRootsResult):
            reach.set_roots(_folders(roots))
        answer = await self._answer(context, call)
        capabilities = context.session.client_capabilities
        if answer.out_of_reach and roots is None and capabilities and capabilities.roots:
            if context.protocol_version >= "2026-07-28":  # Servers no longer send requests.
                return types.InputRequiredResult(input_requests={"roots": types.ListRootsRequest()})
            with suppress(MCPError, TimeoutError):
                asking = context.session.send_request(
                    types.ListRootsRequest(), types.ListRootsResult
                )
                reach.set_roots(_folders(await asyncio.wait_for(asking, _ROOTS_SECONDS)))
                answer = await self._answer(context, call)
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=answer.text)], is_error=answer.is_error
        )

    async def _answer(self, context: Context, call: types.CallToolRequestParams) -> Answer:
        begun = ToolCall(self._toolbox(context), call.name, call.arguments or {}, self._patience)
        work = asyncio.get_running_loop().run_in_executor(self._threads, begun.run)
        try:
            waited = 0.0
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                waited += PROGRESS_SECONDS
                await context.session.report_progress(waited, message=begun.progress)
        except BaseException:
            work.cancel()
            begun.cancel()
            raise
        return work.result()

    async def _forget_roots(self, context: Context, _: object) -> None:
        self._toolbox(context).session.reach.set_roots([])


def _client(context: Context) -> str | None:
    greeting = context.session.client_params
    return one_line(greeting.client_info.name, 80) if greeting else None


def _folders(result: types.ListRootsResult) -> list[Path]:
    addresses = (urlsplit(str(root.uri)) for root in result.roots)
    return [Path(unquote(each.path)) for each in addresses if each.scheme == "file"]
