"""The results of a project's checks, and when they stop counting."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from hutch.core.records import EndedBy, Step
from hutch.core.summaries import outcome
from hutch.core.text import one_line
from hutch.errors import NotFound

Verdict = Literal["passed", "failed", "not run"]
CheckState = Literal["passed", "failed", "stale"]

_COMMAND_NOT_FOUND = 127
_INTERRUPTIONS = (EndedBy.CANCEL, EndedBy.STOP, EndedBy.BUDGET)


class Check(Struct, frozen=True):
    """How one of the project's `[checks]` went."""

    name: str
    command: str
    passed: bool
    exit_code: int | None
    """None if the command was never started."""
    seconds: float
    output: str
    problem: str | None = None
    """Why it could not run. It has then neither passed nor failed."""
    notes: list[str] = []
    """What may explain the result, such as a refused host."""

    @property
    def status(self) -> Verdict:
        return "passed" if self.passed else "not run" if self.problem else "failed"


class LastCheck(Struct, frozen=True, kw_only=True):
    """The newest verdict of the project's checks on an environment, and what it was about."""

    passed: bool
    commit: str
    """The environment's commit."""
    onto: str | None
    """The user's commit that it was merged onto. None if they had none yet."""
    commands: str
    """The `digest_of` all the project's checks."""


def check_state(
    last: LastCheck | None, commit: str, head: str | None, checks: Mapping[str, str] | None
) -> CheckState | None:
    """`commit` is the environment's, `head` the user's, and `checks` None if they are unknown."""
    if last is None:
        return None
    is_same = checks is None or digest_of(checks) == last.commands
    if not is_same or (last.commit, last.onto) != (commit, head):
        return "stale"
    return "passed" if last.passed else "failed"


def select_checks(
    checks: Mapping[str, str], names: Sequence[str] = (), *, in_scratch: bool = False
) -> dict[str, str]:
    """The commands of the named checks, or of all. Raises `NotFound` if there are none."""
    if not checks:
        raise NotFound(
            "the project has no checks",
            hint="The program that makes the environment can give it `checks` in `config`."
            if in_scratch
            else 'Add them under [checks] in .hutch/config.toml, such as test = "pytest -q".',
        )
    for name in names:
        if name not in checks:
            raise NotFound(f"there is no check {name!r}", hint=f"There are: {', '.join(checks)}.")
    return {name: checks[name] for name in names or checks}


def digest_of(checks: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(checks.items())).encode()).hexdigest()[:16]


def verdict(results: Iterable[Check]) -> Verdict:
    """One failure decides. Otherwise all must have passed, and there must be some."""
    found = {each.status for each in results}
    return "failed" if "failed" in found else "passed" if found == {"passed"} else "not run"


def check_of(name: str, command: str, step: Step) -> Check:
    """The result of the step that ran a check's command."""
    problem = None
    if step.ended_by in _INTERRUPTIONS:
        problem = f"it was ended early ({outcome(step)})"
    elif step.exit_code == _COMMAND_NOT_FOUND:
        last_line = one_line(step.output.strip().rpartition("\n")[2], 200)
        problem = (
            f"a program is missing ({last_line or outcome(step)})\n"
            "Checks start from a clean environment, so `setup` or `install` must provide it."
        )
    passed = step.exit_code == 0 and not step.ended_by
    return Check(
        name, command, passed, step.exit_code, step.seconds, step.output, problem, step.notes
    )


def with_failed_services(check: Check, failures: Mapping[str, str]) -> Check:
    """`failures` has a note on each service that has failed. No check passes then."""
    check = replace(check, notes=list(dict.fromkeys([*check.notes, *failures.values()])))
    if not (failures and check.passed):
        return check
    cause = f"The command succeeded, but services failed on these files: {', '.join(failures)}."
    return replace(check, passed=False, output=cause)


def not_run(checks: Mapping[str, str], problem: str) -> list[Check]:
    return [Check(name, command, False, None, 0.0, "", problem) for name, command in checks.items()]


def result_lines(results: Iterable[Check]) -> Iterable[tuple[Verdict | None, str]]:
    """A line for each check, with its verdict, and then the lines that explain it.

    A problem or a note that several checks share is given once, after the last of them.
    """
    results = list(results)
    for position, check in enumerate(results, 1):
        later = results[position:]
        facts = [f"{check.seconds:.1f} s"] * (check.exit_code is not None)
        facts += [f"exit code {check.exit_code}"] * bool(check.exit_code)
        yield check.status, one_line(check.name) + (f" ({', '.join(facts)})" if facts else "")
        texts = [check.output] if check.status == "failed" else []
        if check.problem and all(each.problem != check.problem for each in later):
            texts.append(f"Could not run: {check.problem}")
        texts += (f"Note: {it}" for it in check.notes if all(it not in o.notes for o in later))
        yield from ((None, f"    {line}") for text in texts for line in text.splitlines())


def results_text(results: Iterable[Check]) -> str:
    lines = (f"{status}  {line}" if status else line for status, line in result_lines(results))
    return "\n".join(lines)
