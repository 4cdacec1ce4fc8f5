"""A person's commands over SSH, which run beside the agent's.

They have a container of their own on the same mount and network. Its system calls tell which paths
they change, so each change is recorded under the name of whoever made it.
"""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakSet

from hutch.core.records import Caller, Step, StepKind
from hutch.core.streams import Stream
from hutch.errors import Error, InvalidInput, Refused
from hutch.util.threads import start_thread
from hutch.wire.channel import Channel
from hutch.wire.encoding import decode
from hutch.wire.messages.commands import WindowSize
from hutch.wire.messages.logins import Login, SignalLogin
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.execution import Execution
from hutch.worker.environments.transaction import Mode, begin, beside_commands, flush_logins
from hutch.worker.sandbox.sandbox import Sandbox

_HANG_UP_SECONDS = 2.0
_QUIET_SECONDS, _LONGEST_DELAY = 0.5, 30.0

_followed: WeakSet[Sandbox] = WeakSet()

log = logging.getLogger(__name__)


def run(env: Environment, request: Login, channel: Channel, stopping: threading.Event) -> Step:
    require_person(request.caller)

    def send(stream: Stream, data: bytes) -> None:
        with suppress(Error):
            channel.send(data, stream)

    with begin(env, Mode.SHARED_COMMAND, request, StepKind.TERMINAL, request.command.text) as step:
        channel.send_item(None)
        transcript = step.pending.transcript
        step.pending.is_login, transcript.keeps_stdout, transcript.keeps_stderr = True, False, False
        execution = Execution(env, step, stopping)
        with step.atomically():
            execution.launch(request, None, foreground=False, unmasked=send)
            env.live.logged_in = request.caller
            if (sandbox := env.resources.sandbox) and sandbox not in _followed:
                _followed.add(sandbox)
                start_thread(_record_saves, env, sandbox)
        job, is_over = execution.job, threading.Event()

        def await_end() -> None:
            job.finished.wait()
            is_over.set()

        start_thread(job.feed, _input(channel))
        start_thread(await_end)
        env.live.readers.add(channel)
        channel.on_close(lambda: env.live.readers.discard(channel))
        channel.on_close(is_over.set)
        is_over.wait()
        job.send_signal(signal.SIGHUP)
        if job.finished.wait(_HANG_UP_SECONDS):
            return execution.finish()
        return execution.leave_running(env.processes.free_name(None, request.command.text))


def send_signal(env: Environment, request: SignalLogin) -> None:
    if (number := signal.Signals.__members__.get(f"SIG{request.name}")) is None:
        raise InvalidInput(f"there is no signal {request.name!r}")
    with suppress(StopIteration):
        jobs = env.live.jobs.copy().items()
        found = (job for job, step in jobs if step.is_login and step.call_id == request.login)
        next(found).send_signal(number)


def require_person(caller: Caller) -> None:
    if not caller.is_person:
        raise Refused("only the user can log in to an environment", hint="Run a command instead.")


def _input(channel: Channel) -> Iterator[bytes | WindowSize]:
    with suppress(Error):
        for stream, data in channel:
            yield decode(data, WindowSize) if stream is Stream.ITEM else data


def _record_saves(env: Environment, sandbox: Sandbox) -> None:
    """Make a step soon after files of the workspace were written, since a login may last hours."""
    written, top = sandbox.login_writes, f"{env.metadata.config.workdir}/"
    kept_open = set[str]()  # Such as a log, whose end is not worth waiting for again.
    while written.added.wait() and sandbox.is_open:
        written.added.clear()
        deadline, before = time.monotonic() + _LONGEST_DELAY, set[str]()
        while sandbox.is_open and time.monotonic() < deadline:
            paths = {path for path in written if path.startswith(top)}
            if paths == before and paths.isdisjoint(sandbox.open_in_logins() - kept_open):
                break
            before = paths
            time.sleep(_QUIET_SECONDS)
        try:
            if before:
                with beside_commands(env):
                    flush_logins(env)
                kept_open = sandbox.open_in_logins()
        except Exception:
            if not env.is_deleted:
                log.exception("what a login wrote was not recorded")
        if not sandbox.is_open:
            return
