"""Running a project's checks in a clean environment, and recording their results."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from hutch.core.checks import (
    Check,
    LastCheck,
    check_of,
    not_run,
    results_text,
    verdict,
    with_failed_services,
)
from hutch.core.config import Config
from hutch.core.records import Caller, StepKind
from hutch.core.streams import Stream
from hutch.core.text import one_line, printable
from hutch.errors import Cancelled, Error, NotFound
from hutch.wire.channel import Channel
from hutch.wire.messages.checks import MergedWork, MergeOntoOrigin, RecordChecks, RunChecks
from hutch.wire.messages.commands import Command, Run
from hutch.wire.messages.environments import Create
from hutch.wire.messages.network import Access
from hutch.worker.environments import commands, lifecycle, start_commands
from hutch.worker.environments.check_notes import absent_ignored_files, rewritten_files
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import Origin
from hutch.worker.environments.transaction import Mode, admit, begin, flush
from hutch.worker.git.trial_merge import merge_onto_origin
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker

_EXIT_CODES = {"passed": 0, "failed": 1}


@handles(MergeOntoOrigin)
def merge(worker: Worker, request: MergeOntoOrigin, channel: Channel) -> MergedWork:
    env = worker.environment(request)
    flush(env, thorough=True)
    tip, metadata = env.state_at(request.step).commit, env.metadata
    base = merge_onto_origin(env.history.store, metadata.base, env.config, metadata.author, tip)
    return MergedWork(commit=tip, onto=base.commit, base=base)


@handles(RunChecks)
def run_checks(worker: Worker, request: RunChecks, channel: Channel) -> list[Check]:
    env = worker.environment(request)
    if request.takes_notices:
        env.require_message_read(env.metadata.last_notified)
    results: list[Check] = []
    env.live.checks[channel] = request.caller.is_person
    try:
        for result in _results(worker, env, request, channel):
            results.append(result)
    except Error:
        if channel in env.live.checks:
            raise
    finally:
        was_stopped = env.live.checks.pop(channel, None) is None
    if was_stopped:
        results = [each for each in results if not each.problem]
        ended = {each.name for each in results}
        rest = {name: script for name, script in request.checks.items() if name not in ended}
        results += not_run(rest, f"the work in {env.id} was stopped")
    return results


def _results(
    worker: Worker, env: Environment, request: RunChecks, channel: Channel
) -> Iterator[Check]:
    with _within_budget(env, request.caller, channel):
        clean = lifecycle.create(worker.environments, _creation(env, request), channel, parent=env)
    try:
        installed = rewritten_files("`install`", clean.history.read_step(clean.state.record, 0))
        installed += start_commands.run_if_due(clean, request.caller, worker.stopping)
        failures = clean.services.failures()
        for name, script in request.checks.items():
            admit(env, request.caller, temporary=True)  # The user may have paused it since.
            if channel.closed:
                raise Cancelled("the checks were cancelled")
            line = f"Checking {env.id}: {one_line(script, 200)}"
            channel.send(line.encode(errors="replace"), Stream.PROGRESS)
            run = Run(
                project=clean.project,
                env=clean.id,
                caller=request.caller,
                command=Command(argv=[], script=script, text=script),
            )
            step = commands.run(clean, run, channel, worker.stopping)
            failures |= clean.services.failures()
            told = {it: printable(clean.policy.scrubber.text(why)) for it, why in failures.items()}
            result = with_failed_services(check_of(name, script, step), told)
            notes = [*result.notes, *installed, *rewritten_files(f"The check {name}", step)]
            if not result.passed:
                notes += absent_ignored_files(env, clean)
            yield replace(result, notes=notes)
    finally:
        clean.live.readers.discard(channel)  # Or the deletion would end the call.
        worker.layers.clear_lease()
        worker.environments.delete(clean)


@handles(RecordChecks)
def record_checks(worker: Worker, request: RecordChecks, channel: Channel) -> None:
    env, results = worker.environment(request), request.results
    if not request.caller.is_person and all(each.exit_code is None for each in results):
        admit(env, request.caller)  # Nothing ran, so nothing has asked yet.
    outcome = verdict(results)
    command = f"check {', '.join(each.name for each in results)}: {outcome}"
    origin = Origin(request.caller, request.explanation)
    with begin(env, Mode.NOTE, origin, StepKind.CHECK, command) as step:
        step.record.output = results_text(results)
        step.record.exit_code = _EXIT_CODES.get(outcome)
        step.record.seconds = round(sum(each.seconds for each in results), 4)
        statuses: dict[str, str] = {each.name: each.status for each in results}
        step.details.update({"commit": request.commit, "onto": request.onto, "checks": statuses})
        step.commit()
    last, present = env.metadata.last_check, env.state.commit
    # A verdict on earlier work must not replace one on the present work.
    if request.commands and (request.commit == present or not last or last.commit != present):
        last = LastCheck(
            passed=outcome == "passed",
            commit=request.commit,
            onto=request.onto,
            commands=request.commands,
        )
        env.update_metadata(last_check=last)


@contextmanager
def _within_budget(env: Environment, caller: Caller, channel: Channel) -> Iterator[None]:
    """A creation is free, but this one's `install` runs the agent's code at its request."""
    left = admit(env, caller, temporary=True)
    if caller.is_person:
        yield
        return
    started, budget = time.monotonic(), env.policy.budget
    longest = threading.TIMEOUT_MAX
    timer = threading.Timer(longest if left is None else min(left, longest), channel.close)
    timer.daemon = True
    timer.start()
    try:
        try:
            yield
        finally:
            timer.cancel()
            budget.charge_seconds(time.monotonic() - started)
    except Cancelled:
        budget.check()
        raise


def _creation(env: Environment, request: RunChecks) -> Create:
    given = env.metadata.config
    config = request.config or given
    if request.image is None:
        config = replace(config, image=given.image)
    return Create(
        project=env.project,
        name=f"check-{os.urandom(6).hex()}",
        title=f"Checks of {env.id}",
        base=request.base,
        author=env.metadata.author,
        config=config,
        image=request.image or _image_of(env, config),
        service_images=request.service_images or _service_images_of(env, config),
        access=Access(),
        has_files=request.has_files,
        temporary=True,
        caller=request.caller,
    )


def _image_of(env: Environment, config: Config) -> str:
    for recipe in reversed(env.metadata.recipes):
        if recipe.image_name == config.image:
            return recipe.image
    raise NotFound(f"{env.id} has never had the image {config.image}")


def _service_images_of(env: Environment, config: Config) -> dict[str, str]:
    known = {
        service.image: recipe.service_images[name]
        for recipe in env.metadata.recipes
        for name, service in recipe.services.items()
    }
    if missing := [each.image for each in config.services.values() if each.image not in known]:
        raise NotFound(f"{env.id} has never had the image {missing[0]}")
    return {name: known[service.image] for name, service in config.services.items()}
