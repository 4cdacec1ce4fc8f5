"""The process of a detached run: `python -m hutch.agent.detached_process SOCKET FOLDER`.

The worker starts it on the runner, with a `DetachedRun` on standard input.
"""

import logging
import shutil
import signal
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hutch.agent.attempts import needs_checks, require_success
from hutch.agent.continuation import last_run
from hutch.agent.detach import DetachedRun
from hutch.agent.inside import AgentRun
from hutch.core.records import Actor, Caller
from hutch.errors import Disconnected, Error, NotFound
from hutch.functions.scope import Scope
from hutch.sdk.activity import mark_agent_connected
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.project import Project
from hutch.tools.descriptions import checks_of
from hutch.util.garbage import collect_less_often
from hutch.util.sockets import connect_to
from hutch.wire.connection import Connection
from hutch.wire.messages.runs import EndRunEarly

_RESUME_PROMPT = (
    "You were interrupted. Your work so far is in the files: look at it, and finish the task."
)


def main(socket: Path, folder: Path) -> None:
    run = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=DetachedRun)
    if not (stream := connect_to(socket)):
        sys.exit("the worker does not answer")
    project = Project(run.project, caller=run.caller, home=folder, worker=Connection(stream))
    env = Environment(project, run.env, "local")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with mark_agent_connected(env, busy=True):
        # Once this is answered, the worker has also received the call before it.
        start = env.inspect().commit
        sys.stdout.write("ready\n")
        sys.stdout.flush()
        try:
            _work_and_check(env, run, start)
        except Disconnected:
            return  # The folder stays, so the next worker sees that the run was interrupted.
        except NotFound:
            pass  # The environment was deleted.
        except KeyboardInterrupt:
            _record_end(env, run, "The run was stopped.", failed=False)
        except Error as error:
            _record_end(env, run, f"The run ended early: {error}")
        except Exception as error:
            logging.exception("the run failed")
            _record_end(env, run, f"The run failed: {type(error).__name__}: {error}")
        shutil.rmtree(folder, ignore_errors=True)


def _work_and_check(env: Environment, run: DetachedRun, start: str) -> None:
    failure = None
    try:
        (_run_agent if run.job.agent else _run_conversation)(env, run)
    except (Disconnected, NotFound):
        raise
    except Error as error:
        failure = error
    try:
        if needs_checks(env, failed=bool(failure), start=start) and checks_of(env):
            env.check()
    except (Disconnected, NotFound):
        raise
    except Error as error:
        _record_end(env, run, f"The checks could not run: {error}", failed=False)
    if failure:
        raise failure


def _run_agent(env: Environment, run: DetachedRun) -> None:
    job = run.job
    if run.resumed:
        job = replace(job, prompt=f"{job.prompt}\n\n{_RESUME_PROMPT}")
    require_success(job, AgentRun(env, job).run())


def _run_conversation(env: Environment, run: DetachedRun) -> None:
    from hutch.agent.conversation import Conversation

    job = run.job
    scope = Scope(deps=run.deps, stdlib=run.stdlib, modules=run.modules)
    last = last_run(env) if run.resumed else None
    if last and not last.agent and last.step > run.after_step:
        job = replace(job, prompt=_RESUME_PROMPT, resume=True)
    elif run.resumed and env.inspect().step > run.after_step:
        job = replace(job, prompt=f"{job.prompt}\n\n{_RESUME_PROMPT}")
    with Conversation(
        env, scope=scope, model=job.endpoint, max_turns=job.max_turns, resume=job.resume
    ) as chat:
        chat.send(job.prompt)


def _record_end(env: Environment, run: DetachedRun, reason: str, *, failed: bool = True) -> None:
    env = env.acting_as(Caller(Actor.AGENT if run.job.agent else Actor.MODEL, run.job.label))
    connection = connection_of(env)
    connection.call(connection.request(EndRunEarly, explanation=reason, failed=failed))


if __name__ == "__main__":
    collect_less_often()
    main(*map(Path, sys.argv[1:]))
