"""`python -m hutch.worker.relay STATE` joins its standard streams to the worker there.

This is what `ssh`, `docker exec` and `kubectl exec` run. With `--stop` it ends the worker instead.
"""

import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error
from hutch.wire.frames import CHUNK
from hutch.wire.local import GREETING, reach_worker, running_worker, stop_worker


def relay(state: Path) -> None:
    worker = reach_worker(state)
    threading.Thread(target=_pass_input, args=(worker,), daemon=True).start()
    with suppress(OSError):
        data = GREETING
        while data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            data = worker.recv(CHUNK)


def _pass_input(worker: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, CHUNK):
            worker.sendall(data)
    worker.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    try:
        if "--stop" not in sys.argv:
            relay(Path(sys.argv[1]))
        elif running := running_worker(Path(sys.argv[1])):
            stop_worker(running)
    except (Error, OSError) as error:
        sys.exit(str(error))
