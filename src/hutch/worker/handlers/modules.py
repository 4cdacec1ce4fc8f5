"""Module code runs on the worker's own Python, so that an environment's image needs none."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from resource import RLIMIT_CORE, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC

from hutch.core.config import Limits
from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.core.text import size_text
from hutch.errors import Error
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.messages.runs import RunPython
from hutch.worker.environments.programs import rlimits_for
from hutch.worker.environments.scaffold import init_binds
from hutch.worker.handlers import handles
from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.sandbox.runtime import INIT, Program
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import linux
from hutch.worker.system.cgroups import Cgroup
from hutch.worker.worker import Worker

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/nix/store")
_LIBRARY_CACHE = "/etc/ld.so.cache"
_LIMITS = {RLIMIT_DATA: 2 << 30, RLIMIT_FSIZE: 1 << 30, RLIMIT_NPROC: 512, RLIMIT_CORE: 0}
_VARIABLES = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "LANG": "C.UTF-8", "MALLOC_ARENA_MAX": "2"}


@handles(RunPython)
def run_python(worker: Worker, request: RunPython, channel: Channel) -> int:
    def send(stream: Stream, data: bytes) -> None:
        with suppress(Error):
            channel.send(data, stream)

    def receive() -> Iterator[bytes]:
        with suppress(Error):
            yield from channel.chunks()

    runtime = worker.runtime()
    python, folders = _own_python()
    argv = [python, "-I", "-S", "-B", "-X", "utf8", "-c", request.program]
    program = Program(argv, _VARIABLES, "/tmp", has_input=True, rlimits=_rlimits(request.limits))
    binds = [*init_binds(runtime), *(Bind(path, path) for path in folders)]
    with (
        closing(Cgroup(request.limits)) as cgroup,
        linux.descriptor(linux.empty_network()) as network,
        Sandbox(worker.layers, _bare_root(worker.layers), binds) as sandbox,
    ):
        namespace = f"/proc/{os.getpid()}/fd/{network}"
        job = sandbox.run_alone(runtime, program, namespace, cgroup, send)
        channel.on_close(lambda: job.kill(EndedBy.CANCEL))
        start_thread(job.feed, receive())
        job.finished.wait()
        if cgroup.memory_kills():
            limit = size_text(cgroup.size.memory)
            send(Stream.STDERR, f"It ran out of memory: `limits.memory` is {limit}.\n".encode())
    return job.exit_code or 0


def _rlimits(limits: Limits) -> dict[int, int]:
    asked = rlimits_for(limits)
    return {kind: min(most, asked.get(kind, most)) for kind, most in _LIMITS.items()}


@cache
def _own_python() -> tuple[str, list[str]]:
    """The interpreter, and what it needs. Not all of its prefix, which may be a home folder."""
    python = os.path.realpath(sys.executable)
    libraries = [os.path.realpath(f"{sys.base_prefix}/{name}") for name in ("lib", sys.platlibdir)]
    paths = [path for path in _SYSTEM if os.path.isdir(path) and not os.path.islink(path)]
    for path in (python, *libraries):
        if os.path.exists(path) and not any(Path(path).is_relative_to(each) for each in paths):
            paths.append(path)
    return python, paths


def _bare_root(store: LayerStore) -> Stack:
    links = {path: os.readlink(path) for path in _SYSTEM if os.path.islink(path)}
    with store.building(key := f"modules {_own_python()} {links}"):
        if not (stack := store.recall(key)):
            with store.draft() as draft:
                for folder in ("proc", "dev", "sys", "tmp", "etc", os.path.dirname(INIT)[1:]):
                    (draft / folder).mkdir()
                for path, target in links.items():
                    os.symlink(target, draft / os.path.basename(path))
                with suppress(FileNotFoundError):
                    shutil.copyfile(_LIBRARY_CACHE, f"{draft}{_LIBRARY_CACHE}")
                store.remember(key, stack := (store.seal(draft),))
        return stack
