"""Going through a log, step by step."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from hutch.client.images.resolve import provide_image
from hutch.core.config import Service
from hutch.core.record_format import UNREADABLE
from hutch.core.records import Caller, Step
from hutch.errors import Disconnected, Error
from hutch.records import summaries
from hutch.records.effects import (
    download_hosts,
    has_secrets,
    is_masked,
    is_rebuild,
    lasting_files,
    outside_writes,
)
from hutch.records.replay import differences
from hutch.records.replay.files import merged_files, repeat_files
from hutch.wire.messages.commands import AddService
from hutch.wire.messages.environments import Reconfigure
from hutch.wire.messages.images import FindImage
from hutch.wire.messages.runs import TOOLS

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment

Confirm = Callable[[str], bool]

_FILE_KINDS = ("write", "edit", "delete", "copy")
_LONGEST_PAUSE = 5.0
_LONGEST_WAIT = 60.0
_MOST_DIFFERENCES = 50


class Repeated(Struct, kw_only=True):
    """How one step of a replay went."""

    step: int
    command: str
    how: Literal["ran", "applied", "skipped"] = "ran"
    """`applied` means that its recorded file changes stood in for it."""
    exit_code: int | None = None
    differences: list[str] = []
    notes: list[str] = []
    output: str = ""


class Replayer:
    def __init__(
        self,
        source: "Environment",
        log: Sequence[Step],
        copy: "Environment",
        *,
        on_other_commit: bool,
        confirm: Confirm,
    ) -> None:
        self._source = source
        self._log = log
        self._copy = copy
        self._config = copy.inspect().config
        self._workdir = self._config.workdir
        self._downloads = download_hosts(log)
        self._on_other_commit = on_other_commit
        self._confirm = confirm
        self._visits = [step for step in log if step.kind == "terminal" or _is_agent(step)]
        self._numbers = {0: 0}
        """For each recorded step, the copy's step with the same state."""
        self._background: dict[str, Step] = {}
        """The copy's background commands, with the records of their start."""

    def repeat(self) -> Iterator[Repeated]:
        for before, step in pairwise(self._log):
            result = Repeated(step=step.step, command=summaries.headline(step))
            if self._background and step.argv:
                # The agent may have given a server time to start.
                pause = (step.started - before.started).total_seconds() - before.seconds
                time.sleep(min(max(pause, 0), _LONGEST_PAUSE))
            try:
                self._dispatch(step, result)
            except Disconnected:
                raise
            except Error as error:
                result.differences.append(f"it could not be repeated: {error.message}")
            except (AttributeError, KeyError, TypeError, msgspec.ValidationError):
                result.differences.append("its record lacks what is needed to repeat it")
            if (more := len(result.differences) - _MOST_DIFFERENCES) > 0:
                result.differences[_MOST_DIFFERENCES:] = [f"and {more:,} more"]
            self._numbers[step.step] = self._copy.inspect().step
            yield result

    def _dispatch(self, step: Step, result: Repeated) -> None:
        copy = self._copy.acting_as(Caller(step.actor, step.actor_name))
        why = f"{step.explanation} (replay of {self._source.id}@{step.step})".lstrip()
        facts = step.details
        if step.kind == UNREADABLE:
            result.how, result.differences = "skipped", [step.explanation]
        elif step.kind in ("command", "background") and step.argv is not None:
            if obstacle := self._obstacle(step):
                result.notes.append(f"not run again: {obstacle}")
                self._apply(step, copy, why, result)
            else:
                self._run(step, copy, why, result)
        elif facts.get("ended") in self._background:
            self._end(step, facts["ended"], result)
        elif step.kind in ("fork", "pull") or "stopped" in facts:
            running = {each.name for each in copy.processes() if each.status == "running"}
            for name in running.intersection(facts.get("stopped", self._background)):
                copy.stop(name, explanation=why)
                self._background.pop(name, None)
            result.how = "skipped"
        elif step.kind == "rewind":
            copy.rewind(self._numbers[facts["step"]], explanation=why)
        elif step.kind == "service" and "service" in facts:
            service = msgspec.convert(facts["service"], Service)
            image = self._image(service.image, facts["image"])
            fields = {"name": facts["name"], "service": service, "image": image}
            copy.call(copy.request(AddService, explanation=why, **fields))
        elif is_rebuild(step):
            fields = {name: facts[name] for name in ("image_name", "setup", "variables")}
            fields["image"] = self._image(facts["image_name"], facts["image"])
            copy.call(copy.request(Reconfigure, explanation=why, **fields))
        elif "bounds" in facts:
            self._widen(facts["bounds"])
        elif step.kind == "terminal" or (_changes_files(step) and not self._is_repeated(step)):
            if step.kind not in _FILE_KINDS:
                what = "a terminal visit" if step.kind == "terminal" else f"a {step.kind} step"
                result.notes.append(f"{what} cannot be run again; its file changes stand in")
            self._apply(step, copy, why, result)
        else:
            result.how = "skipped"

    def _obstacle(self, step: Step) -> str | None:
        if step.ended_by in ("cancel", "budget", "stop"):
            return "it was cut short from outside"
        if _is_agent(step):
            return "it is an agent, which would not do the same twice"
        if step.omitted.get("stdin"):
            return "its input was too long to keep"
        if has_secrets(self._config) and is_masked(
            step, self._source.attachment(step.step, "stdin")
        ):
            return "a secret was taken out of its record"
        parts = self._lifetime(step)
        if writes := [each for part in parts for each in outside_writes(part, self._downloads)]:
            what = summaries.some(list(dict.fromkeys(writes)), 3)
            if not self._confirm(f"Step {step.step} ({step.command}) {what}. Do that again?"):
                return f"it {what}"
        return None

    def _lifetime(self, step: Step) -> Iterator[Step]:
        """What a background command does is recorded with whichever step comes next."""
        yield step
        if name := step.details.get("name"):
            for later in self._log[step.step + 1 :]:
                yield later
                if later.details.get("ended") == name:
                    return

    def _run(self, step: Step, copy: "Environment", why: str, result: Repeated) -> None:
        argv, facts = step.argv or [], step.details
        is_script = argv[1:] == ["-c", step.command]
        command = argv[2] if is_script else argv
        options = {
            "shell": argv[0] if is_script else "sh",
            "use_entrypoint": facts.get("use_entrypoint", False),
            "env": facts.get("variables"),
            "cwd": facts.get("cwd"),
            "timeout": facts.get("timeout"),
            "explanation": why,
        }
        if name := facts.get("name"):
            copy.start(command, name=name, ports=facts.get("ports", ()), **options)
            self._background[name] = step
            return
        typed = self._source.attachment(step.step, "stdin")
        now = copy.run(command, input=typed or None, **options).step
        result.exit_code, result.differences = now.exit_code, differences.of_status(step, now)
        if self._on_other_commit:
            result.differences += differences.of_names(step, now)
        else:
            # Which step a background command's write falls into is a matter of timing.
            unsteady = {path for each in self._background.values() for path in self._written(each)}
            found, remark = differences.of_files(
                self._source, step, copy, now, self._workdir, unsteady
            )
            result.differences += found
            result.notes += [remark] if remark else []
        result.output = now.output if result.differences else ""

    def _end(self, step: Step, name: str, result: Repeated) -> None:
        """Stop a background command that was stopped, and wait for one that ended by itself."""
        start = self._background.pop(name)
        if step.ended_by != "stop":
            took = (step.started - start.started).total_seconds() + step.seconds
            for _ in self._copy.stream_logs(name, seconds=_LONGEST_WAIT + 3 * max(took, 0)):
                pass
        process = next(each for each in self._copy.processes() if each.name == name)
        if process.status == "running":
            self._copy.stop(name)
        # Its last writes are on record only once its end is.
        since, deadline = self._numbers[start.step], time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline and not any(
            each.details.get("ended") == name for each in self._copy.steps(since)
        ):
            time.sleep(0.02)
        if step.ended_by:
            return
        result.exit_code = process.exit_code
        if process.exit_code != step.exit_code:
            now = "still running" if process.exit_code is None else f"exit code {process.exit_code}"
            result.differences.append(f"{now}, but then {summaries.outcome(step)}")
        elif not (self._background or self._on_other_commit):
            result.differences += differences.of_paths(
                self._source, step.step, self._copy, self._written(start), self._workdir
            )

    def _written(self, start: Step) -> list[str]:
        parts = (
            each for each in self._lifetime(start) if each is start or each.kind == "background"
        )
        return sorted({each.path for part in parts for each in lasting_files(part, self._workdir)})

    def _is_repeated(self, step: Step) -> bool:
        """Whether the copy's own background commands make this step's writes."""
        return (
            step.kind == "background"
            and bool(self._background)
            and not any(
                visit.step > step.step and visit.started <= step.started for visit in self._visits
            )
        )

    def _apply(self, step: Step, copy: "Environment", why: str, result: Repeated) -> None:
        result.how = "applied"
        merged: dict[str, bytes] = {}
        if self._on_other_commit:
            merged, result.differences = merged_files(self._source, step, copy)
        if remark := repeat_files(self._source, step, copy, self._workdir, why):
            result.notes.append(remark)
        for path, contents in merged.items():
            copy.write(path, contents, explanation="Keep what the newer commit changed")

    def _widen(self, bounds: dict[str, Any]) -> None:
        if "budget" in bounds:
            self._copy.set_budget(**bounds["budget"])
        allowed = self._copy.inspect().config.network.allow
        if rules := [r for r in bounds.get("network", {}).get("allow", ()) if r not in allowed]:
            self._copy.allow(*rules)

    def _image(self, name: str | None, pinned: str) -> str:
        if self._copy.connection.call(FindImage(names=(pinned,))):
            return pinned
        # A name from a record gets no more reach than an agent has.
        agent = self._copy.acting_as(Caller("agent"))
        return provide_image(agent.project, agent.runner, name, chosen_in=agent, pinned=pinned)


def _is_agent(step: Step) -> bool:
    program = step.argv[0] if step.argv else ""
    return program.startswith(TOOLS) or "HUTCH_PROMPT" in step.details.get("variables", ())


def _changes_files(step: Step) -> bool:
    # An empty folder is in no list.
    return bool(step.files or step.other_files) or step.kind in _FILE_KINDS
