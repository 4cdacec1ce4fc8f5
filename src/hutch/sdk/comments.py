"""Sending comments on lines to an environment's agent, and reading them back with its answers."""

from collections.abc import Callable, Iterable
from functools import cache

from msgspec import Struct, ValidationError, convert
from msgspec.structs import asdict, replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.comments import MAX_COMMENTS, MAX_TEXT, Comment, Side, shortened_quote
from hutch.core.hunks import line_of, split_lines
from hutch.core.records import Actor, Step, StepKind
from hutch.core.text import counted, valid_text
from hutch.errors import InvalidInput
from hutch.sdk.arguments import check_type
from hutch.wire.messages.environments import Say


class SentComments(Struct, frozen=True):
    step: Step
    """The step that sent them."""
    comments: list[Comment]
    message: str
    answers: list[Step]
    """The agent's steps from then on, until the user spoke to it again after one of them."""


def send(
    env: EnvironmentConnection,
    comments: Iterable[Comment],
    message: str,
    commit: str,
    read: Callable[[str, Side], tuple[str, bytes]],
) -> Step:
    """`read` gives a file's usual name and its contents, as they were shown at `commit`."""
    check_type("message", message, str)
    given = list(comments) if isinstance(comments, Iterable) else [comments]
    if not 0 < len(given) <= MAX_COMMENTS:
        raise InvalidInput(
            f"there are {len(given):,} comments", hint=f"Send from 1 to {MAX_COMMENTS} at a time."
        )

    @cache
    def lines_of(path: str, side: Side) -> tuple[str, list[bytes]]:
        name, contents = read(path, side)
        return name, split_lines(contents)

    quoted = [_quoted(_checked(each), lines_of) for each in given]
    return env.call(env.request(Say, text=valid_text(message), comments=quoted, commit=commit))


def sent_comments(steps: Iterable[Step]) -> list[SentComments]:
    sent: list[SentComments] = []
    waiting: list[SentComments] = []
    for step in steps:
        if step.kind == StepKind.MESSAGE and step.actor == Actor.USER:
            waiting = [each for each in waiting if not each.answers]
            if comments := step.details.get("comments"):
                sent.append(SentComments(step, list(comments), step.details.get("text", ""), []))
                waiting.append(sent[-1])
        elif step.actor in (Actor.AGENT, Actor.MODEL):
            for each in waiting:
                each.answers.append(step)
    return sent


def _checked(given: Comment) -> Comment:
    if not isinstance(given, Comment):
        raise InvalidInput(f"a comment is a hutch.Comment, not {type(given).__name__}")
    try:
        comment = convert(asdict(given), Comment)
    except ValidationError as error:
        raise InvalidInput(f"a comment is not valid: {error}") from None
    place = f"{comment.path}:{comment.line}"
    if comment.line < 1:
        raise InvalidInput(f"the comment on {place} names no line", hint="Lines count from 1.")
    if comment.end_line is not None and comment.end_line < comment.line:
        raise InvalidInput(
            f"the range {place}-{comment.end_line} ends before it starts",
            hint="Give the first line first.",
        )
    if not comment.text.strip():
        raise InvalidInput(f"the comment on {place} is empty", hint="Say what should change.")
    if len(comment.text) > MAX_TEXT:
        raise InvalidInput(f"the comment on {place} has more than {MAX_TEXT:,} characters")
    end_line = None if comment.end_line == comment.line else comment.end_line
    return replace(comment, text=valid_text(comment.text), end_line=end_line)


def _quoted(comment: Comment, lines_of: Callable[[str, Side], tuple[str, list[bytes]]]) -> Comment:
    path, quote = comment.path, comment.quote
    if quote is None:
        path, lines = lines_of(path, comment.side)
        if (last := comment.end_line or comment.line) > len(lines):
            which = "the old " * (comment.side == "old")
            raise InvalidInput(
                f"{which}{path} has no line {last}", hint=f"It has {counted(len(lines), 'line')}."
            )
        shown = (line_of("context", raw, None, None) for raw in lines[comment.line - 1 : last])
        quote = "\n".join(line.text for line in shown)
    return replace(comment, path=valid_text(path), quote=valid_text(shortened_quote(quote)))
