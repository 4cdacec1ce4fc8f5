"""What tests of `docker = true` need: images in a local registry, and testcontainers."""

import io
import shutil
import sys
import tarfile
import zlib
from contextlib import contextmanager
from pathlib import Path

from hutch.worker.docker.programs import ENGINE, on_runner
from tests.support import images
from tests.support.cache import cached, program, run
from tests.support.installs import SYSTEM_PYTHON

TESTCONTAINERS = "testcontainers==4.15.0"
REAPER = "testcontainers/ryuk:0.8.1"

# The real reaper's image is only in a public registry. This one does its work in the same way:
# it is told a label on port 8080, and then removes that label's containers through the socket.
_REAP = r"""#!/bin/sh
api() { printf '%s HTTP/1.0\r\n\r\n' "$1" | socat -t 20 - UNIX:/var/run/docker.sock,shut-none; }
if [ -z "$1" ]; then
    echo "reaper Started!"
    exec socat -t 30 TCP-LISTEN:8080,fork EXEC:"$0 session"
fi
label=$(tr -d '\r\n' | cut -d= -f2-)
[ -n "$label" ] || exit
for id in $(api "GET /containers/json?filters={\"label\":[\"$label\"]}" | grep -o '"Id":"[^"]*'); do
    api "DELETE /containers/${id##*\"}?force=1" >/dev/null
done
"""


def testcontainers_package():
    """A folder for PYTHONPATH."""

    def make(path):
        pip = (sys.executable, "-m", "pip", "--python", SYSTEM_PYTHON, "install", "--quiet")
        run(*pip, "--target", path, TESTCONTAINERS, umask=0o022)

    return cached(TESTCONTAINERS.replace("==", "-"), make)


def engine_tar():
    """Busybox with this machine's engine and client, and no crun."""

    def make(path):
        with _busybox_with(path, *ENGINE, "docker") as archive:
            archive.add(next(Path("/usr/lib").glob("*/xtables")))

    return cached("engine.tar", make)


def reaper_archive():
    def make(path):
        with _busybox_with(path, "socat") as archive:
            script = tarfile.TarInfo("bin/reap")
            script.size, script.mode = len(_REAP), 0o755
            archive.addfile(script, io.BytesIO(_REAP.encode()))

    return images.image_archive(
        cached(f"reaper-{zlib.crc32(_REAP.encode()):x}.tar", make), REAPER, "/bin/reap"
    )


@contextmanager
def _busybox_with(path, *names):
    shutil.copy(images.busybox_tar(), path)
    with tarfile.open(path, "a", dereference=True) as archive:
        binaries = {name: on_runner(name) for name in names}
        for name, binary in binaries.items():
            archive.add(binary.path, f"usr/bin/{name}")
        needed = {file for each in binaries.values() for file in (each.loader, *each.libraries)}
        for file in needed - {None}:
            archive.add(file)
        yield archive


def publish(registry, archive, name):
    """Returns the registry's address inside an environment."""
    target = f"docker://{registry}/{name}"
    run(program("skopeo"), "copy", "--dest-tls-verify=false", f"docker-archive:{archive}", target)
    return registry.replace("127.0.0.1", "host.hutch.internal")
