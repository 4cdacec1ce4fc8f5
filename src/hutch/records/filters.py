"""The filters of `hutch log`."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hutch.core.records import Step
from hutch.core.summaries import has_failed, is_cut
from hutch.core.text import valid_text
from hutch.records.reader import Records


@dataclass(frozen=True, kw_only=True)
class StepFilter:
    """A step matches if it meets every condition that is given.

    If a list of files or hosts is cut and cannot be completed, the step matches where the missing
    entries could have: a filter must not hide what happened.
    """

    kinds: Collection[str] = ()
    actor: str | None = None
    """`agent`, `model` or `user`, or a part of the actor's name."""
    failed: bool = False
    refused: bool = False
    path: str | None = None
    """A changed file, a folder above it, or a glob."""
    host: str | None = None
    text: str | None = None
    """Searched for, ignoring case, in all that is kept of what the step said, ran and printed."""

    def matches(self, step: Step, records: Records) -> bool:
        return (
            (not self.kinds or step.kind in self.kinds)
            and (not self.actor or _acted(step, self.actor))
            and (not self.failed or has_failed(step))
            and (not self.refused or _had_refusal(step))
            and (not self.path or _changed(step, self.path, records))
            and (not self.host or _tried_host(step, self.host))
            and (not self.text or _mentions(step, self.text.lower(), records))
        )


def _acted(step: Step, actor: str) -> bool:
    return actor == step.actor or actor.lower() in (step.actor_name or "").lower()


def _had_refusal(step: Step) -> bool:
    # The list of queries keeps room for refused ones, so it needs no such allowance.
    refused = any(not each.allowed for entries in (step.network, step.queries) for each in entries)
    return refused or is_cut(step, "network")


def _tried_host(step: Step, pattern: str) -> bool:
    return any(fnmatchcase(each.host, pattern) for each in step.network) or is_cut(step, "network")


def _changed(step: Step, pattern: str, records: Records) -> bool:
    pattern = valid_text(pattern).removeprefix("./").rstrip("/")
    if _lists_path(step, pattern):
        return True
    # `files` has relative paths, and `other_files` absolute ones.
    if pattern.startswith(("*", "?", "[")):
        fields = ["files", "other_files"]
    else:
        fields = ["other_files" if f"{pattern}/".startswith("/") else "files"]
    if not is_cut(step, *fields):
        return False
    step = records._with_all_files(step)
    return _lists_path(step, pattern) or is_cut(step, *fields)


def _lists_path(step: Step, pattern: str) -> bool:
    return any(
        each.path == pattern
        or fnmatchcase(each.path, pattern)
        or fnmatchcase(each.path, f"{pattern}/*")
        for each in (*step.files, *step.other_files)
    )


def _mentions(step: Step, text: str, records: Records) -> bool:
    return any(text in each.lower() for each in _texts(step, records))


def _texts(step: Step, records: Records) -> Iterator[str]:
    yield from (step.command or "", step.explanation, step.output, *step.notes)
    yield from (shlex.join(process.argv) for process in step.processes)
    yield from (query.sql for query in step.queries)
    if step.model:
        yield from (step.model.prompt or "", step.model.reply or "")
    if step.output_dropped:
        yield from records.output(step.step)
