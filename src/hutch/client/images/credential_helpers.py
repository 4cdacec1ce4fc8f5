"""Running the user's credential helpers for skopeo, outside the limits that it runs under.

A helper may need the user's own proxy or a cloud's metadata service, and may start a daemon that
outlives skopeo. So skopeo finds scripts under the helpers' names, which pass each call to Hutch.
"""

import json
import os
import shlex
import socketserver
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

from hutch.util.threads import start_thread

_PREFIX = "docker-credential-"
_CLIENT = """import json, socket, sys
with socket.socket(socket.AF_UNIX) as stream:
    stream.connect(sys.argv[1])
    stream.sendall(json.dumps([sys.argv[2:], sys.stdin.read()]).encode() + b"\\n")
    code, output, errors = json.load(stream.makefile("rb"))
sys.stdout.write(output)
sys.stderr.write(errors)
sys.exit(code)"""


@contextmanager
def forwarded_helpers() -> Iterator[dict[str, str]]:
    """Yield the variables that make a program find the scripts."""
    names = {name for each in os.get_exec_path() for name in glob(f"{_PREFIX}*", root_dir=each)}
    if not names:
        yield {}
        return
    with (
        TemporaryDirectory(prefix="hutch-") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", _Handler) as server,
    ):
        server.daemon_threads = True
        for name in names:
            argv = [sys.executable, "-I", "-S", "-c", _CLIENT, f"{folder}/socket", name]
            (script := Path(folder, name)).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
            script.chmod(0o700)
        start_thread(server.serve_forever, 0.02)
        try:
            yield {"PATH": os.pathsep.join([folder, *os.get_exec_path()])}
        finally:
            server.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        argv, given = json.loads(self.rfile.readline())
        try:
            done = subprocess.run(
                argv, input=given, capture_output=True, text=True, errors="replace"
            )
            answer = [done.returncode, done.stdout, done.stderr]
        except OSError as error:
            answer = [1, f"cannot run {argv[0]}: {error.strerror}", ""]
        self.wfile.write(json.dumps(answer).encode())
