"""Letting in only the page itself.

Environments serve their own pages on other ports of localhost. Browsers share cookies between
ports, so the token comes in a header, which only a script of the same origin can set.
"""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hutch.errors import Refused
from hutch.review.routing import API, error_response

# Any port, since `ssh -L` may forward from another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, hint = headers.get("host", ""), "Open the address that `hutch review` printed."
        if not _LOOPBACK.fullmatch(host):
            return error_response(Refused("this page is served only as localhost", hint=hint), 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return error_response(Refused("the request came from another page", hint=hint), 403)
        given = headers.get("authorization", "").encode("latin-1")
        if scope["path"].startswith(API) and not hmac.compare_digest(given, self._expected):
            return error_response(Refused("the token is missing or out of date", hint=hint), 401)
        return None
