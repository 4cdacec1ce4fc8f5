"""Starting the runs of `hutch run`, and showing their output."""

import codecs
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import click

from hutch.agent.attempts import Attempt, needs_checks, require_success, run_attempts
from hutch.agent.continuation import run_to_continue
from hutch.agent.detach import start_detached_run
from hutch.agent.inside import AgentRun
from hutch.agent.jobs import Job, prepare_job
from hutch.agent.transcript import Listener, Transcript
from hutch.cli.output import inform, print_json, report_error, warn
from hutch.cli.review import print_checks
from hutch.core.checks import verdict
from hutch.core.streams import OnOutput, Stream
from hutch.core.text import without_escapes
from hutch.errors import Error
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.tools.descriptions import checks_of

Write = Callable[[str], object]


def prepare_attempts(
    envs: Sequence[Environment], jobs: Sequence[Job], *, are_new: bool
) -> list[Attempt]:
    """If this fails, the environments are deleted, provided that they are new."""
    try:
        return [Attempt(env, prepare_job(env, job)) for env, job in zip(envs, jobs, strict=True)]
    except Error:
        for env in envs if are_new else ():
            with suppress(Error):
                env.delete(force=True)
        raise


def start_detached(attempts: Sequence[Attempt], scope: Scope, as_json: bool) -> None:
    for attempt in attempts:
        start_detached_run(attempt.env, attempt.job, scope)
        if not as_json:
            click.echo(attempt.env.id)
    if as_json:
        print_json([_as_json(attempt) for attempt in attempts])
    ids = " ".join(attempt.env.id for attempt in attempts)
    next_command = "log" if len(attempts) == 1 else "compare"
    inform(f"Running on the runner. Next: `hutch wait {ids}`, then `hutch {next_command} {ids}`.")


def run_interactively(attempt: Attempt) -> None:
    _announce(attempt)
    start = attempt.env.inspect().commit
    step = AgentRun(attempt.env, attempt.job).run_on_terminal()
    _check(attempt, start, failed=step.exit_code != 0)
    _suggest_next_steps(attempt)
    require_success(attempt.job, step)


def run_in_foreground(attempts: Sequence[Attempt], scope: Scope, as_json: bool) -> None:
    """Several runs end with a comparison, and the command fails only if all of them fail."""
    is_single = len(attempts) == 1
    for attempt in attempts:
        _announce(attempt)
    starts = [attempt.env.inspect().commit for attempt in attempts]
    try:
        run_attempts(
            attempts, scope, partial(_output_handlers, is_single=is_single, as_json=as_json)
        )
        if is_single or as_json or all(attempt.error for attempt in attempts):
            for attempt, start in zip(attempts, starts, strict=True):
                _check(attempt, start, failed=bool(attempt.error))
    except KeyboardInterrupt:
        inform(f"\nStopped. The work so far is in {', '.join(each.env.id for each in attempts)}.")
        if is_single:
            _suggest_going_on(attempts[0])
        sys.exit(130)
    if as_json:
        print_json([_as_json(attempt) for attempt in attempts])
    for attempt in attempts:
        if error := attempt.error:
            report_error(Error(f"{attempt.env.id}: {error.message}", hint=error.hint))
    if all(attempt.error for attempt in attempts):
        if is_single:
            _suggest_going_on(attempts[0])
        sys.exit(1)
    if is_single:
        _suggest_next_steps(attempts[0])
    elif not as_json:
        from hutch.cli.comparison_table import print_comparison

        print_comparison([attempt.env for attempt in attempts])


def _announce(attempt: Attempt) -> None:
    inform(f"Working in {attempt.env.id}: {attempt.job.label}")


def _check(attempt: Attempt, start: str, *, failed: bool) -> None:
    """The run's own outcome is reported whatever happens to its checks."""
    env = attempt.env
    try:
        if checks_of(env) and needs_checks(env, failed=failed, start=start):
            inform(f"Running the checks on {env.id}.")
            attempt.checks = env.check()
    except Error as error:
        warn(f"The checks could not run: {error}")
    print_checks(attempt.checks, err=True)


def _suggest_going_on(attempt: Attempt) -> None:
    options = f"--env {attempt.env.id}" + " --continue" * _can_continue(attempt)
    inform(f"To go on from where it stopped, run again with {options}.")


def _can_continue(attempt: Attempt) -> bool:
    with suppress(Error):
        return bool(run_to_continue(attempt.env, attempt.job.agent))
    return False


def _suggest_next_steps(attempt: Attempt) -> None:
    name = attempt.env.id
    then = f"`hutch merge {name}`"
    if verdict(attempt.checks) == "failed":
        then = f"`hutch run --env {name} {'--continue ' * _can_continue(attempt)}PROMPT`"
    inform(f"Next: `hutch diff {name}`, then {then} or `hutch discard {name}`.")


def _as_json(attempt: Attempt) -> dict[str, object]:
    job = attempt.job
    return {
        "id": attempt.env.id,
        "agent": job.agent,
        "model": job.endpoint and job.endpoint.model.name,
        "reply": attempt.text or None,
        "error": attempt.error and str(attempt.error),
        "checks": attempt.checks,
    }


def _output_handlers(
    attempt: Attempt, *, is_single: bool, as_json: bool
) -> tuple[Listener, OnOutput]:
    """The reply of a single run goes to standard output, and all else to standard error."""
    write_reply: Write = partial(click.echo, nl=False, err=as_json)
    write_activity: Write = partial(click.secho, nl=False, err=True, dim=True)
    if not is_single:
        write_reply, write_activity = (
            _PrefixedWriter(attempt.env.id),
            _PrefixedWriter(attempt.env.id),
        )
    decoder = codecs.getincrementaldecoder("utf-8")
    sinks = {
        Stream.DATA: (write_reply, decoder("replace")),
        Stream.STDERR: (write_activity, decoder("replace")),
    }

    def on_output(stream: Stream, data: bytes) -> None:
        write, decoding = sinks[stream]
        write(without_escapes(decoding.decode(data)))

    return Transcript(write_reply, write_activity), on_output


class _PrefixedWriter:
    """Writes whole lines, each starting with an environment's id."""

    _lock = threading.Lock()

    def __init__(self, label: str) -> None:
        self._prefix = click.style(f"{label} | ", dim=True)
        self._partial_line = ""

    def __call__(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        with self._lock:
            for line in lines:
                click.echo(self._prefix + line, err=True)
