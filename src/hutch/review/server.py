"""Listening on loopback, and opening the page in the user's browser."""

import html
import os
import secrets
import socket
import sys
import tempfile
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvicorn

from hutch.review.api import Api
from hutch.review.board import Board
from hutch.review.colours import Colours
from hutch.review.guard import Guard
from hutch.review.notes import NoteStore
from hutch.review.routing import application
from hutch.sdk.project import Project
from hutch.util.sockets import listen_on_loopback
from hutch.util.threads import start_thread

_DESKTOP_VARIABLES = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def serve(
    project: Project,
    chosen: Sequence[str],
    port: int,
    announce: Callable[[str], object],
    *,
    open_page: bool,
) -> None:
    """Until Ctrl-C. The requests that are under way are answered first."""
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listener = stack.enter_context(listen_on_loopback(port))
        colours = stack.enter_context(closing(Colours()))
        board = stack.enter_context(closing(Board(project)))
        notes = NoteStore(project)
        if not project.unreachable:
            notes.keep_only(board.summaries())

        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        address = f"http://127.0.0.1:{port}/#token={token}"
        announce(address)
        # Without a desktop, `webbrowser` would start a text browser in this terminal.
        if open_page and (sys.platform == "darwin" or any(map(os.getenv, _DESKTOP_VARIABLES))):
            start_thread(webbrowser.open, _redirect_file(stack, notes.folder, address).as_uri())

        app = Guard(application(Api(project, chosen, board, notes, colours)), token)
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            server_header=False,
        )
        _Server(config, board).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, board: Board) -> None:
        super().__init__(config)
        self._board = board

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._board.close()  # Answers the requests that wait for a change.
        await super().shutdown(sockets)


def _redirect_file(stack: ExitStack, folder: Path, address: str) -> Path:
    """A private file that leads to the address. Every user can read a browser's command line."""
    file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".html", dir=folder))  # noqa: SIM115
    target = html.escape(address)
    file.write(
        f'<!doctype html><meta http-equiv="refresh" content="0;url={target}">'
        f'<title>Hutch</title><a href="{target}">Open the review</a>'
    )
    file.flush()
    return Path(file.name)
