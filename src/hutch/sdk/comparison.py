"""Several attempts at one task, side by side."""

import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from hutch.core.checks import Check
from hutch.core.environments import Status
from hutch.core.names import split_step
from hutch.core.records import StepKind
from hutch.sdk.checks import OnStart, check
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.connection import Call


class Attempt(Struct, kw_only=True):
    id: str
    title: str
    status: Status
    checks: list[Check]
    merged: bool = False
    """The user has all of the work. The files and lines are then those that it brought."""
    files: list[str]
    shared_files: list[str] = []
    """Those of `files` that another attempt touches too."""
    added: int
    removed: int
    steps: int = 0
    """A fork's steps, time and cost leave out those of its parent."""
    seconds: float = 0.0
    tokens: int = 0
    usd: float | None = None


def compare(envs: Sequence[Environment], checks: Mapping[str, str] | None = None) -> list[Attempt]:
    """`checks` replaces those of the user's config."""
    calls, is_over = list[Call[list[Check]]](), threading.Event()

    def on_start(call: Call[list[Check]]) -> None:
        calls.append(call)
        if is_over.is_set():
            call.cancel()

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        try:
            attempts = list(threads.map(lambda env: _summarize(env, checks, on_start), envs))
        except BaseException:  # Or an interrupt would wait for the checks that have begun.
            is_over.set()
            for call in calls:
                call.cancel()
            raise
    times_changed = Counter(path for attempt in attempts for path in attempt.files)
    for attempt in attempts:
        attempt.shared_files = [path for path in attempt.files if times_changed[path] > 1]
    return attempts


def _summarize(env: Environment, checks: Mapping[str, str] | None, on_start: OnStart) -> Attempt:
    pending, details = env.changes(), env.inspect()
    changes = pending if pending.files else pending._whole_work()
    prefixes = _count_line_prefixes(changes.patch(binary=False))
    attempt = Attempt(
        id=env.id,
        title=details.title,
        status=details.status,
        checks=check(connection_of(env), checks, on_start=on_start),
        merged=bool(changes.files and not pending.files),
        files=[file.path for file in changes.files],
        added=prefixes[b"+"],
        removed=prefixes[b"-"],
    )
    _, forked_after = split_step(details.parent or "")
    for step in env.steps(1 if forked_after is None else forked_after + 2):
        if step.kind == StepKind.CHECK:
            continue
        attempt.steps += 1
        attempt.seconds += step.seconds
        if turn := step.model:
            attempt.tokens += turn.input_tokens + turn.output_tokens
            attempt.usd = attempt.usd if turn.usd is None else (attempt.usd or 0) + turn.usd
    return attempt


def _count_line_prefixes(patch: bytes) -> Counter[bytes]:
    """How many lines of the hunks start with each character."""
    prefixes: Counter[bytes] = Counter()
    in_hunk = False
    for line in patch.split(b"\n"):
        if line.startswith((b"diff ", b"@@")):
            in_hunk = line.startswith(b"@@")
        prefixes[line[:1]] += in_hunk
    return prefixes
