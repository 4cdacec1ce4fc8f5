"""Docker's programs on the runner, and how they are made to run in an image that lacks them."""

import os
import re
import shlex
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.sandbox.oci.runtime import find_program

ENGINE = ("dockerd", "containerd", "containerd-shim-runc-v2", "docker-proxy", "iptables")
OPTIONAL = ("docker-init", "ip6tables", "xz")
PLUGINS = ("docker-buildx", "docker-compose")
PLUGIN_FOLDER = "/usr/libexec/docker/cli-plugins"
LENT = "/.hutch/runner"
"""Where an environment has the copies of the runner's programs and libraries."""
INSTALL_HINT = (
    "Install them on the runner (`sudo apt-get install docker.io crun iptables`), or in the image."
)

_HEAD_BYTES = 8192
"""Linkers put the path of the loader right after the headers."""
_PLUGIN_FOLDERS = ":".join(
    f"/usr/{folder}/docker/cli-plugins"
    for folder in ("local/lib", "local/libexec", "lib", "libexec")
)


class Binary(NamedTuple):
    path: str
    loader: str | None
    """None for a static program."""
    libraries: tuple[str, ...]
    version: tuple[int, int]


def on_runner(name: str) -> Binary | None:
    """A script does not count, such as the one by which Podman answers to `docker`."""
    path = shutil.which(name, path=_PLUGIN_FOLDERS) or find_program(name)
    if path is None:
        return None
    status = os.stat(path)
    return _inspected(os.path.realpath(path), (status.st_size, status.st_mtime_ns))


def missing_on_runner() -> list[str]:
    return [name for name in (*ENGINE, "crun") if not on_runner(name)]


def lend(binary: Binary, layer: Path, path: str) -> None:
    """Fill a layer so that the program runs as `path`, whatever C library the image has."""
    command = Path(f"{layer}{path}")
    command.parent.mkdir(parents=True, exist_ok=True)
    if binary.loader is None:
        _copy(binary.path, command)
        return
    folder = f"{LENT}/{command.name}.d"
    os.makedirs(f"{layer}{folder}")
    files = {os.path.basename(each): each for each in binary.libraries}
    for name, source in (files | {"loader": binary.loader, command.name: binary.path}).items():
        _copy(source, Path(f"{layer}{folder}/{name}"))
    start = shlex.join([f"{folder}/loader", "--library-path", folder, f"{folder}/{command.name}"])
    command.write_text(f'#!/bin/sh\nexec {start} "$@"\n')
    command.chmod(0o755)


def _copy(source: str, target: Path) -> None:
    shutil.copyfile(source, target)
    target.chmod(0o755)


@lru_cache(maxsize=64)
def _inspected(path: str, version: tuple[int, int]) -> Binary | None:
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head.startswith(b"\x7fELF"):
        return None
    # `ldd` calls a program static if it has a loader and no library, as Go's can.
    loader = re.search(rb"/[\w/.-]*/ld-[\w.-]+\.so\.\d(?=\0)", head)
    listed = subprocess.run(
        ["ldd", path], capture_output=True, text=True, env={"PATH": SYSTEM_PATH}
    ).stdout
    libraries = re.findall(r"^\s*[^/\s]+ => (/\S+) \(0x", listed, re.MULTILINE)
    return Binary(path, loader[0].decode() if loader else None, tuple(libraries), version)
