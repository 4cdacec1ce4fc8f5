"""A proposed set-up: making it, proving it, and writing it down."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.config.editing import change_config
from hutch.client.git import transfer
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.errors import Error, SetupFailed
from hutch.records.effects import is_rebuild
from hutch.records.promotion import formats
from hutch.records.promotion.finder import Finder, LeftOut, Line
from hutch.records.replay.session import discard
from hutch.records.replay.start import first_config
from hutch.records.summaries import some
from hutch.sdk.environment.oversight import Check
from hutch.sharing.manifest import require_trusted
from hutch.wire.messages.records import Fingerprint

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment


class Proof(Struct, frozen=True):
    passed: bool
    problems: list[str]
    checks: list[Check] = []


@dataclass(frozen=True)
class Proposal:
    """What the project's config would need, so that no step has to be taken by hand again."""

    env: "Environment"
    lines: list[Line]
    left_out: list[LeftOut]
    notes: list[str]
    changes: dict[str, Any]
    """The keys of the config that would change, with their new values."""
    config: Config
    """The project's config with these changes."""
    _expected: list[str] = field(repr=False)

    def prove(self) -> Proof:
        """Build the set-up afresh under the environment's work, and run the project's checks."""
        env, project = self.env, self.env.project
        details = env.inspect()
        tips = transfer.fetch(project.repository, env.connection, env.id)
        work = None if tips.commit == tips.base.commit else tips.commit
        try:
            clean = project.create(
                config=replace(self.config, runner=env.runner),
                base=Base(tips.base.ref, tips.base.commit, work),
                image_id=details.image,
                fresh=True,
                temporary=True,
            )
        except SetupFailed as error:
            return Proof(False, [error.message])
        try:
            built, there = (
                each.call(each.request(Fingerprint, paths=self._expected)) for each in (clean, env)
            )
            checks = clean.check(self.config.checks)
        finally:
            discard(clean)
        found = zip(self._expected, built, there, strict=True)
        missing = [path for path, now, then in found if then and not now]
        problems = [f"the clean build lacks {some(missing, 5)}"] if missing else []
        problems += [f"the check {check.name} fails" for check in checks if not check.passed]
        return Proof(not problems, problems, checks)

    def write(self) -> Path:
        """Put the changes into `.hutch/config.toml`, keeping its comments."""
        return change_config(self.env.project, self.changes)

    def dockerfile(self) -> str:
        return formats.dockerfile(self.config, self.env.project.repository.root)

    def devcontainer(self) -> str:
        """The text of a devcontainer.json."""
        return formats.devcontainer(self.config)


def propose(env: "Environment") -> Proposal:
    require_trusted(env)
    log, used, current = env.log(), env.inspect().config, env.project.config()
    first = first_config(log[0], used)

    def read(path: str, step: int) -> bytes | None:
        try:
            return env.read_bytes(path, step=step)
        except Error:
            return None

    finder = Finder(used, {entry.name for entry in env.list_files()}, read)
    finder.search(log)
    # An agent can also change the set-up through its tools, and that would die with it too.
    rebuilt = max((step.step for step in log if is_rebuild(step)), default=0)
    configured = [Line("setup", each, rebuilt) for each in used.setup if each not in first.setup]
    lines = _new(configured + finder.lines, current)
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
        [f"the lines need {env.id}'s changes to {some(needed, 5)}: merge those too"]
        if needed
        else []
    )
    config = replace(current, **changes)
    return Proposal(env, lines, finder.left_out, notes, changes, config, finder.expected)


def _new(lines: list[Line], config: Config) -> list[Line]:
    """Without what the config has already, and without a repeated `apt-get update`."""
    return [line for line in lines if line.command not in (*config.setup, *config.install)]
