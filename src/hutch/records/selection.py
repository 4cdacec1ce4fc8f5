"""Choosing steps from a log."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hutch.core.records import Step
from hutch.records.summaries import has_failed


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A step is chosen if it meets every condition that is given."""

    kinds: Collection[str] = ()
    actor: str | None = None
    """`agent`, `model` or `user`, or a part of the actor's name."""
    failed: bool = False
    refused: bool = False
    path: str | None = None
    """A changed file, a folder above it, or a glob."""
    host: str | None = None
    text: str | None = None
    """Sought, in any case, in all that the step said, ran and printed."""

    def matches(self, step: Step) -> bool:
        return (
            (not self.kinds or step.kind in self.kinds)
            and (not self.actor or _acted(step, self.actor))
            and (not self.failed or has_failed(step))
            and (not self.refused or _met_a_bound(step))
            and (not self.path or _changed(step, self.path))
            and (not self.host or any(fnmatchcase(each.host, self.host) for each in step.network))
            and (not self.text or any(self.text.lower() in text.lower() for text in _texts(step)))
        )


def _acted(step: Step, actor: str) -> bool:
    return actor == step.actor or actor.lower() in (step.actor_name or "").lower()


def _met_a_bound(step: Step) -> bool:
    return not all(each.allowed for each in step.network) or not all(
        each.allowed for each in step.queries
    )


def _changed(step: Step, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").rstrip("/")
    return any(
        each.path == pattern
        or fnmatchcase(each.path, pattern)
        or fnmatchcase(each.path, f"{pattern}/*")
        for each in (*step.files, *step.other_files)
    )


def _texts(step: Step) -> Iterator[str]:
    yield from (step.command or "", step.explanation, step.output, *step.notes)
    yield from (shlex.join(process.argv) for process in step.processes)
    yield from (query.sql for query in step.queries)
    if step.model:
        yield from (step.model.prompt or "", step.model.reply or "")
