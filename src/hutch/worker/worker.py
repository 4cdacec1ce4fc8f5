"""The parts of a worker, and how a call reaches its handler."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from hutch.core.environments import Details
from hutch.core.records import Step
from hutch.errors import Disconnected
from hutch.wire.channel import Channel
from hutch.wire.frames import Envelope, Remark
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest, reply_type
from hutch.wire.messages.commands import Dial, ReadLogs, Run
from hutch.wire.messages.environments import Attend, Watch
from hutch.wire.messages.maintenance import CollectGarbage
from hutch.wire.messages.network import ServeSshAgent
from hutch.worker import handlers
from hutch.worker.admission import Admission
from hutch.worker.environments.commands import repeat_output
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.prewarm import Prewarmer
from hutch.worker.environments.registry import Registry
from hutch.worker.gateway.gateway import Gateway
from hutch.worker.git.history import Histories
from hutch.worker.handlers import Handler
from hutch.worker.images.store import ImageStore
from hutch.worker.launch import SOCKET
from hutch.worker.layers.store import LayerStore
from hutch.worker.maintenance.stamp import Stamp, last_safe
from hutch.worker.sandbox.runtime import Runtime
from hutch.worker.sandbox.runtime_probe import choose_runtime
from hutch.worker.system.parent import ParentProcess


class Work(NamedTuple):
    began: float
    serial: int
    """The newest layer at that time."""


class Worker:
    def __init__(self, state: Path, pid: int, keeper: ParentProcess | None) -> None:
        self.state = state
        self.pid = pid
        """As the machine sees it."""
        self.keeper = keeper
        self.socket = state / SOCKET
        self.stamp = Stamp(state)
        self.id = self.stamp.id
        self.layers = LayerStore(state, last_safe(state))
        self.images = ImageStore(_made(state / "images"), self.layers)
        self.histories = Histories(_made(state / "history"), self.layers)
        self.gateway = Gateway(_made(state / "gateway"))
        self.prewarmer = Prewarmer()
        self.environments = Registry(self)
        self.admission = Admission(lambda: len(self.environments.all()))
        self.stopping = threading.Event()
        self.last_busy = time.monotonic()
        self._work: dict[object, Work | None] = {}
        self._runtime: Runtime | None = None
        self._choosing = threading.Lock()
        self._lock = threading.Lock()
        self._repeats: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()

    @property
    def runtime(self) -> Runtime:
        """Sought anew after a failure, since the user may have installed one."""
        with self._choosing:
            self._runtime = self._runtime or choose_runtime()
        return self._runtime

    def environment(self, request: EnvironmentRequest[Any]) -> Environment:
        return self.environments.get(request.project, request.env)

    def shared_layers(self) -> set[str]:
        """The layers of images and of the cache."""
        cached = (stack for _, stack in self.layers.remembered().values())
        return {layer for stack in (*cached, *self.images.stacks()) for layer in stack}

    @contextmanager
    def busy(self, *, uses_layers: bool = True) -> Iterator[None]:
        """The worker does not leave meanwhile, and `gc` spares what is sealed or recalled."""
        token = object()
        self._work[token] = Work(time.time(), self.layers.serial) if uses_layers else None
        try:
            yield
        finally:
            self.last_busy = time.monotonic()
            del self._work[token]

    @property
    def is_busy(self) -> bool:
        return bool(self._work)

    def oldest_work(self) -> Work:
        now = Work(time.time() + 1, self.layers.serial)
        return min([now, *filter(None, list(self._work.values()))])

    def answer(self, envelope: Envelope, channel: Channel) -> object:
        request, handler = handlers.read_request(envelope)
        reply = self._handle(request, handler, channel)
        if isinstance(request, EnvironmentRequest):
            env = self.environments.find(request.project, request.env)
            if env and not env.news and not env.has_visitor:
                channel.remark = Remark.NO_NEWS
        return reply

    def _handle(self, request: Request[Any], handler: Handler[Any], channel: Channel) -> object:
        is_passive = isinstance(request, ServeSshAgent) or (
            isinstance(request, Watch) and not request.keeps_alive
        )
        uses_layers = not isinstance(request, Attend | CollectGarbage | Dial | ReadLogs | Watch)
        with (
            self.admission.admitted(request),
            nullcontext() if is_passive else self.busy(uses_layers=uses_layers),
        ):
            if not (isinstance(request, StepRequest) and request.call_id):
                return handler(self, request, channel)
            with self._lock:
                once = self._repeats.setdefault(request.call_id, threading.RLock())
            with once:
                return self._earlier_answer(request, channel) or handler(self, request, channel)

    def _earlier_answer(self, request: StepRequest[Any], channel: Channel) -> object:
        """What a call was answered with, if it has been made before."""
        reply = reply_type(type(request))
        env = self.environment(request)
        for each in [env] if reply is Step else self.environments.of(request.project):
            if (step := each.calls.get(request.call_id)) is not None:
                if isinstance(request, Run):
                    repeat_output(env, step, channel)
                if reply is Step:
                    return each.history.read_step(each.state.record, step)
                return each.details() if reply is Details else None
        if request.call_id in env.begun:
            raise Disconnected(
                "the command had begun when the call was cut off, and left no step",
                hint="Its changes to files were not kept. Run it again if that is safe.",
            )
        return None


def _made(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    return folder
