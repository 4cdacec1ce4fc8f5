"""The process of a detached run: `python -m hutch.agent.detached_process SOCKET FOLDER`.

The worker starts it on the runner, with an `Order` on standard input.
"""

import logging
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from hutch.agent.attempts import require_success
from hutch.agent.detach import Order
from hutch.agent.inside import Visit
from hutch.agent.jobs import at_work
from hutch.agent.transcript import Listener
from hutch.core.config import Config
from hutch.core.records import Caller
from hutch.errors import Disconnected, Error, NotFound, Unavailable
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.sdk.project import Project
from hutch.util.sockets import connect_to
from hutch.wire.connection import Connection
from hutch.wire.messages.runs import EndRunEarly

_GO_ON = "You were interrupted. Your work so far is in the files: look at it, and finish the task."


class _Elsewhere:
    """Stands in for a part of the user's side, of which only a few facts are known here."""

    def __init__(self, **known: object) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> NoReturn:
        raise Unavailable(
            "this needs the user's machine, which a detached run cannot reach",
            hint="Do it with a command in the environment instead; git works there.",
        )


class _RunnersProject(Project):
    def __init__(self, order: Order, connection: Connection, folder: Path) -> None:
        repository: Any = _Elsewhere(id=order.project, root=folder)
        workers: Any = _Elsewhere(connection=lambda runner: connection, tunnels=lambda *_: {})
        self.repository, self.workers = repository, workers
        self.home = folder
        self.progress = lambda line: None
        self.caller = order.by

    def config(self) -> Config:
        """The runner's own files say nothing about this project."""
        return Config()


class _Saver(Listener):
    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save

    def calling(self, *_: object) -> None:
        self._save()

    def asking(self) -> None:
        self._save()


def main(socket: Path, folder: Path) -> None:
    order = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Order)
    if not (stream := connect_to(socket)):
        sys.exit("the worker does not answer")
    env = Environment(_RunnersProject(order, Connection(stream), folder), order.env, "local")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with at_work(env):
        env.inspect()  # By its answer, the worker has taken in the call before it.
        sys.stdout.write("ready\n")
        sys.stdout.flush()
        try:
            _visit(env, order) if order.job.agent else _converse(env, order, folder / "history")
        except Disconnected:
            return  # The folder stays, which tells the next worker.
        except NotFound:
            pass  # The environment was deleted.
        except KeyboardInterrupt:
            _record_end(env, order, "The run was stopped.", failed=False)
        except Error as error:
            _record_end(env, order, f"The run ended early: {error}")
        except Exception as error:
            logging.exception("the run failed")
            _record_end(env, order, f"The run failed: {type(error).__name__}: {error}")
        shutil.rmtree(folder, ignore_errors=True)


def _visit(env: Environment, order: Order) -> None:
    job = order.job
    if order.resumed:
        job = replace(job, prompt=f"{job.prompt}\n\n{_GO_ON}")
    require_success(job, Visit(env, job).run())


def _converse(env: Environment, order: Order, saved: Path) -> None:
    from hutch.agent.context_window import History
    from hutch.agent.conversation import Conversation

    job = order.job
    scope = Scope(deps=order.deps, stdlib=order.stdlib, modules=order.modules)
    with Conversation(env, scope=scope, model=job.endpoint, max_turns=job.max_turns) as chat:

        def save() -> None:
            draft = saved.with_suffix(".draft")
            draft.write_bytes(chat.history.saved())
            draft.replace(saved)

        chat.listener = _Saver(save)
        try:
            chat.history = History(saved.read_bytes()) if order.resumed else History()
        except (OSError, ValueError):  # Lost in a power cut, or never written.
            chat.history = History()
        if not order.resumed:
            saved.unlink(missing_ok=True)
        chat.send(_GO_ON if chat.history.messages else job.prompt)


def _record_end(env: Environment, order: Order, why: str, *, failed: bool = True) -> None:
    env = env.acting_as(Caller("agent" if order.job.agent else "model", order.job.worker))
    env.call(env.request(EndRunEarly, explanation=why, failed=failed))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
