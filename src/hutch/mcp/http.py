"""Streamable HTTP on loopback, behind a token."""

import asyncio
import hmac
import os
import secrets
from collections.abc import Callable

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from hutch.mcp.expiry import SESSION_SECONDS, SessionExpiry
from hutch.mcp.server import ToolServer
from hutch.util.sockets import listen_on_loopback
from hutch.util.user_dirs import state_folder

TOKEN_VARIABLE = "HUTCH_MCP_TOKEN"


def lasting_token() -> tuple[str, str]:
    """The token and where it is kept. It persists, so that a client's settings stay valid."""
    if chosen := os.environ.get(TOKEN_VARIABLE):
        return chosen, TOKEN_VARIABLE
    path = state_folder() / "mcp-token"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text().strip(), str(path)


async def serve_http(
    server: ToolServer,
    port: int,
    token: str,
    announce: Callable[[str], object],
    *,
    keep_sessions: bool = False,
) -> None:
    """With `keep_sessions`, a session ends only when its client ends it."""
    # Given a loopback host, the SDK refuses any other Host or Origin, which stops web pages.
    app = server.protocol.streamable_http_app(
        host="127.0.0.1", session_idle_timeout=None if keep_sessions else SESSION_SECONDS
    )
    expiry = SessionExpiry(server, keep_sessions=keep_sessions)
    expected = f"Bearer {token}".encode()

    async def authenticated_app(scope: Scope, receive: Receive, send: Send) -> None:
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
        session_id = headers.get("mcp-session-id")
        with expiry.request(session_id):
            await app(scope, receive, send)
        if scope["method"] == "DELETE" and session_id is not None:
            server.end_session(session_id)
        return None

    with listen_on_loopback(port) as listener:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        config = uvicorn.Config(
            authenticated_app,
            interface="asgi3",
            ws="none",
            log_level="warning",
            timeout_graceful_shutdown=2,
        )
        expiring = asyncio.create_task(expiry.run())
        try:
            await uvicorn.Server(config).serve([listener])
        finally:
            expiring.cancel()
