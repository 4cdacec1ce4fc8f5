"""Changes to environments as a stream of events, for `hutch watch --plain` and `--json`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field

from hutch.core.environments import Status, Summary
from hutch.core.text import one_line
from hutch.errors import Error, NotFound
from hutch.records.text import step_line
from hutch.sdk.environment import Environment
from hutch.sdk.listing import Listed, with_work
from hutch.sdk.overview import behind_text, notes_on, size_text
from hutch.sdk.project import Project, context_of
from hutch.sdk.watcher import Watcher

WORK_SECONDS = 1.5
"""Nothing announces the user's commits and edits, so the state of the work is polled."""


class Event(Struct, frozen=True):
    env: str
    event: Literal["present", "running", "step", "status", "work", "ports", "deleted"]
    text: str
    status: Status | None = None
    """The environment's status after the event."""
    step: int | None = None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __str__(self) -> str:
        return f"{self.time.astimezone():%H:%M:%S} {self.env} {self.event} {self.text}".rstrip()


def events(project: Project) -> Iterator[Event]:
    """An event for each environment when it is first seen, then for each change. It never ends."""
    seen = {summary.id: summary for summary in project.list()}
    yield from map(_presence_event, seen.values())
    told: dict[str, str] = {}
    due = time.monotonic()
    with Watcher(context_of(project)) as watcher:
        while True:
            if time.monotonic() >= due:
                with suppress(Error):
                    yield from _work_events(with_work(context_of(project), [*seen.values()]), told)
                due = time.monotonic() + WORK_SECONDS
            if not (change := watcher.next(max(0, due - time.monotonic()))):
                continue
            before, now = seen.pop(change.env, None), change.summary
            if now is None:
                told.pop(change.env, None)
                yield Event(change.env, "deleted", "")
                continue
            seen[now.id] = now
            if before is None:
                yield _presence_event(now)
                continue
            with suppress(NotFound):  # It was deleted meanwhile, which the next change reports.
                yield from _events_between(Environment(project, now.id, now.runner), before, now)


def ports_text(tunnels: dict[int, int]) -> str:
    return ", ".join(f"{port} → 127.0.0.1:{local}" for port, local in sorted(tunnels.items()))


def _presence_event(summary: Summary) -> Event:
    text = f"({summary.status}) {one_line(summary.title, 100)}".rstrip()
    return Event(summary.id, "present", text, summary.status, summary.step)


def _work_events(listed: list[Listed], told: dict[str, str]) -> Iterator[Event]:
    """`told` has each environment's last text, and is kept up to date."""
    for env in listed:
        facts = (
            env.work,
            size_text(env),
            behind_text(env) and f"{env.behind} behind",
            env.check and f"check {env.check}",
        )
        # What a working agent says and runs is in the other events.
        passing = ("runs", "said") if env.status == "working" else ()
        notes = (str(note) for note in notes_on(env) if note.kind not in passing)
        text = "; ".join(filter(None, (", ".join(filter(None, facts)), *notes)))
        if text != told.get(env.id, "empty"):
            told[env.id] = text
            yield Event(env.id, "work", text, env.status, env.step)


def _events_between(env: Environment, before: Summary, now: Summary) -> Iterator[Event]:
    if now.step > before.step:
        for step in env.steps(before.step + 1, now.step):
            yield Event(env.id, "step", step_line(step, 160).strip(), now.status, step.step)
    if now.running and now.running != before.running:
        yield Event(env.id, "running", one_line(now.running, 160), now.status, now.step)
    elif now.status != before.status:
        yield Event(env.id, "status", now.status, now.status, now.step)
    if now.ports != before.ports:
        yield Event(env.id, "ports", ports_text(env.ports()) or "none", now.status, now.step)
