"""Replaying recorded steps, one by one, in another environment."""

import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.client.config import capped
from hutch.client.config.bounds import only_bounds, relaxed_bounds
from hutch.client.config.narrowing import tightened_by
from hutch.client.config.validation import check_pulled
from hutch.client.host.access import resolve_access
from hutch.client.host.secret_sources import sources_in
from hutch.client.images.resolve import provide_image
from hutch.core import summaries
from hutch.core.config import Budget, Service
from hutch.core.devcontainer import Feature
from hutch.core.exact_command import exact_command
from hutch.core.network.allow_lists import widened
from hutch.core.records import Actor, Caller, EndedBy, Step, StepKind
from hutch.errors import Damaged, Disconnected, Error
from hutch.records.effects import (
    has_secrets,
    is_masked,
    is_reconfiguration,
    outside_writes,
    significant_changes,
)
from hutch.records.file_lists import with_all_files
from hutch.records.protocols import EnvironmentLike
from hutch.records.replay import differences
from hutch.records.replay.files import apply_file_changes, merged_files
from hutch.records.replay.initial_state import initial_config
from hutch.wire.messages.commands import AddService, Command, Run, RunStartCommands
from hutch.wire.messages.environments import ApplyConfig, MarkInstalled, Reconfigure
from hutch.wire.messages.images import FindImage
from hutch.wire.messages.runs import TOOLS

Confirm = Callable[[str], bool]

_FILE_KINDS = (StepKind.WRITE, StepKind.EDIT, StepKind.DELETE, StepKind.COPY)
_LONGEST_PAUSE = 5.0
_LONGEST_WAIT = 60.0
_MOST_DIFFERENCES = 50


class ReplayedStep(Struct, kw_only=True):
    """How one step of a replay went."""

    step: int
    command: str
    how: Literal["ran", "applied", "skipped"] = "ran"
    """`applied` means that its recorded file changes were applied instead of running it."""
    exit_code: int | None = None
    differences: list[str] = []
    notes: list[str] = []
    output: str = ""


class Replayer:
    def __init__(
        self,
        source: EnvironmentLike,
        log: Sequence[Step],
        copy: EnvironmentLike,
        *,
        on_other_commit: bool,
        confirm: Confirm,
        last_pulled: int,
    ) -> None:
        """The steps up to `last_pulled` may be someone else's."""
        self._last_pulled = last_pulled
        self._source = source
        self._log = [*log[:1], *(with_all_files(step, source._connection) for step in log[1:])]
        self._copy = copy
        self._config = copy._connection.inspect().config
        self._workdir = self._config.workdir
        self._on_other_commit = on_other_commit
        self._confirm = confirm
        self._interactive = [
            step for step in log if step.kind == StepKind.TERMINAL or _is_agent(step)
        ]
        self._while_typing = {
            part.step
            for start in log
            if "terminal" in start.details
            for part in self._steps_while_running(start)
        }
        self._copy_steps: dict[int, int] = {}
        """For each recorded step, the copy's step with the same state."""
        self._background: dict[str, Step] = {}
        """What runs in the copy, by its recorded name, with the record of its start."""
        self._renamed: dict[str, str] = {}
        """The copy's names for processes that were left running, which the worker chooses."""
        self._installing: list[Step] = []
        """The copy's steps that have repeated commands of `install` since one last failed."""

    def run(self, since: int = 0) -> Iterator[ReplayedStep]:
        """The copy is new, or a fork of the step `since`."""
        self._copy_steps = {number: number for number in range(since + 1)}
        for before, step in pairwise(self._log[since:]):
            result = ReplayedStep(step=step.step, command=summaries.headline(step))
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
            self._copy_steps[step.step] = self._copy._connection.inspect().step
            yield result

    def _dispatch(self, step: Step, result: ReplayedStep) -> None:
        copy = self._copy.acting_as(Caller(step.actor, step.actor_name))
        explanation = f"{step.explanation} (replay of {self._source.id}@{step.step})".lstrip()
        connection, details = copy._connection, step.details
        if self._config.container.start:  # They are among the recorded steps.
            connection.call(
                connection.request(RunStartCommands, caller=connection.caller, skip=True)
            )
        if step.kind == StepKind.UNREADABLE:
            result.how, result.differences = "skipped", [step.explanation]
        elif step.kind in (StepKind.COMMAND, StepKind.BACKGROUND) and step.argv is not None:
            if reason := self._reason_not_to_run(step):
                result.notes.append(f"not run again: {reason}")
                self._apply(step, copy, explanation, result)
            else:
                self._run_command(step, copy, explanation, result)
        elif details.get("ended") in self._background:
            self._end_background(step, details["ended"], result)
        elif step.kind in (StepKind.FORK, StepKind.PULL) or "stopped" in details:
            # A service that has completed runs again once it is stopped.
            listed = copy.processes()
            running = {it.name for it in listed if it.status == "running" or it.kind == "service"}
            for name in list(details.get("stopped", self._background)):
                self._background.pop(name, None)
                if (own_name := self._renamed.pop(name, name)) in running:
                    copy.stop(own_name, explanation=explanation)
            result.how = "skipped"
        elif step.kind == StepKind.REWIND:
            copy.rewind(self._copy_steps[details["step"]], explanation=explanation)
        elif step.kind == StepKind.SERVICE and "service" in details:
            service = msgspec.convert(details["service"], Service)
            image = self._image(step, service.image, details["image"])
            fields = {"name": details["name"], "service": service, "image": image}
            connection.call(connection.request(AddService, explanation=explanation, **fields))
        elif is_reconfiguration(step):
            request = connection.request(
                Reconfigure,
                image_name=details["image_name"],
                image=self._image(step, details["image_name"], details["image"]),
                setup=details["setup"],
                variables=details["variables"],
                features=self._features(step),
                explanation=explanation,
            )
            connection.call(request)
        elif "bounds" in details:
            if "config" in details:
                self._tighten(step, explanation, result)
            self._apply_bounds(step, result)
        elif step.kind == StepKind.TERMINAL or (
            _changes_files(step) and not self._is_reproduced(step)
        ):
            if step.kind not in _FILE_KINDS:
                what = (
                    "a terminal visit" if step.kind == StepKind.TERMINAL else f"a {step.kind} step"
                )
                result.notes.append(f"{what} cannot be run again; its file changes stand in")
            self._apply(step, copy, explanation, result)
        else:
            result.how = "skipped"

    def _reason_not_to_run(self, step: Step) -> str | None:
        if step.ended_by in (EndedBy.CANCEL, EndedBy.BUDGET, EndedBy.STOP):
            return "it was cut short from outside"
        if _is_agent(step):
            return "it is an agent, which would not do the same twice"
        if "terminal" in step.details:
            return "what was typed at its terminal is not recorded"
        if summaries.is_cut(step, "stdin"):
            return "its input was too long to keep"
        if has_secrets(self._config) and is_masked(
            step, self._source._connection.attachment(step.step, "stdin")
        ):
            return "a secret was taken out of its record"
        parts = self._steps_while_running(step)
        if writes := [each for part in parts for each in outside_writes(part)]:
            what = summaries.short_list(list(dict.fromkeys(writes)), 3)
            if not self._confirm(f"Step {step.step} ({step.command}) {what}. Do that again?"):
                return f"it {what}"
        return None

    def _steps_while_running(self, step: Step) -> Iterator[Step]:
        """What a background command does is recorded with whichever step comes next."""
        yield step
        names = {*step.details.get("left_running", ()), step.details.get("name", "")} - {""}
        for later in self._log[step.step + 1 :] if names else ():
            yield later
            if (ended := later.details.get("ended")) in names:
                names = names - {ended} | {*later.details.get("left_running", ())}
            if not names:
                return

    def _follow_left_running(self, start: Step, then: Step, now: Step) -> None:
        names = (each.details.get("left_running", ()) for each in (then, now))
        for name, own_name in zip(*names, strict=False):
            self._background[name], self._renamed[name] = start, own_name

    def _run_command(
        self, step: Step, copy: EnvironmentLike, explanation: str, result: ReplayedStep
    ) -> None:
        argv, cwd, variables = exact_command(step, self._source._connection.attachment)
        details = step.details
        if details.get("persistent"):
            # The copy's kept folder is stale after a step that was not run again.
            start = self._config.start_folder
            cwd = posixpath.join(start, cwd) if cwd else start
        is_script = (step.argv or [])[1:] == ["-c", step.command]
        command = argv[2] if is_script else argv
        options: dict[str, Any] = {
            "shell": argv[0] if is_script else None,
            "use_entrypoint": details.get("use_entrypoint", False),
            "env": variables,
            "cwd": cwd,
            "user": details.get("user"),
            "persistent": details.get("persistent", False),
            "timeout": details.get("timeout"),
            "explanation": explanation,
        }
        if name := details.get("name"):
            copy.start(command, name=name, ports=details.get("ports", ()), **options)
            self._background[name] = step
            return
        stdin = self._source._connection.attachment(step.step, "stdin")
        if details.get("is_install") and isinstance(command, str):
            line = Command(argv=[], script=command, text=command, is_install=True)
            connection = copy._connection
            now = connection.call(connection.request(Run, command=line, explanation=explanation))
        else:
            now = copy.run(command, input=stdin or None, **options).step
        now = with_all_files(now, copy._connection)
        result.exit_code, result.differences = now.exit_code, differences.of_status(step, now)
        if self._on_other_commit:
            result.differences += differences.of_names(step, now)
        else:
            # Which step a background command's write falls into is a matter of timing.
            racy = {
                path for each in self._background.values() for path in self._written_paths(each)
            }
            found, note = differences.of_files(
                self._source._connection, step, copy._connection, now, self._workdir, racy
            )
            result.differences += found
            result.notes += [note] if note else []
        result.output = now.output if result.differences else ""
        self._follow_left_running(step, step, now)
        if details.get("is_install"):
            self._follow_install(step, now)

    def _configured_before(self, step: Step) -> list[Step]:
        return [it for it in self._log if it.step < step.step and "config" in it.details]

    def _follow_install(self, step: Step, now: Step) -> None:
        """Tell the copy when every command of `install` has succeeded."""
        self._installing = [*self._installing, now] if now.exit_code == 0 else []
        configured = self._configured_before(step)
        lines = initial_config(configured[-1], self._config).install
        steps = self._installing[-len(lines) :]
        if tuple(each.command for each in steps) == lines:
            connection, self._installing = self._copy._connection, []
            connection.call(connection.request(MarkInstalled, steps=[it.step for it in steps]))

    def _end_background(self, step: Step, name: str, result: ReplayedStep) -> None:
        """Stop a background command that was stopped, and wait for one that ended by itself."""
        start, name = self._background.pop(name), self._renamed.pop(name, name)
        if step.ended_by != EndedBy.STOP:
            took = (step.started - start.started).total_seconds() + step.seconds
            for _ in self._copy.stream_logs(name, seconds=_LONGEST_WAIT + 3 * max(took, 0)):
                pass
        process = next(each for each in self._copy.processes() if each.name == name)
        if process.status == "running":
            self._copy.stop(name)
        # Its last writes are on record only once its end is.
        since, deadline = self._copy_steps[start.step], time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            steps = self._copy._connection.steps(since)
            if ends := [each for each in steps if each.details.get("ended") == name]:
                self._follow_left_running(start, step, ends[-1])
                break
            time.sleep(0.02)
        if step.ended_by:
            return
        result.exit_code = process.exit_code
        # The status of a process that was left running is not always known.
        is_unknown = process.status != "running" and None in (process.exit_code, step.exit_code)
        if process.status == "running" or (process.exit_code != step.exit_code and not is_unknown):
            now = "still running" if process.exit_code is None else f"exit code {process.exit_code}"
            result.differences.append(f"recorded: {summaries.outcome(step)}; now: {now}")
        elif not (self._background or self._on_other_commit):
            result.differences += differences.of_paths(
                self._source._connection,
                step.step,
                self._copy._connection,
                self._written_paths(start),
                self._workdir,
            )

    def _written_paths(self, start: Step) -> list[str]:
        parts = (
            each
            for each in self._steps_while_running(start)
            if each is start or each.kind == StepKind.BACKGROUND
        )
        return sorted(
            {each.path for part in parts for each in significant_changes(part, self._workdir)}
        )

    def _is_reproduced(self, step: Step) -> bool:
        """Whether the copy's own background commands make this step's writes."""
        return (
            step.kind == StepKind.BACKGROUND
            and bool(self._background)
            and step.step not in self._while_typing
            and not any(
                each.step > step.step and each.started <= step.started for each in self._interactive
            )
        )

    def _apply(
        self, step: Step, copy: EnvironmentLike, explanation: str, result: ReplayedStep
    ) -> None:
        result.how = "applied"
        merged: dict[str, bytes] = {}
        if self._on_other_commit:
            merged, result.differences = merged_files(self._source, step, copy)
        source, target = self._source._connection, copy._connection
        if note := apply_file_changes(source, step, target, self._workdir, explanation):
            result.notes.append(note)
        for path, contents in merged.items():
            copy.write(path, contents, explanation="Keep what the newer commit changed")

    def _tighten(self, step: Step, explanation: str, result: ReplayedStep) -> None:
        """What a `config apply` took away needs nobody's consent, whoever wrote the record."""
        connection = self._copy._connection
        now = connection.inspect().config
        try:
            recorded = initial_config(step, now)
            earlier = self._configured_before(step)
            declared = initial_config(earlier[-1]).services if earlier else {}
        except Damaged:
            result.notes.append("its config cannot be read: only allow rules and budget were set")
            return
        # A service that it removed or changed goes. A later step adds the changed one again.
        kept = {
            name: service
            for name, service in now.services.items()
            if recorded.services.get(name, None if name in declared else service) == service
        }
        # A dev container's volumes and links are only files inside, which later steps may use.
        paths = {key: getattr(recorded.container, key) for key in ("folders", "links", "sockets")}
        container = replace(now.container, **paths)
        config = replace(tightened_by(now, recorded), services=kept, container=container)
        if step.step <= self._last_pulled:
            check_pulled(only_bounds(config))
        if config != now:
            project, sources = connection.project, sources_in(config, connection.runner)
            access = resolve_access(sources, project.home, project.root, project.progress)
            fields = {"config": config, "service_images": self._next_images(step), "access": access}
            connection.call(connection.request(ApplyConfig, explanation=explanation, **fields))
            connection.save_secret_sources(sources)
        result.notes.append("only its tighter bounds, allow rules and budget were taken over")

    def _next_images(self, step: Step) -> dict[str, str]:
        """The image with which each service is next added. If it is the same, the data stays."""
        added = (it.details for it in reversed(self._log) if it.step > step.step)
        return {it["name"]: it["image"] for it in added if "service" in it and "image" in it}

    def _apply_bounds(self, step: Step, result: ReplayedStep) -> None:
        """The record may be someone else's, so going past the user's own bounds needs a yes."""
        bounds, now = step.details["bounds"], self._copy._connection.inspect().config
        budget = msgspec.convert(msgspec.to_builtins(now.budget) | bounds.get("budget", {}), Budget)
        budget = replace(budget, requests=now.budget.requests | budget.requests)
        allow = msgspec.convert(bounds.get("network", {}).get("allow", ()), tuple[str, ...])
        new = [rule for rule in allow if rule not in now.network.allow]
        wanted = replace(
            now, budget=budget, network=widened(now.network, new) if new else now.network
        )
        within = capped(wanted)
        beyond = "; ".join(relaxed_bounds(within, wanted))
        question = f"Step {step.step} goes past your own config ({beyond}). Allow that?"
        if beyond and not self._confirm(question):
            result.notes.append(f"kept within your own config, although it went past it ({beyond})")
            wanted = within
        if "budget" in bounds:
            self._copy.set_budget(**asdict(wanted.budget))
        rules = [rule for rule in wanted.network.allow if rule not in now.network.allow]
        if rules and wanted.network.mode != "off":
            self._copy.allow(*rules)

    def _features(self, step: Step) -> tuple[Feature, ...] | None:
        if "features" not in step.details:
            return None
        from hutch.client.devcontainer.resolve import restore_features

        features = msgspec.convert(step.details["features"], tuple[Feature, ...])
        copy = self._copy._connection
        commit = self._source._connection.inspect().commit
        is_own = step.step > self._last_pulled
        held = (is_own and copy.worker.call(FindImage(names=(it.digest,))) for it in features)
        lacking = [each for each, is_held in zip(features, held, strict=True) if not is_held]
        restore_features(copy.project, copy.runner, self._config, lacking, commit)
        return features

    def _image(self, step: Step, name: str | None, pinned: str) -> str:
        is_pulled = step.step <= self._last_pulled
        if is_pulled and pinned == self._copy._connection.inspect().image:
            return pinned
        if not is_pulled and self._copy._connection.worker.call(FindImage(names=(pinned,))):
            return pinned
        # An image named by a record is fetched only with an agent's permissions.
        agent = self._copy.acting_as(Caller(Actor.AGENT))._connection
        return provide_image(
            agent.project, agent.runner, name, chosen_in=agent, pinned=pinned, is_pulled=is_pulled
        )


def _is_agent(step: Step) -> bool:
    program = step.argv[0] if step.argv else ""
    return program.startswith(TOOLS) or "HUTCH_PROMPT" in step.details.get("variables", ())


def _changes_files(step: Step) -> bool:
    # An empty folder is in no list.
    return bool(step.files or step.other_files) or step.kind in _FILE_KINDS
