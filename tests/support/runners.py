"""Each kind of runner, on a real server, added as a user would add it."""

import os
import socket
import sys
import sysconfig
import zlib
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tests.support import images, kubernetes, servers
from tests.support.cache import cached
from tests.support.commands import run_hutch
from tests.support.homes import scratch_home
from tests.support.kubernetes import BASE_IMAGE


@dataclass
class Place:
    """`variables` lead Hutch to the runner. Its worker can reach what `listen()` returns."""

    runner: str
    variables: dict[str, str]
    listen: Callable[[], socket.socket]
    server: Any

    def cli(self, *args, **options):
        return run_hutch(*args, env=self.variables | options.pop("env", {}), **options)


@contextmanager
def local():
    with _place("local", None, {}) as place:
        yield place


@contextmanager
def docker():
    with servers.docker() as engine, _container_place(engine) as place:
        yield place


@contextmanager
def podman():
    with servers.rootless_podman() as engine, _container_place(engine) as place:
        yield place


@contextmanager
def ssh():
    with (
        servers.sshd() as server,
        _place("ssh://server", server, {"HUTCH_SSH": server.command}) as place,
    ):
        yield place


@contextmanager
def cluster(workers=2):
    with kubernetes.cluster() as server:
        server.add_namespace("agents", volumes=workers)
        options = (
            f"--base-image={BASE_IMAGE}",
            f"--workers={workers}",
            "--cpus=100m",
            "--memory=256Mi",
        )
        with _place("kubernetes://test/agents", server, server.variables, *options) as place:
            yield place


def _container_place(engine):
    with open(images.image_archive(images.debian_tar(), BASE_IMAGE), "rb") as archive:
        engine.run("load", stdin=archive)
    return _place(engine.name, engine, engine.variables, f"--base-image={BASE_IMAGE}")


def share_bundles(home):
    """Packing a worker takes seconds, and gives the same for each runner."""
    libraries = sorted(os.listdir(sysconfig.get_path("purelib")))
    name = f"bundles-{zlib.crc32(repr([sys.prefix, libraries]).encode()):x}"
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "runners").mkdir()
    (home / "runners/bundles").symlink_to(cached(name, os.mkdir))


@contextmanager
def _place(runner, server, variables, *options):
    def listen():
        if hasattr(server, "address"):
            return server.host.listen(server.address)
        return socket.create_server(("127.0.0.1", 0))

    with scratch_home() as home:
        share_bundles(home)
        place = Place(runner, {**variables, "HUTCH_HOME": os.fspath(home)}, listen, server)
        place.cli("runner", "add", runner, *options)
        yield place
