"""How records are kept in git: a commit a step, whose tree has a folder for each step so far."""

from datetime import UTC, datetime

import msgspec

from hutch.core.legacy_records import decode_legacy_step
from hutch.core.records import Actor, Step, StepKind
from hutch.errors import Damaged

FORMAT = 1
"""Raised only for a change that an older reader would misread."""

LARGEST_FILE = 100 << 20
"""A larger file stays out of git, unless Git LFS takes it."""

STEP_FILE = "step.json"


class _Header(msgspec.Struct):
    format: int = 1
    left_out: msgspec.Raw = msgspec.Raw()
    """Empty if the record is older than that field."""


def folder_of(number: int) -> str:
    """A step's folder in the records' tree. Two levels keep the trees that it rewrites small."""
    return f"{number // 100:04}/{number % 100:02}"


def encode_step(step: Step) -> bytes:
    return b'{"format":%d,%b\n' % (FORMAT, msgspec.json.encode(step)[1:])


def decode_step(data: bytes | None, number: int) -> Step:
    if data is None:
        raise Damaged(f"the record of step {number} is missing")
    try:
        header = msgspec.json.decode(data, type=_Header)
        if (version := header.format) > FORMAT:
            raise Damaged(
                f"the record of step {number} has format {version}, newer than this Hutch reads",
                hint="Upgrade Hutch.",
            )
        return msgspec.json.decode(data, type=Step) if header.left_out else decode_legacy_step(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"the record of step {number} is damaged: {error}") from None


def unreadable_step(number: int, error: Damaged) -> Step:
    """A placeholder for a bad record, so that the others can still be read."""
    return Step(
        step=number,
        kind=StepKind.UNREADABLE,
        actor=Actor.UNKNOWN,
        explanation=error.message,
        started=datetime.fromtimestamp(0, UTC),
        notes=[str(error)],
    )
