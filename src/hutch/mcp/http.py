"""Streamable HTTP on loopback, behind a token."""

import hmac
import os
import secrets
import socket
from collections.abc import Callable

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from hutch.errors import Unavailable
from hutch.mcp.server import ToolServer
from hutch.util.user_dirs import state_folder

TOKEN_VARIABLE = "HUTCH_MCP_TOKEN"


def lasting_token() -> tuple[str, str]:
    """The token and where it is kept. It stays the same, so that a client's settings hold."""
    if chosen := os.environ.get(TOKEN_VARIABLE):
        return chosen, TOKEN_VARIABLE
    path = state_folder() / "mcp-token"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text().strip(), str(path)


async def serve_http(
    server: ToolServer, port: int, token: str, announce: Callable[[str], object]
) -> None:
    # Given a loopback host, the SDK refuses any other Host or Origin, which stops web pages.
    app = server.protocol.streamable_http_app(host="127.0.0.1")
    expected = f"Bearer {token}".encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await app(scope, receive, send)
        headers = Headers(scope=scope)
        if not hmac.compare_digest(headers.get("authorization", "").encode("latin-1"), expected):
            refusal = PlainTextResponse(
                "Send the token as `Authorization: Bearer TOKEN`.\n",
                401,
                {"WWW-Authenticate": "Bearer"},
            )
            return await refusal(scope, receive, send)
        await app(scope, receive, send)
        if scope["method"] == "DELETE" and "mcp-session-id" in headers:
            server.end_session(headers["mcp-session-id"])
        return None

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Unavailable(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}",
            hint="Give another port, or 0 for a free one.",
        ) from None
    with listener:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        config = uvicorn.Config(
            guarded, interface="asgi3", ws="none", log_level="warning", timeout_graceful_shutdown=2
        )
        await uvicorn.Server(config).serve([listener])
