"""The variables that persistent commands kept, as the commands that set them.

Records never hold the values, which may be secrets.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hutch.core.records import Step, StepKind
from hutch.records.scripts import script_of, simple_commands, split_script

_VARIABLE_SETTERS = frozenset({".", "source", "export", "unset", "deactivate"})
_UNCLEAR_SETTERS = _VARIABLE_SETTERS | {"eval", "declare"}


class Setter(NamedTuple):
    command: str
    folders: tuple[str, ...]
    """The `cd` commands that lead from the workspace to where it ran."""
    step: int

    @property
    def reads_files(self) -> bool:
        return self.command.startswith(". ")


class KeptState(NamedTuple):
    setters: tuple[Setter, ...] = ()
    unclear: tuple[int, ...] = ()
    """Steps that may have set variables in a way that no line can repeat."""


def kept_states(steps: Iterable[Step], workdir: str) -> Iterator[tuple[int, KeptState]]:
    """For each persistent step, what the steps before it had set."""
    state = KeptState()
    for step in steps:
        if step.details.get("persistent"):
            yield step.step, state
            is_lost = step.ended_by or step.details.keys() & {"name", "user"}
            if step.kind == StepKind.COMMAND and not is_lost:
                state = _after(state, step, workdir)


def portable(setter: str) -> str:
    return re.sub(r"^source\b", ".", setter)


def replayed(setters: Iterable[Setter], workdir: str) -> list[str]:
    """Commands that start in the workspace, set the variables, and end there again."""
    commands = []
    for each in setters:
        moves = each.folders if each.reads_files or "PWD" in each.command else ()
        commands += [*moves, each.command, *[f"cd {shlex.quote(workdir)}"] * bool(moves)]
    return commands


def _after(state: KeptState, step: Step, workdir: str) -> KeptState:
    cwd = posixpath.normpath(step.details.get("cwd", workdir))
    folders: tuple[str, ...] = () if cwd in (workdir, ".") else (f"cd {shlex.quote(cwd)}",)
    setters, unclear = list(state.setters), state.unclear
    parts = split_script(script_of(step.argv or []) or "")
    for number, part in enumerate(parts, 1):
        programs = [words[0] for words in simple_commands(part)]
        # A failure may have come before the setter, or from it, unless a program ran after it.
        has_worked = not step.exit_code or (number < len(parts) and len(step.processes) > 1)
        if programs == ["cd"]:
            folders += (part,)
        elif len(programs) != 1 or programs[0] not in _VARIABLE_SETTERS or not has_worked:
            unclear += (step.step,) * bool(_UNCLEAR_SETTERS.intersection(programs))
        elif programs == ["deactivate"]:
            setters = [each for each in setters if not each.command.endswith("activate")]
        else:
            setters = [each for each in setters if each[:2] != (portable(part), folders)]
            setters.append(Setter(portable(part), folders, step.step))
    return KeptState(tuple(setters), unclear)
