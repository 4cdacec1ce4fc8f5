"""Steps, and the comments that were sent, as the page lists them."""

from datetime import datetime

from msgspec import Struct

from hutch.core import summaries
from hutch.core.comments import Comment
from hutch.core.records import FileChange, Step, StepKind
from hutch.core.text import counted, one_line, shortened, without_escapes
from hutch.sdk.environment import Environment

_LONGEST_TEXT = 4000
_LONGEST_LINE = 2000
_MOST_LINES = 2000
_MOST_LISTED = 200
_MOST_ANSWERS = 3


class Entry(Struct, frozen=True, kw_only=True):
    step: int
    kind: str
    actor: str
    who: str
    headline: str
    explanation: str
    started: datetime
    duration: str
    failure: str
    files: int
    has_commit: bool
    reached: list[str]
    refused: list[str]
    tokens: int
    usd: float


class Detail(Struct, frozen=True, kw_only=True):
    byline: str
    texts: list[tuple[str, str]]
    """Each with its title, such as the output or a model's reply."""
    files: list[FileChange]
    notes: list[str]


class Thread(Struct, frozen=True):
    step: int
    comments: list[Comment]
    answers: list[Entry]
    """The last of the agent's steps since, as far as they have words."""


def entry_of(step: Step) -> Entry:
    turn = step.model
    return Entry(
        step=step.step,
        kind=step.kind,
        actor=step.actor,
        who=one_line(step.actor_name or step.actor, 80),
        headline=one_line(summaries.headline(step), 300),
        explanation=shortened((turn and turn.reply) or step.explanation, _LONGEST_TEXT),
        started=step.started,
        duration=summaries.duration(step.seconds) if step.seconds >= 0.001 else "",
        failure=summaries.outcome(step) if summaries.has_failed(step) else "",
        files=summaries.total(step, "files"),
        has_commit=bool(step.commit),
        reached=summaries.hosts(step.network, allowed=True)[:_MOST_LISTED],
        refused=summaries.hosts(step.network, allowed=False)[:_MOST_LISTED],
        tokens=turn.input_tokens + turn.output_tokens if turn else 0,
        usd=(turn and turn.usd) or 0,
    )


def detail_of(env: Environment, number: int) -> Detail:
    step = env.step(number)
    texts = {"Command": step.command if len(step.command or "") > 60 else ""}
    if turn := step.model:
        calls = "\n".join(f"{call.name} {call.arguments}" for call in turn.tool_calls)
        texts |= {"Prompt": turn.prompt, "Tool calls": calls}
    streams = env.output(number) if step.output_dropped else ("", "")
    texts |= zip(("Output", "Errors"), streams if any(streams) else (step.output, ""), strict=True)
    texts["Network"] = "\n".join(
        f"{'reached' if each.allowed else 'refused'} {summaries.attempt_text(each)}"
        for each in step.network
    )
    texts["Queries"] = "\n".join(
        f"{each.database}{'' if each.allowed else ' (refused)'}: {each.sql}"
        for each in step.queries
    )
    texts["Programs"] = summaries.program_counts(step) if len(step.processes) > 1 else ""
    texts["Files outside git"] = summaries.folder_counts(step)
    return Detail(
        byline=summaries.byline(step),
        texts=[(title, readable(text)) for title, text in texts.items() if text and text.strip()],
        files=step.files[:_MOST_LISTED],
        notes=[*summaries.omissions(step), *step.notes],
    )


def threads_of(env: Environment) -> list[Thread]:
    threads = []
    for sent in env.comments():
        answers = [each for each in map(entry_of, sent.answers) if each.explanation]
        threads.append(Thread(sent.step.step, sent.comments, answers[-_MOST_ANSWERS:]))
    return threads


def last_check(env: Environment) -> Step | None:
    return next((step for step in reversed(env.log()) if step.kind == StepKind.CHECK), None)


def readable(output: str) -> str:
    """Without escape sequences, and with the middle of a flood left out."""
    lines = without_escapes(output).rstrip().split("\n")
    if (extra := len(lines) - _MOST_LINES) > 0:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = [f"[{counted(extra, 'more line')}]"]
    return "\n".join(shortened(line, _LONGEST_LINE) for line in lines)
