"""The link's process: which workers it holds, and when it leaves."""

import os
import resource
import socket
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from hutch.client.link import telemetry
from hutch.client.link.control import Link
from hutch.client.link.follower import Follower
from hutch.client.link.multiplexer import Multiplexer
from hutch.client.link.requests import Attach, Detach, ExportSteps, Leave, ListTunnels
from hutch.client.runners.catalog import RunnerCatalog, Settings
from hutch.client.runners.names import LOCAL, no_answer, runner_of
from hutch.core.version import VERSION
from hutch.errors import Damaged, Disconnected, Error
from hutch.util.sockets import Acceptor, listen_at
from hutch.util.threads import in_thread
from hutch.wire.channel import Channel, decode
from hutch.wire.connection import Progress
from hutch.wire.frames import Envelope
from hutch.wire.local import running_worker
from hutch.wire.messages.base import Stream
from hutch.wire.server import serve

_REQUESTS = {each.__name__: each for each in (Attach, Detach, ExportSteps, Leave, ListTunnels)}
_IDLE_SECONDS = 5
_RETRY_SECONDS = (1, 2, 4, 8, 15, 30, *[60] * 60)


class _Hold(Future[Follower]):
    """An attempt to reach a worker, which everybody who wants that worker shares."""

    def __init__(self) -> None:
        super().__init__()
        self.began = time.monotonic()

    def is_over(self) -> bool:
        return self.done() and (self.exception() is not None or self.result().connection.closed)


class Daemon:
    def __init__(self, home: Path) -> None:
        self._link = Link(home)
        self._holds: dict[str, _Hold] = {}
        self._boards: WeakSet[Multiplexer] = WeakSet()
        self._missed: set[str] = set()
        """Workers that were lost while they had work, and are being sought."""
        self._lock = threading.Lock()
        self._leaving = threading.Event()

    def run(self, lock: int | None, listener: socket.socket) -> None:
        with suppress(ValueError, OSError):  # Each tunnelled connection takes a few.
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10240), most))
        while lock is not None:
            for inherited in (lock, listener.fileno()):
                os.set_inheritable(inherited, False)
            door = Acceptor(listener, lambda stream: serve(stream, self._answer))
            self._stay_while_needed()
            telemetry.flush()
            door.close()
            os.close(lock)
            # Whoever started a worker just now saw the lock taken, and counts on this link.
            needed = not self._leaving.is_set() and self._local_worker_runs()
            if (lock := self._link.take_lock() if needed else None) is not None:
                listener = listen_at(self._link.socket)
                self._link.sign(lock, os.getpid())

    def _stay_while_needed(self) -> None:
        needed = time.monotonic()
        while time.monotonic() - needed < _IDLE_SECONDS and self._link.folder.exists():
            held = [name for name, hold in list(self._holds.items()) if not hold.is_over()]
            if LOCAL not in held and self._local_worker_runs():
                self._hold(LOCAL)
            if held or self._missed:
                needed = time.monotonic()
            if self._leaving.wait(0.25):
                return

    def _local_worker_runs(self) -> bool:
        if stream := running_worker(self._link.home / "worker"):
            stream.close()
        return stream is not None

    def _answer(self, envelope: Envelope, channel: Channel) -> object:
        def progress(line: str) -> None:
            with suppress(Error):
                channel.send(line.encode(), Stream.PROGRESS)

        if envelope.name not in _REQUESTS:
            raise Damaged("the link is of another version", hint="Run `hutch worker stop`.")
        match decode(envelope.body, _REQUESTS[envelope.name]):
            case Attach(worker=worker, version=version, variables=variables, seconds=seconds):
                # The caller then replaces this link, which must not cut off anybody's step.
                if version != VERSION and not any(b.is_awaited() for b in set(self._boards)):
                    raise Damaged("the link is of another version")
                hold = self._hold(worker, variables, progress)
                try:
                    hold.result(seconds and max(0, hold.began + seconds - time.monotonic()))
                except TimeoutError:
                    raise no_answer(worker, seconds or 0) from None
            case ListTunnels(worker=worker, project=project, env=env):
                return self._hold(worker).result().tunnels.refresh(project, env)
            case Detach(workers=workers):
                self._let_go(workers)
            case ExportSteps(variables=variables):
                telemetry.adopt(variables)
            case Leave():
                self._let_go([*self._holds, *self._missed])
                self._leaving.set()
        return None

    def _hold(
        self,
        worker: str,
        variables: Mapping[str, str] = os.environ,
        progress: Progress = lambda line: None,
    ) -> _Hold:
        with self._lock:
            if worker not in self._holds or self._holds[worker].is_over():
                self._holds[worker] = _Hold()
                in_thread(self._keep, worker, self._holds[worker], variables, progress)
            return self._holds[worker]

    def _keep(
        self, worker: str, hold: _Hold, variables: Mapping[str, str], progress: Progress
    ) -> None:
        try:
            follower = self._connect(worker, variables, progress)
        except Exception as error:
            hold.set_exception(error)
            return
        hold.set_result(follower)
        follower.follow()
        if worker != LOCAL and follower.had_work() and self._holds.get(worker) is hold:
            self._seek(worker, variables)

    def _connect(self, worker: str, variables: Mapping[str, str], progress: Progress) -> Follower:
        if worker == LOCAL:
            if not (stream := running_worker(self._link.home / "worker")):
                raise Disconnected("the worker has stopped", hint="Try again.")
            return Follower(self._link, worker, stream)

        from hutch.client.link.remote_stream import open_remote_stream
        from hutch.client.runners.kinds import kind_of

        name = runner_of(worker)
        settings = RunnerCatalog(self._link.home).get(name) or Settings(name=name)
        board = open_remote_stream(
            kind_of(name)(settings, self._link.home, progress, variables), worker
        )
        self._boards.add(board)
        door = Acceptor(listen_at(self._link.socket_for(worker)), board.join)
        return Follower(self._link, worker, board.new_line(patient=True), door.close, board.close)

    def _seek(self, worker: str, variables: Mapping[str, str]) -> None:
        """Get a lost worker back, so that its tunnels and branches go on with nobody asking."""
        self._missed.add(worker)
        for pause in _RETRY_SECONDS:
            time.sleep(pause)
            if worker not in self._missed or self._hold(worker, variables).exception() is None:
                break
        self._missed.discard(worker)

    def _let_go(self, workers: list[str]) -> None:
        for worker in workers:
            self._missed.discard(worker)
            hold = self._holds.pop(worker, None)
            with suppress(Error, TimeoutError):
                if hold:
                    hold.result(1).finish()
