"""An environment's engine across its mounts: a daemon for each, and the data that they share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from hutch.core.config import Config
from hutch.core.records import EndedBy
from hutch.core.text import size_text
from hutch.errors import ConfigError, Refused, Unavailable
from hutch.worker.docker.daemon import Confinement, Daemon
from hutch.worker.docker.data import Data
from hutch.worker.docker.underlay import SOCKET, underlay
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree
from hutch.worker.system.disk import tree_size
from hutch.worker.system.id_maps import has_many_ids
from hutch.worker.system.reserve import SLACK, Space

DATA_NAME = "docker:data"
"""A step has the data among that of its services, under this name that no service can have."""


def check_config(config: Config) -> None:
    """Raise if this worker cannot give such an environment an engine."""
    if not config.docker:
        return
    if writable := [mount.to for mount in config.mounts if mount.writable]:
        raise ConfigError(
            f"`docker` cannot be used with the writable mount at {writable[0]}, "
            "since an engine could leave a setuid program on your machine",
            hint="Make the mount read-only, or remove `docker`.",
        )
    if not has_many_ids():
        raise Unavailable(
            "`docker` needs subordinate ids, and this runner has none",
            hint="`hutch doctor` says how to get them.",
        )


class Engine:
    """Calls that use the data are made one at a time, between the environment's commits."""

    def __init__(self, store: LayerStore, confinement: Callable[[Sink], Confinement]) -> None:
        self._store = store
        self._confinement = confinement
        self._daemons: dict[Sandbox, Daemon] = {}
        self._data: Data | None = None
        self._writer: Daemon | None = None
        """The one whose writes may not all be captured."""

    @property
    def may_have_changes(self) -> bool:
        return self._writer is not None

    @property
    def layers(self) -> Stack:
        return data.stack if (data := self._data) else ()

    @property
    def job(self) -> Job | None:
        return writer.job if (writer := self._writer) else None

    def mount(
        self,
        gateway: EnvironmentGateway,
        make: Callable[[Stack, Bind], Sandbox],
        *,
        lends_programs: bool,
    ) -> Sandbox:
        """`make` is given the layers to mount below the others, and one more bind."""
        below, daemon = underlay(self._store, lends_programs=lends_programs), Daemon(gateway)
        try:
            sandbox = daemon.sandbox = make(below, Bind(SOCKET, daemon.socket.path))
        except BaseException:
            daemon.socket.close()
            raise
        self._daemons[sandbox] = daemon
        sandbox.on_close = lambda: self._daemons.pop(sandbox).socket.close()
        return sandbox

    def daemon(self, sandbox: Sandbox) -> Daemon | None:
        return self._daemons.get(sandbox)

    @contextmanager
    def serving_build(self, sandbox: Sandbox, recorded: Stack) -> Iterator[None]:
        """Let `install` use the engine, which then ends with the block."""
        if (daemon := self.daemon(sandbox)) is None:
            yield
            return

        def start() -> None:
            restored = None if self.has_data_of(recorded) else Data(self._store, recorded)
            self.launch(daemon, restored, lambda *_: None)

        daemon.on_first_use = start
        yield
        daemon.stop()

    def has_data_of(self, recorded: Stack) -> bool:
        return self._data is not None and self._data.recorded == recorded

    def launch(self, daemon: Daemon, restored: Data | None, sink: Sink) -> Job:
        """Start on data that has just been `restored`, or else on what the last daemon left."""
        if restored:
            self.close()
            self._data = restored
        if self._data is None or not daemon.sandbox.is_open:
            raise Refused("the environment has changed meanwhile", hint="Try again.")
        daemon.sandbox.also_writes(self._data.folder)
        self._writer = daemon
        return daemon.launch(self._confinement(sink), self._data.folder)

    def snapshot(
        self, held: dict[str, Stack], room: int | None, note: Callable[[str], None]
    ) -> dict[str, Stack]:
        """`held`, with the data as it is now. Changes that are larger than `room` are dropped."""
        if not self.has_data_of(held.get(DATA_NAME, ())):
            self.close()  # After a rewind.
        if self._data and self._writer:
            try:
                self._capture(self._data, self._writer, room, note)
            except OSError as error:
                note(f"Docker's images and volumes are not saved yet: {error.strerror}.")
        return held | {DATA_NAME: self.layers} if self.layers else held

    def note_recorded(self) -> None:
        """A step has the last snapshot."""
        if data := self._data:
            data.recorded = data.stack

    def close(self) -> None:
        """End the daemon at once. What it wrote since the last snapshot is not kept."""
        self._kill(EndedBy.STOP)
        data, self._data, self._writer = self._data, None, None
        if data:
            data.close()

    def _capture(
        self, data: Data, writer: Daemon, room: int | None, note: Callable[[str], None]
    ) -> None:
        is_running, sandbox = writer.is_running, writer.sandbox
        if is_running and not data.may_have_changes(process_tree.tree(sandbox.roots)):
            return
        # Commands too, since a container can hand them a descriptor of the folder.
        with sandbox.frozen() if sandbox.is_open else nullcontext(list[int]()) as pids:
            draft = data.capture(pids)
        if not is_running:
            self._writer = None
        if draft is None:
            return
        is_low = Space.of(draft).is_low
        room, bound = (0, "the worker's disk") if is_low else (room, "the disk limit")
        if room is not None and (size := tree_size(draft).bytes) > max(room, 0) + SLACK:
            self._store.discard(draft)
            self._kill(EndedBy.DISK)
            self.close()
            note(
                f"Docker's engine was ended, since {bound} has no room for the {size_text(size)} "
                "that it wrote. Its images and volumes are as they were after the step before."
            )
        else:
            data.keep(draft, has_limit=room is not None)

    def _kill(self, reason: EndedBy) -> None:
        if job := self.job:
            job.kill(reason)
            job.exited.wait()
