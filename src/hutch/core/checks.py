"""The result of one of a project's checks."""

from msgspec import Struct


class Check(Struct, frozen=True):
    """How one of the project's `[checks]` went."""

    name: str
    command: str
    passed: bool
    exit_code: int
    seconds: float
    output: str
