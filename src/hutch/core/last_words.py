"""What an agent said last, cut down to one line for a listing."""

import re

from hutch.core.records import Actor, Step, StepKind
from hutch.core.text import shortened, without_escapes

_MOST_CHARACTERS = 300
_ENDING = 600
"""A question counts if it is this near the end, where options or a greeting may follow it."""
_CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(
    r"(?<=[.!?\uff1f\u3002])[*_\"')]*(?:\s+|$)|\n\s*\n|\n(?=\s*(?:[-*]|\d+\.) )"
)
_QUESTION = re.compile(r"\S[?\uff1f]$")
_SILENT = (StepKind.BACKGROUND, StepKind.CREATE, StepKind.FORK)


def words_in(step: Step) -> str | None:
    """None if the step leaves the earlier words standing, and empty if it only outdates them."""
    if step.actor not in (Actor.AGENT, Actor.MODEL) or step.kind in _SILENT:
        return None
    if step.model:
        return gist(step.model.reply or "")
    return gist(step.explanation) or None


def gist(text: str) -> str:
    """The question that the text ends with, or else its beginning."""
    text = without_escapes(text)
    prose = _CODE.sub("", text[-10 * _ENDING :]).strip()[-_ENDING:]
    questions = [each for each in _SENTENCE_END.split(prose) if is_question(each)]
    if not questions:
        return shortened(" ".join(text[: 10 * _ENDING].split()), _MOST_CHARACTERS)
    question = " ".join(questions[-1].lstrip("-*_# \n").split())
    return question if len(question) <= _MOST_CHARACTERS else f"…{question[1 - _MOST_CHARACTERS :]}"


def is_question(words: str) -> bool:
    return bool(_QUESTION.search(words))
