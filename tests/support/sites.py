"""Web servers that note what reaches them."""

import json
import os
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hutch.worker.gateway.certificate_authority import Authority


@cache
def authority():
    """Signs the sites' certificates. Tests make the user's machine trust it."""
    return Authority()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


class Site:
    """Answers `hello from HOST`, unless `routes` has a function for the path's first folder.

    With `tls`, an `Authority`, it has a certificate for whichever name it is asked for.
    """

    def __init__(self, *, tls=None, listener=None):
        self.seen = []
        self.connections = 0
        self.routes = {"echo": _echo, "zeros": _zeros}
        self._tls = tls
        self._server = _Server(("127.0.0.1", 0), _Handler, bind_and_activate=not listener)
        if listener:
            self._server.socket.close()
            self._server.socket = listener
        self._server.site = self
        self.port = self._server.socket.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.socket.close()

    def url(self, host, path="/"):
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    @property
    def targets(self):
        return [each.target for each in self.seen]

    def serve_git(self, folder):
        """The repositories in `folder`, under /git."""

        def backend(handler, seen):
            path, _, query = seen.target.removeprefix("/git").partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": seen.method,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": seen.headers.get("content-type", ""),
                "REMOTE_USER": "test",
            }
            done = subprocess.run(
                ["git", "http-backend"], input=seen.body, env=variables, capture_output=True
            )
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            handler.reply(
                body, headers=dict(each.split(": ") for each in head.decode().split("\r\n"))
            )

        self.routes["git"] = backend

    def _secure(self, stream):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

        def choose(secured, name, _):
            secured.context = self._tls.server_context(name or "127.0.0.1")

        context.sni_callback = choose
        return context.wrap_socket(stream, server_side=True)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, stream, address):
        self.site.connections += 1
        with suppress(OSError), self.site._secure(stream) if self.site._tls else stream as ready:
            _Handler(ready, address, self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, self._body())
        self.server.site.seen.append(seen)
        if route := self.server.site.routes.get([*self.path.partition("?")[0].split("/"), ""][1]):
            route(self, seen)
        else:
            self.reply(f"hello from {headers.get('host', '').partition(':')[0]}\n".encode())

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)


def _echo(handler, seen):
    body = seen.body or json.dumps(seen.headers).encode()
    handler.reply(body, headers={"X-Echo": seen.headers.get("authorization")})


def _zeros(handler, seen):
    """/zeros/N is N megabytes."""
    megabytes, piece = int(seen.target.rpartition("/")[2]), bytes(1 << 20)
    handler.reply(b"", headers={"Content-Length": megabytes << 20})
    for _ in range(megabytes):
        handler.wfile.write(piece)
