"""`python -m hutch.worker.relay STATE` connects its standard streams to the worker there.

This is what `ssh`, `docker exec` and `kubectl exec` run. With `--stop` it stops the worker instead.
"""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error
from hutch.util.relay import copy_from_socket, copy_to_socket
from hutch.util.threads import start_thread
from hutch.wire.frames import CHUNK
from hutch.wire.local import GREETING, reach_worker, stop_local_worker


def relay(state: Path) -> None:
    worker = reach_worker(state)
    start_thread(_copy_input, worker)
    with suppress(OSError):
        _write_output(GREETING)
        copy_from_socket(worker, _write_output)


def _copy_input(worker: socket.socket) -> None:
    with suppress(OSError):
        copy_to_socket(iter(lambda: os.read(0, CHUNK), b""), worker)
    with suppress(OSError):
        worker.shutdown(socket.SHUT_RDWR)


def _write_output(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        if "--stop" in sys.argv:
            stop_local_worker(Path(sys.argv[1]))
        else:
            relay(Path(sys.argv[1]))
    except (Error, OSError) as error:
        sys.exit(str(error))
