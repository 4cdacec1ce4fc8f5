"""A proposed set-up: making it, testing it in a clean build, and saving it."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.config.editing import change_from_top
from hutch.client.git import transfer
from hutch.core.checks import Check, check_of
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.summaries import short_list
from hutch.errors import Error, NotFound, SetupFailed
from hutch.records.effects import is_rebuild
from hutch.records.file_lists import with_all_files
from hutch.records.promotion import formats
from hutch.records.promotion.commands import sole_package_call
from hutch.records.promotion.extractor import SetupExtractor, SetupLine, SkippedStep
from hutch.records.promotion.manifests import (
    ends_in_install,
    is_lock_file,
    is_manifest,
    plain_install,
)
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
        """Build the set-up afresh under the environment's work, and run the project's checks.

        It fails too if the build changes a tracked file.
        """
        env = self.env._connection
        tips = transfer.fetch(env.project.repository, env.worker, env.id)
        work = None if tips.commit == tips.base.commit else tips.commit
        try:
            clean = self._build(Base(tips.base.ref, tips.base.commit, work))
        except SetupFailed as error:
            return Proof(False, [error.message])
        try:
            edited = _edited_by_build(clean)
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
        installs = (line.command for line in self.lines if line.stage == "install")
        if work and not all(map(sole_package_call, installs)):
            # An edit that the work holds already would change nothing there.
            with suppress(SetupFailed):  # The lines may need files of the work.
                before = self._build(Base(tips.base.ref, tips.base.commit))
                edited |= _edited_by_build(before)
                discard(before)
        if edited := edited - _edited_by_build(self.env):
            problems.append(f"the build edits the source: {short_list(sorted(edited), 5)}")
        problems += [
            f"the check {it.name} " + (f"could not run: {it.problem}" if it.problem else "fails")
            for it in checks
            if not it.passed
        ]
        return Proof(not problems, problems, checks)

    def _build(self, base: Base) -> EnvironmentLike:
        env = self.env._connection
        return self._create(
            config=replace(self.config, runner=env.runner),
            base=base,
            image_id=env.inspect().image,
            fresh=True,
            temporary=True,
        )

    def write(self) -> Path:
        """Put the changes into `.hutch/config.toml`, keeping its comments."""
        return change_from_top(self.env._connection.project_in_folder(), self.changes)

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
    used, current = connection.inspect().config, connection.project_in_folder().config()
    first = initial_config(log[0], used)

    def read(path: str, step: int) -> bytes | None:
        try:
            return env.read_bytes(path, step=step)
        except Error:
            return None

    entries = env.list_files()
    with suppress(NotFound):
        entries += env.list_files(used.folder) if used.folder else []
    extractor = SetupExtractor(used, {entry.name for entry in entries}, read)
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
    installing = {line.step for line in extractor.lines if ends_in_install(line.command)}
    written = {each.path for step in later if step.step in installing for each in step.files}
    if manifests := sorted(filter(is_manifest, written)):
        notes.append(f"merge {env.id} to get the dependencies in {short_list(manifests, 5)}")
    if lines and extractor.unclear:
        steps = short_list([str(step) for step in sorted(extractor.unclear)], 5)
        notes.append(f"the lines lack any variables that these steps exported: {steps}")
    config = replace(current, **changes)
    return Proposal(
        env, lines, extractor.left_out, notes, changes, config, extractor.expected, create
    )


def _edited_by_build(env: EnvironmentLike) -> set[str]:
    """The tracked files that its creation changed. An installer may keep its lock file current."""
    (creation,) = env._connection.steps(0, 0)
    return {each.path for each in creation.files if not is_lock_file(each.path)}


def _new(lines: list[SetupLine], config: Config) -> list[SetupLine]:
    """Without the lines that the config has already. Its `npm ci` stands for `npm install`."""
    known = {*config.setup, *config.install, *map(plain_install, config.install)}
    return [line for line in lines if line.command not in known]
