"""The way of every call: it is checked, decoded and admitted, then given to its handler."""

import threading
from contextlib import nullcontext
from typing import Any
from weakref import WeakValueDictionary

from hutch.core.environments import Details
from hutch.core.records import Step
from hutch.core.scratch import needs_owner
from hutch.core.streams import Stream
from hutch.core.text import one_line
from hutch.errors import Disconnected, Unavailable
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode_request
from hutch.wire.frames import Envelope, ReplyFlag
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest, reply_type
from hutch.wire.messages.checks import MergeOntoOrigin
from hutch.wire.messages.commands import Run
from hutch.wire.messages.environments import Delete, Fork, ListLeftovers, Watch
from hutch.wire.messages.files import CopyOut, ListFolder, ReadFile, Search, Stat
from hutch.wire.messages.git import (
    FetchOwnCommits,
    FetchPack,
    FetchStepCommit,
    ListConflicts,
    ListMissingContent,
    ListPrivateWork,
)
from hutch.wire.messages.network import ServeSshAgent
from hutch.wire.messages.sharing import FetchScrubbedRecords, FindSecrets
from hutch.wire.release import check_release
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.status import details_of
from hutch.worker.environments.transaction import wait_for_state
from hutch.worker.handlers import Handler, load_handlers
from hutch.worker.system import waiting
from hutch.worker.worker import Worker

# These take an environment's state lock without beginning a step, which would wait for it.
_NEED_STATE = (CopyOut, Delete, Fork, ListFolder, ListLeftovers, ReadFile, Search, Stat)
# These may use git objects that no ref leads to, outside any step.
_NEED_OBJECTS = (
    *(Delete, FetchOwnCommits, FetchPack, FetchScrubbedRecords, FetchStepCommit, FindSecrets),
    *(ListConflicts, ListLeftovers, ListMissingContent, ListPrivateWork, MergeOntoOrigin),
)


class Dispatcher:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._handlers = load_handlers()
        self._call_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def answer(self, envelope: Envelope, channel: Channel) -> object:
        check_release(envelope)
        if envelope.name not in self._handlers:
            raise Unavailable(
                f"the worker does not know the call {one_line(envelope.name, 100)}",
                hint="Run `hutch worker stop`; the next call starts a worker of this version.",
            )
        worker, (kind, handler) = self._worker, self._handlers[envelope.name]
        request = decode_request(envelope, kind)
        project = getattr(request, "project", None) or ""
        needs_objects = isinstance(request, _NEED_OBJECTS)
        with (
            worker.admission.admit(request),
            worker.scratch.in_use(project, channel) if needs_owner(project) else nullcontext(),
            worker.busy() if _keeps_worker_alive(request) else nullcontext(),
            worker.layers.lease(),
            worker.histories.of(project).store.lease() if needs_objects else nullcontext(),
            waiting.answering(channel),
        ):
            if isinstance(request, _NEED_STATE):
                wait_for_state(worker.environment(request))
            if isinstance(request, StepRequest) and request.call_id:
                reply = self._handle_once(request, handler, channel)
            else:
                reply = handler(worker, request, channel)
        if isinstance(request, EnvironmentRequest):
            env = worker.environments.find(request.project, request.env)
            if env and not env.notices and not env.live.has_terminal:
                channel.reply_flag = ReplyFlag.NO_NOTICES
        return reply

    def _handle_once(
        self, request: StepRequest[Any], handler: Handler[Any], channel: Channel
    ) -> object:
        """A retry waits for the first try, and gets its answer if that made a step."""
        with self._lock:
            call_lock = self._call_locks.setdefault(request.call_id, threading.RLock())
        with waiting.holding(call_lock, lambda: "the first try of this call to end"):
            return self._earlier_reply(request, channel) or handler(self._worker, request, channel)

    def _earlier_reply(self, request: StepRequest[Any], channel: Channel) -> Step | Details | None:
        env, call, reply = (
            self._worker.environment(request),
            request.call_id,
            reply_type(type(request)),
        )
        if reply is Step and (step := env.calls.step_of(call)) is not None:
            if isinstance(request, Run):
                _resend_output(env, step, channel)
            return env.history.read_step(env.state.record, step)
        if reply is Details:
            # The call made a new environment. Later forks of that one have the step too.
            made = [e for e in self._worker.environments.of(env.project) if e.calls.step_of(call)]
            if made:
                return details_of(min(made, key=lambda each: each.metadata.created))
        if env.calls.is_lost(call):
            raise Disconnected(
                "the command had begun when the call was cut off, and left no step",
                hint="Its changes to files were not kept. Run it again if that is safe.",
            )
        return None


def _keeps_worker_alive(request: Request[Any]) -> bool:
    if isinstance(request, Watch):
        return request.keeps_alive
    return not isinstance(request, ServeSshAgent)


def _resend_output(env: Environment, step: int, channel: Channel) -> None:
    for name, stream in (("stdout", Stream.DATA), ("stderr", Stream.STDERR)):
        channel.send(env.history.read_attachment(env.state.record, step, name) or b"", stream)
