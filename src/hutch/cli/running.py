"""Showing the runs that `hutch run` starts."""

import codecs
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import click

from hutch.agent.attempts import Attempt, carry_out, require_success
from hutch.agent.detach import hand_over
from hutch.agent.inside import OnOutput, Visit
from hutch.agent.jobs import Job, make_ready
from hutch.agent.transcript import Listener, Transcript
from hutch.cli.output import print_json, report_error, tell
from hutch.core.text import without_escapes
from hutch.errors import Error
from hutch.functions.scope import Scope
from hutch.sdk.environment import Environment
from hutch.wire.messages.base import Stream

Write = Callable[[str], object]


def prepare(envs: Sequence[Environment], jobs: Sequence[Job], *, are_new: bool) -> list[Attempt]:
    """New environments do not outlast a failure here."""
    try:
        return [Attempt(env, make_ready(env, job)) for env, job in zip(envs, jobs, strict=True)]
    except Error:
        for env in envs if are_new else ():
            with suppress(Error):
                env.delete(force=True)
        raise


def leave(attempts: Sequence[Attempt], scope: Scope, as_json: bool) -> None:
    for attempt in attempts:
        hand_over(attempt.env, attempt.job, scope)
        if not as_json:
            click.echo(attempt.env.id)
    if as_json:
        print_json([_facts(attempt) for attempt in attempts])
    ids = " ".join(attempt.env.id for attempt in attempts)
    look = "log" if len(attempts) == 1 else "compare"
    tell(f"At work on the runner. Next: `hutch wait {ids}`, then `hutch {look} {ids}`.")


def join(attempt: Attempt) -> None:
    _introduce(attempt)
    step = Visit(attempt.env, attempt.job).run_on_terminal()
    _point_to_the_work(attempt)
    require_success(attempt.job, step)


def follow(attempts: Sequence[Attempt], scope: Scope, as_json: bool) -> None:
    """Several runs end in their comparison, and fail only if all of them do."""
    alone = len(attempts) == 1
    for attempt in attempts:
        _introduce(attempt)
    try:
        carry_out(attempts, scope, partial(_audience, alone=alone, as_json=as_json))
    except KeyboardInterrupt:
        tell(f"\nStopped. The work so far is in {', '.join(each.env.id for each in attempts)}.")
        sys.exit(130)
    if as_json:
        print_json([_facts(attempt) for attempt in attempts])
    for attempt in attempts:
        if error := attempt.error:
            report_error(Error(f"{attempt.env.id}: {error.message}", hint=error.hint))
    if all(attempt.error for attempt in attempts):
        if alone:
            tell(f"To go on from where it stopped, run again with --env {attempts[0].env.id}.")
        sys.exit(1)
    if alone:
        _point_to_the_work(attempts[0])
    elif not as_json:
        from hutch.cli.comparing import print_comparison

        print_comparison([attempt.env for attempt in attempts])


def _introduce(attempt: Attempt) -> None:
    tell(f"Working in {attempt.env.id}: {attempt.job.worker}")


def _point_to_the_work(attempt: Attempt) -> None:
    name = attempt.env.id
    tell(f"Next: `hutch diff {name}`, then `hutch merge {name}` or `hutch discard {name}`.")


def _facts(attempt: Attempt) -> dict[str, object]:
    job = attempt.job
    return {
        "id": attempt.env.id,
        "agent": job.agent,
        "model": job.endpoint and job.endpoint.model.name,
        "reply": attempt.text or None,
        "error": attempt.error and str(attempt.error),
    }


def _audience(attempt: Attempt, *, alone: bool, as_json: bool) -> tuple[Listener, OnOutput]:
    """Only the words of a single run are a result; all else goes to standard error."""
    words: Write = partial(click.echo, nl=False, err=as_json)
    asides: Write = partial(click.secho, nl=False, err=True, dim=True)
    if not alone:
        words, asides = _Labelled(attempt.env.id), _Labelled(attempt.env.id)
    decoder = codecs.getincrementaldecoder("utf-8")
    sinks = {
        Stream.DATA: (words, decoder("replace")),
        Stream.STDERR: (asides, decoder("replace")),
    }

    def on_output(stream: Stream, data: bytes) -> None:
        write, decoding = sinks[stream]
        write(without_escapes(decoding.decode(data)))

    return Transcript(words, asides), on_output


class _Labelled:
    """Whole lines, each under its environment's id."""

    _writing = threading.Lock()

    def __init__(self, label: str) -> None:
        self._label = click.style(f"{label} | ", dim=True)
        self._rest = ""

    def __call__(self, text: str) -> None:
        *lines, self._rest = (self._rest + text).split("\n")
        with self._writing:
            for line in lines:
                click.echo(self._label + line, err=True)
