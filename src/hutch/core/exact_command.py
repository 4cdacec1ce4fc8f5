"""Keeping the exact bytes of a command that is not UTF-8.

A record is JSON, so it spells such bytes `\\xNN`, which a command may also contain literally. The
step therefore gets an attachment: its arguments, folder and variables' values, joined by NUL.
"""

from collections.abc import Callable
from typing import NamedTuple

from hutch.core.records import Step
from hutch.core.text import valid_text

ATTACHMENT = "command"


class ExactCommand(NamedTuple):
    argv: list[str]
    cwd: str | None
    variables: dict[str, str]

    def for_record(self) -> tuple["ExactCommand", bytes | None]:
        """The command as valid text, and the attachment if it needs one."""
        joined = "\0".join(self._strings())
        if valid_text(joined) == joined:
            return self, None
        escaped = self._with_strings([valid_text(each) for each in self._strings()])
        return escaped, joined.encode(errors="surrogateescape")

    def _strings(self) -> list[str]:
        return [*self.argv, self.cwd or "", *self.variables.values()]

    def _with_strings(self, strings: list[str]) -> "ExactCommand":
        cwd, *values = strings[len(self.argv) :]
        variables = dict(zip(self.variables, values, strict=True))
        return ExactCommand(strings[: len(self.argv)], cwd or None, variables)


def exact_command(step: Step, read_attachment: Callable[[int, str], bytes]) -> ExactCommand:
    """What a step ran."""
    details = step.details
    recorded = ExactCommand(step.argv or [], details.get("cwd"), details.get("variables") or {})
    shown = recorded._strings()
    if not any("\\x" in each for each in shown):
        return recorded
    exact = read_attachment(step.step, ATTACHMENT).decode(errors="surrogateescape").split("\0")
    # A pulled record is trusted for the command that it shows, and must not run another.
    matches = [valid_text(each) for each in exact] == shown
    return recorded._with_strings(exact) if matches else recorded
