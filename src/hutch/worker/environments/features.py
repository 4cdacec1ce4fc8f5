"""Building a dev container: its features, the paths that stand in for its mounts, and daemons."""

import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from hutch.core.config import Config
from hutch.core.devcontainer import Feature
from hutch.core.paths import is_within
from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.errors import ConfigError, Error
from hutch.wire.messages.commands import Command
from hutch.worker.docker.underlay import SOCKET
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.users import mounted_user
from hutch.worker.layers.archives import apply_layer
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import FOLDER, Root
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.sandbox.job import Job, Sink, stop_together
from hutch.worker.sandbox.runtime import SHELL, Program, User
from hutch.worker.sandbox.sandbox import Sandbox

_FILES = "/tmp/dev-container-feature"
_INSTALL = "chmod -R 0755 . && ./install.sh"
_ENTRYPOINT_SECONDS = 30
_RETURNED = "hutch: the entry point has returned"


@contextmanager
def installer(
    resources: Resources, sandbox: Sandbox, config: Config, image: str, feature: Feature
) -> Iterator[Program]:
    """The program that installs a feature. Its files are in the sandbox during the block."""
    root, host = sandbox.overlay.root, resources.host
    root.make_folders(_FILES)
    with Root(root.open(_FILES, FOLDER)) as folder:
        for layer in host.images.get(feature.digest).layers:
            apply_layer(folder, host.layers.path(layer))
    arguments = dict(feature.arguments)
    for name in ("_REMOTE_USER", "_CONTAINER_USER"):
        arguments[f"{name}_HOME"] = ""
        with suppress(ConfigError):  # This feature may be the one that adds the user.
            arguments[f"{name}_HOME"] = mounted_user(arguments.get(name, ""), root).home
    command = Command(argv=[SHELL, "-c", _INSTALL], text="", cwd=_FILES)
    program = resources.program(command, image, User(), feature.env)
    # A feature is someone else's code, and the layer that it makes is shared.
    public = {name: it for name, it in program.variables.items() if name not in config.secrets}
    yield replace(program, variables=public | arguments)
    with suppress(Error):
        root.remove(_FILES)


def with_paths(
    store: LayerStore, stack: Stack, config: Config, user: User, before: Config | None = None
) -> Stack:
    """The stack, with a layer for those of the dev container's folders and links that it lacks.

    If it was built for the config `before`, what has taken the place of a link since then stays.
    """
    links, old = _links(config), _links(before) if before else {}
    if not (config.container.folders or links):
        return stack
    with store.draft() as draft:
        overlay = Overlay(store, stack, upper=draft)
        with closing(overlay), overlay.root.at("/", user.ids) as root:
            for path, target in links.items():
                if old.get(path) != target or not _exists(root, path):
                    # Without the image's own /var/run, it is the engine's link to /run.
                    is_run = is_within(path, "/var/run") and not _exists(root, "/var/run")
                    place = path.removeprefix("/var") if is_run else path
                    if not (is_run and before and _exists(root, place)):
                        root.symlink(place, target)
            for path in config.container.folders:
                with suppress(Error, OSError):  # The image or the branch has a file there.
                    root.make_folders(path)
        return (*stack, store.seal(draft)) if os.listdir(draft) else stack


def _links(config: Config) -> dict[str, str]:
    container, workdir = config.container, config.workdir
    links = {path: posixpath.normpath(f"{workdir}/{it}") for path, it in container.links.items()}
    if config.docker:
        links |= {it: SOCKET for it in container.sockets if SOCKET not in (it, f"/var{it}")}
    return {
        path: target
        for path, target in links.items()
        if not (is_within(path, workdir) or is_within(workdir, path))
    }


def _exists(root: Root, path: str) -> bool:
    with suppress(OSError):
        return bool(root.status(path, follow_links=False))
    return False


@contextmanager
def entrypoints_running(
    resources: Resources, sandbox: Sandbox, config: Config, image: str, sink: Sink
) -> Iterator[None]:
    """A feature's entry point may start a server that the create commands need."""
    jobs: list[Job] = []
    try:
        for each in config.container.start:
            if each.kind == "entrypoint":
                # The container, and so what the entry point started, ends with its first process.
                script = f"({each.script}\n); echo {_RETURNED}; while sleep 1000; do :; done"
                user = mounted_user(each.user or "", sandbox.overlay.root)
                command = Command(argv=[SHELL, "-c", script], text="")
                program = resources.program(command, image, user, config.env)
                jobs.append(_started(resources, sandbox, program, sink))
        yield
    finally:
        stop_together(jobs, EndedBy.STOP)
        for job in jobs:
            job.finished.wait()


def _started(resources: Resources, sandbox: Sandbox, program: Program, sink: Sink) -> Job:
    has_returned, line = threading.Event(), f"{_RETURNED}\n".encode()

    def on_output(stream: Stream, data: bytes) -> None:
        if line in data:
            has_returned.set()
        sink(stream, data.replace(line, b""))

    job = resources.launch(sandbox, program, on_output)
    has_returned.wait(_ENTRYPOINT_SECONDS)
    return job
