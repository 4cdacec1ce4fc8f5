"""The link's process: which workers it is attached to, and when it exits."""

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
from hutch.client.link.control import Link, link_is_busy, no_answer
from hutch.client.link.follower import Follower
from hutch.client.link.multiplexer import Multiplexer
from hutch.client.link.requests import Attach, ChoosePorts, Detach, ExportSteps, Leave, ListTunnels
from hutch.client.runners.catalog import RunnerCatalog, RunnerSettings
from hutch.core.runner_names import LOCAL, runner_of
from hutch.core.streams import Progress, Stream
from hutch.errors import Damaged, Disconnected, Error, InvalidInput
from hutch.util.sockets import Acceptor, listen_at
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode_request
from hutch.wire.frames import Envelope
from hutch.wire.local import running_worker
from hutch.wire.release import (
    is_this_release,
    listen_as_this_release,
    listens_as_this_release,
    peer_is_this_release,
)
from hutch.wire.server import serve

_REQUESTS = {
    each.__name__: each for each in (Attach, ChoosePorts, Detach, ExportSteps, Leave, ListTunnels)
}
_CALLS_OF_ANY_RELEASE = (Detach.__name__, Leave.__name__)
_IDLE_SECONDS = 5
_RETRY_SECONDS = (1, 2, 4, 8, 15, 30, *[60] * 60)


class _Attachment(Future[Follower]):
    """An attempt to reach a worker, which everybody who wants that worker shares."""

    def __init__(self) -> None:
        super().__init__()
        self.started = time.monotonic()

    def is_over(self) -> bool:
        return self.done() and (self.exception() is not None or self.result().connection.closed)


class Daemon:
    def __init__(self, home: Path) -> None:
        self._link = Link(home)
        self._attachments: dict[str, _Attachment] = {}
        self._multiplexers: WeakSet[Multiplexer] = WeakSet()
        self._reconnecting: set[str] = set()
        """Workers that were lost while they had work, and are tried again at intervals."""
        self._lock = threading.Lock()
        self._leaving = threading.Event()

    def run(self, lock: int | None, listener: socket.socket) -> None:
        with suppress(ValueError, OSError):  # Each tunnelled connection takes a few.
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10240), hard))
        if not listens_as_this_release(listener):  # Its starter has been upgraded since it began.
            listener.close()
            listener = listen_as_this_release(self._link.socket)
        while lock is not None:
            for inherited in (lock, listener.fileno()):
                os.set_inheritable(inherited, False)
            acceptor = Acceptor(listener, lambda stream: serve(stream, self._answer))
            self._wait_until_idle()
            telemetry.flush()
            acceptor.close()
            os.close(lock)
            # Whoever started a worker just now saw the lock taken, and counts on this link.
            needed = not self._leaving.is_set() and self._local_worker_runs()
            if (lock := self._link.take_lock() if needed else None) is not None:
                listener = listen_as_this_release(self._link.socket)
                self._link.write_pid(lock, os.getpid())

    def _wait_until_idle(self) -> None:
        needed = time.monotonic()
        while time.monotonic() - needed < _IDLE_SECONDS and self._link.folder.exists():
            attached = [
                name
                for name, attachment in list(self._attachments.items())
                if not attachment.is_over()
            ]
            if LOCAL not in attached and self._local_worker_runs():
                self._attach(LOCAL)
            if attached or self._reconnecting:
                needed = time.monotonic()
            if self._leaving.wait(0.25):
                return

    def _local_worker_runs(self) -> bool:
        """A worker of another release does not count, since it could not be followed."""
        if not (stream := running_worker(self._link.home / "worker")):
            return False
        with stream:
            return peer_is_this_release(stream)

    def _answer(self, envelope: Envelope, channel: Channel) -> object:
        def progress(line: str) -> None:
            with suppress(Error):
                channel.send(line.encode(), Stream.PROGRESS)

        self._check_release(envelope)
        if envelope.name not in _REQUESTS:
            raise InvalidInput(f"the link does not know the call {envelope.name!r}")
        match decode_request(envelope, _REQUESTS[envelope.name]):
            case Attach(worker=worker, variables=variables, seconds=seconds):
                attachment = self._attach(worker, variables, progress)
                try:
                    attachment.result(
                        seconds and max(0, attachment.started + seconds - time.monotonic())
                    )
                except TimeoutError:
                    raise no_answer(worker, seconds or 0) from None
            case ListTunnels(worker=worker, project=project, env=env):
                return self._attach(worker).result().tunnels.refresh(project, env)
            case ChoosePorts() as request:
                self._attach(request.worker).result().tunnels.choose(request)
            case Detach(workers=workers):
                self._detach(workers)
            case ExportSteps(variables=variables):
                telemetry.adopt(variables)
            case Leave():
                self._detach([*self._attachments, *self._reconnecting])
                self._leaving.set()
        return None

    def _check_release(self, envelope: Envelope) -> None:
        """`Damaged` tells a caller of another release that it may replace this link."""
        if is_this_release(envelope) or envelope.name in _CALLS_OF_ANY_RELEASE:
            return
        if any(each.has_pending_calls() for each in set(self._multiplexers)):
            raise link_is_busy()
        raise Damaged(
            "the link is of another release of Hutch",
            hint="If Hutch was upgraded while this program ran, restart the program.",
        )

    def _attach(
        self,
        worker: str,
        variables: Mapping[str, str] = os.environ,
        progress: Progress = lambda line: None,
    ) -> _Attachment:
        with self._lock:
            if worker not in self._attachments or self._attachments[worker].is_over():
                self._attachments[worker] = _Attachment()
                start_thread(self._follow, worker, self._attachments[worker], variables, progress)
            return self._attachments[worker]

    def _follow(
        self, worker: str, attachment: _Attachment, variables: Mapping[str, str], progress: Progress
    ) -> None:
        try:
            follower = self._connect(worker, variables, progress)
        except Exception as error:
            attachment.set_exception(error)
            return
        attachment.set_result(follower)
        follower.follow()
        if worker != LOCAL and follower.had_work() and self._attachments.get(worker) is attachment:
            self._reconnect(worker, variables)

    def _connect(self, worker: str, variables: Mapping[str, str], progress: Progress) -> Follower:
        if worker == LOCAL:
            if not (stream := running_worker(self._link.home / "worker")):
                raise Disconnected("the worker has stopped", hint="Try again.")
            return Follower(self._link, worker, stream)

        # Slow to import, and most links only ever follow the local worker.
        from hutch.client.link.remote_stream import open_remote_stream
        from hutch.client.runners.kinds import runner_class

        name = runner_of(worker)
        settings = RunnerCatalog(self._link.home).get(name) or RunnerSettings(name=name)
        multiplexer = open_remote_stream(
            runner_class(name)(settings, self._link.home, progress, variables), worker
        )
        self._multiplexers.add(multiplexer)
        acceptor = Acceptor(listen_at(self._link.socket_for(worker)), multiplexer.add_client)
        return Follower(
            self._link,
            worker,
            multiplexer.new_stream(background=True),
            acceptor.close,
            multiplexer.close,
        )

    def _reconnect(self, worker: str, variables: Mapping[str, str]) -> None:
        """Get a lost worker back, so that its tunnels and branches go on with nobody asking."""
        self._reconnecting.add(worker)
        for pause in _RETRY_SECONDS:
            time.sleep(pause)
            if (
                worker not in self._reconnecting
                or self._attach(worker, variables).exception() is None
            ):
                break
        self._reconnecting.discard(worker)

    def _detach(self, workers: list[str]) -> None:
        for worker in workers:
            self._reconnecting.discard(worker)
            attachment = self._attachments.pop(worker, None)
            with suppress(Error, TimeoutError):
                if attachment:
                    attachment.result(1).finish()
