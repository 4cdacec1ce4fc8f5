"""A proposed set-up: making it, testing it in a clean build, and saving it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.config.editing import change_config
from hutch.client.git import transfer
from hutch.core.checks import Check, check_of
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.summaries import short_list
from hutch.errors import Error, SetupFailed
from hutch.records.effects import is_rebuild
from hutch.records.file_lists import with_all_files
from hutch.records.promotion import formats
from hutch.records.promotion.extractor import SetupExtractor, SetupLine, SkippedStep
from hutch.records.protocols import CreateEnvironment, EnvironmentLike
from hutch.records.replay.differences import fingerprints
from hutch.records.replay.initial_state import initial_config
from hutch.records.replay.run import discard


class Proof(Struct, frozen=True):
    passed: bool
    problems: list[str]
    checks: list[Check] = []


@dataclass(frozen=True)
class Proposal:
    """What the project's config would need, so that no step has to be taken by hand again."""

    env: EnvironmentLike
    lines: list[SetupLine]
    left_out: list[SkippedStep]
    notes: list[str]
    changes: dict[str, Any]
    """The keys of the config that would change, with their new values."""
    config: Config
    """The project's config with these changes."""
    _expected: list[str] = field(repr=False)
    _create: CreateEnvironment = field(repr=False)

    def prove(self) -> Proof:
        """Build the set-up afresh under the environment's work, and run the project's checks."""
        env = self.env._connection
        details = env.inspect()
        tips = transfer.fetch(env.project.repository, env.worker, env.id)
        work = None if tips.commit == tips.base.commit else tips.commit
        try:
            clean = self._create(
                config=replace(self.config, runner=env.runner),
                base=Base(tips.base.ref, tips.base.commit, work),
                image_id=details.image,
                fresh=True,
                temporary=True,
            )
        except SetupFailed as error:
            return Proof(False, [error.message])
        try:
            built, original = (
                fingerprints(each, self._expected) for each in (clean._connection, env)
            )
            checks = [
                check_of(name, command, clean.run(command).step)
                for name, command in self.config.checks.items()
            ]
        finally:
            discard(clean)
        found = zip(self._expected, built, original, strict=True)
        missing = [path for path, now, then in found if then and not now]
        problems = [f"the clean build lacks {short_list(missing, 5)}"] if missing else []
        problems += [f"the check {check.name} fails" for check in checks if not check.passed]
        return Proof(not problems, problems, checks)

    def write(self) -> Path:
        """Put the changes into `.hutch/config.toml`, keeping its comments."""
        return change_config(self.env._connection.project, self.changes)

    def dockerfile(self) -> str:
        return formats.dockerfile(self.config, self.env._connection.project.root)

    def devcontainer(self) -> str:
        """The text of a devcontainer.json."""
        return formats.devcontainer(self.config)


def propose(env: EnvironmentLike, create: CreateEnvironment) -> Proposal:
    """The caller has checked that `env` is trusted."""
    connection = env._connection
    creation, *later = list(connection.steps())
    log = [creation, *(with_all_files(step, connection) for step in later)]
    used, current = connection.inspect().config, connection.project.config()
    first = initial_config(log[0], used)

    def read(path: str, step: int) -> bytes | None:
        try:
            return env.read_bytes(path, step=step)
        except Error:
            return None

    extractor = SetupExtractor(used, {entry.name for entry in env.list_files()}, read)
    extractor.extract(log)
    # An agent can also change the set-up through its tools, and that would be lost too.
    rebuilt = max((step.step for step in log if is_rebuild(step)), default=0)
    configured = [
        SetupLine("setup", each, rebuilt) for each in used.setup if each not in first.setup
    ]
    lines = _new(configured + extractor.lines, current)
    changes: dict[str, Any] = {
        stage: (*getattr(current, stage), *added)
        for stage in ("setup", "install")
        if (added := [line.command for line in lines if line.stage == stage])
    }
    variables = {name: value for name, value in used.env.items() if first.env.get(name) != value}
    if not variables.items() <= current.env.items():
        changes["env"] = current.env | variables
    if used.image != current.image and (changes or used.image != first.image):
        changes["image"] = used.image
    changed = {each.path for step in log for each in step.files}
    needed = sorted({word for line in lines for word in line.command.split()} & changed)
    notes = (
        [f"the lines need {env.id}'s changes to {short_list(needed, 5)}: merge those too"]
        if needed
        else []
    )
    if lines and extractor.unclear:
        steps = short_list([str(step) for step in sorted(extractor.unclear)], 5)
        notes.append(f"the lines lack any variables that these steps exported: {steps}")
    config = replace(current, **changes)
    return Proposal(
        env, lines, extractor.left_out, notes, changes, config, extractor.expected, create
    )


def _new(lines: list[SetupLine], config: Config) -> list[SetupLine]:
    """Without the lines that the config has already."""
    return [line for line in lines if line.command not in (*config.setup, *config.install)]
