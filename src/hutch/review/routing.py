"""Turning requests into calls of `Api`, and serving the page's own files."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Any, get_type_hints

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hutch.core.text import size_text, valid_text
from hutch.errors import Error, InvalidInput, NotFound, TooLarge
from hutch.review.api import Api

API = "/api/"

_LARGEST_REQUEST = 16 << 20
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def application(api: Api) -> Starlette:
    """Each public method of `api` is `POST /api/NAME`, with its arguments as a JSON object."""
    calls = [_call(name, getattr(api, name)) for name in vars(Api) if not name.startswith("_")]
    page = [
        _file(each.name, each.read_bytes(), media_type)
        for each in files("hutch.review").joinpath("page").iterdir()
        if (media_type := _MEDIA_TYPES.get(PurePath(each.name).suffix))
    ]
    return Starlette(routes=[*calls, *page])


def error_response(error: Error, status: int) -> Response:
    message, hint = valid_text(error.message), valid_text(error.hint or "")
    return _json({"kind": type(error).__name__, "message": message, "hint": hint}, status)


def _file(name: str, contents: bytes, media_type: str) -> Route:
    async def endpoint(_: Request) -> Response:
        return Response(contents, media_type=media_type)

    return Route(f"/{name.removesuffix('index.html')}", endpoint)


def _call(name: str, method: Callable[..., object]) -> Route:
    fields = [each for each in get_type_hints(method).items() if each[0] != "return"]
    decoder = msgspec.json.Decoder(msgspec.defstruct(name, fields, forbid_unknown_fields=True))

    def answer(body: bytearray) -> Response:
        try:
            arguments: Any = decoder.decode(body)
        except (ValueError, msgspec.DecodeError) as error:
            raise InvalidInput(f"the request is not valid: {error}") from None
        try:
            return _json(method(**msgspec.structs.asdict(arguments)))
        except OSError as error:
            raise Error(str(error)) from None

    async def endpoint(request: Request) -> Response:
        try:
            return await run_in_threadpool(answer, await _body(request))
        except Error as error:
            return error_response(error, 404 if isinstance(error, NotFound) else 400)
        except ClientDisconnect:
            return Response(status_code=400)

    return Route(API + name, endpoint, methods=["POST"])


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_REQUEST:
            raise TooLarge(f"the request is over {size_text(_LARGEST_REQUEST)}")
    return body


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
