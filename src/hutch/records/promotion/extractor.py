"""Finding the steps that changed the system, and the lines that would do the same."""

import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from hutch.core.config import Config
from hutch.core.paths import is_within
from hutch.core.records import FileChange, Step, StepKind
from hutch.core.scrubbing import MASK
from hutch.core.summaries import has_failed, headline
from hutch.records.effects import (
    has_secrets,
    is_masked,
    is_rebuild,
    significant_changes,
    steps_in_effect,
)
from hutch.records.packages import SYSTEM_MANAGERS, PackageCall, package_call, package_name
from hutch.records.promotion.commands import (
    commands_of,
    installs_among_processes,
    is_system_call,
    sole_package_call,
)
from hutch.records.promotion.manifests import ends_in_install, is_lock_file, plain_install
from hutch.records.promotion.shell_state import KeptState, kept_states
from hutch.records.scripts import simple_commands

_LONGEST_FILE = 4096
_NEVER_SETUP = (
    StepKind.CREATE,
    StepKind.CONFIG,
    StepKind.REWIND,
    StepKind.FORK,
    StepKind.PULL,
    StepKind.SYNC,
)
_DEPENDENCY_FOLDER = re.compile(r"/(\.?venv|site-packages|node_modules|vendor|\.bundle)/")
_ROOT = ("root", "0", "0:0", "root:root")
_NEEDS_THE_PROJECT = frozenset({"bundle", "cmake", "gradle", "make", "mvn", "ninja", "poetry"})


class SetupLine(Struct):
    stage: Literal["setup", "install"]
    command: str
    step: int


class SkippedStep(Struct, frozen=True):
    step: int
    command: str
    reason: str


class SetupExtractor:
    """Reads a log once. Afterwards `lines`, `left_out` and `expected` hold what it found."""

    def __init__(
        self, config: Config, entries: Collection[str], read: Callable[[str, int], bytes | None]
    ) -> None:
        """`entries` are the names that commands see; `read` gives a file after a step."""
        self.lines: list[SetupLine] = []
        self.left_out: list[SkippedStep] = []
        self.expected: list[str] = []
        """Files that the proposed steps made and that are still there."""
        self.unclear: set[int] = set()
        """Steps that may have set variables that the lines had, and now lack."""
        self._kept: dict[int, KeptState] = {}
        self._install_user = config.user or "root"
        self._config = config
        self._workdir = config.workdir
        self._has_secrets = has_secrets(config)
        self._entries = entries
        self._read = read

    def extract(self, log: Sequence[Step]) -> None:
        surviving = steps_in_effect(log)
        self._kept = dict(kept_states(surviving, self._config.start_folder))
        numbers = {step.step for step in surviving}
        rebuilt = max((step.step for step in surviving if is_rebuild(step)), default=0)
        last_changes = {c.path: c.change for step in surviving for c in self._system_changes(step)}
        skipped_paths: set[str] = set()
        for step in log:
            changes = self._system_changes(step)
            if step.kind in _NEVER_SETUP:
                continue
            package_calls = _package_calls(step, self._config)
            if not (changes or any(call.action == "refresh" for call in package_calls)):
                continue
            added = [each.path for each in changes if each.change == "added"]
            remaining = [path for path in added if not _is_gone(path, last_changes)]
            if step.step not in numbers:
                self._leave_out(step, "a rewind undid it")
            elif step.step < rebuilt and not self._touches_workspace(step):
                self._leave_out(step, f"step {rebuilt} rebuilt the system without it")
            elif self._has_secrets and is_masked(step):
                self._leave_out(step, "its command holds a secret; use the secret's variable")
            elif has_failed(step):
                self._propose_partial(step, remaining)
            elif package_calls:
                self._propose(step, remaining)
            elif (
                added
                and not remaining
                and all(_is_gone(each.path, last_changes) for each in changes)
            ):
                skipped_paths.update(added)
                self._leave_out(step, "what it made was removed again")
            elif all(_only_removes(each, skipped_paths) for each in changes):
                self._leave_out(step, "it only removes what a step that is left out made")
            else:
                self._propose(step, remaining)
        self._drop_unneeded_refreshes()

    def _system_changes(self, step: Step) -> list[FileChange]:
        return [
            each
            for each in significant_changes(step, self._workdir)[len(step.files) :]
            if not is_within(each.path, self._workdir) or _DEPENDENCY_FOLDER.search(each.path)
        ]

    def _propose(self, step: Step, remaining: list[str]) -> None:
        if step.kind == StepKind.COMMAND and step.argv:
            commands = self._commands_of(step)
        elif step.kind == StepKind.TERMINAL:
            commands = installs_among_processes(step)
        else:
            commands = self._file_commands(step)
        if not commands:
            if not (self.left_out and self.left_out[-1].step == step.step):
                self._leave_out(
                    step, "no command can stand for it; add its files to the repository"
                )
            return
        self.expected += remaining if step.kind != StepKind.TERMINAL else []
        for command in commands:
            self._add(step, command)

    def _commands_of(self, step: Step) -> list[str]:
        setters, unclear = self._kept.get(step.step, KeptState())
        masked = [each for each in setters if self._has_secrets and MASK.decode() in each.command]
        self.unclear.update(unclear, (each.step for each in masked))
        lines, edits = commands_of(step, self._config, [it for it in setters if it not in masked])
        reason = "it may edit the source, and a merge brings such edits"
        self.left_out += (SkippedStep(step.step, f"$ {each}", reason) for each in edits)
        return lines

    def _propose_partial(self, step: Step, remaining: list[str]) -> None:
        """Of `apt-get install gcc && make`, the first half may have worked."""
        # A package manager writes its lock file only once it has found the packages.
        has_added = any(is_lock_file(each.path) for each in step.files)
        worked = [
            command
            for command in (self._commands_of(step) if step.kind == StepKind.COMMAND else [])
            if ((call := sole_package_call(command)) and _was_installed(call, remaining))
            or (has_added and ends_in_install(command))
        ]
        installed = any(
            call and call.action == "install" for call in map(sole_package_call, worked)
        )
        self._leave_out(step, "it failed after its installs" if installed else "it failed")
        for command in worked:
            self._add(step, command)

    def _add(self, step: Step, command: str) -> None:
        call = sole_package_call(command)
        if call and call.action == "remove" and self._cancel_installs(step, call):
            return
        if self.lines and self.lines[-1].command == command:
            return
        earlier = (it for line in self.lines for it in (line.command, plain_install(line.command)))
        if ends_in_install(command) and command in earlier:
            return
        stage = self._stage(step, command, call)
        runs_as = "root" if stage == "setup" else self._install_user
        user = step.details.get("user", runs_as)
        if user != runs_as and not (user in _ROOT and runs_as in _ROOT):
            if runs_as not in _ROOT or not re.fullmatch(r"[A-Za-z_][\w.-]*", user):
                reason = f"it ran as {user}, and `{stage}` runs as {runs_as}"
                self.left_out.append(SkippedStep(step.step, f"$ {command}", reason))
                return
            command = shlex.join(["su", user, "-s", "/bin/sh", "-c", command])
        self.lines.append(SetupLine(stage, command, step.step))

    def _cancel_installs(self, step: Step, removal: PackageCall) -> bool:
        """Take removed packages out of earlier lines. True if that does the whole removal."""
        names = {package_name(each) for each in removal.packages}
        cancelled: set[str] = set()
        for line in list(self.lines):
            call = sole_package_call(line.command)
            if not call or (call.manager, call.action) != (removal.manager, "install"):
                continue
            gone = [each for each in call.packages if package_name(each) in names]
            if not gone:
                continue
            cancelled.update(map(package_name, gone))
            reason = f"step {step.step} removed {', '.join(gone)} again"
            self.left_out.append(SkippedStep(line.step, f"$ {line.command}", reason))
            if len(gone) == len(call.packages) and not _names_a_file(line.command):
                self.lines.remove(line)
            for each in gone:
                word = rf"""\s+(['"]?){re.escape(each)}\1(?=\s|$)"""
                line.command = re.sub(word, "", line.command)
        if cancelled:
            # What came along with a removed package may stay behind, and is not wanted.
            self.expected.clear()
        return cancelled == names

    def _stage(
        self, step: Step, command: str, call: PackageCall | None
    ) -> Literal["setup", "install"]:
        if call and is_system_call(call):
            return "setup"
        # A line may depend on an earlier one, so their order is kept.
        follows = any(line.stage == "install" for line in self.lines)
        needs = (
            follows
            or self._touches_workspace(step)
            or self._names_workspace(command)
            or ends_in_install(command)
        )
        return "install" if needs else "setup"

    def _touches_workspace(self, step: Step) -> bool:
        return any(is_within(each.path, self._workdir) for each in self._system_changes(step))

    def _names_workspace(self, command: str) -> bool:
        if any(words[0] in _NEEDS_THE_PROJECT for words in simple_commands(command)):
            return True
        words = re.split(r"""[\s'"=<>|;&()\[]+""", command)
        return self._workdir in command or any(
            word.partition("/")[0] in (".", *self._entries) for word in words
        )

    def _file_commands(self, step: Step) -> list[str]:
        changes = self._system_changes(step)
        if step.kind not in (StepKind.WRITE, StepKind.EDIT, StepKind.DELETE) or not changes:
            return []
        if step.kind == StepKind.DELETE:
            return [f"rm -rf {shlex.quote(step.details.get('path') or changes[0].path)}"]
        path = changes[-1].path
        contents = self._read(path, step.step)
        if contents is None or len(contents) > _LONGEST_FILE or b"\0" in contents:
            return []
        try:
            text = contents.decode()
        except UnicodeDecodeError:
            return []
        folder = shlex.quote(posixpath.dirname(path))
        return [f"mkdir -p {folder} && printf %s {shlex.quote(text)} > {shlex.quote(path)}"]

    def _drop_unneeded_refreshes(self) -> None:
        """`apt-get update` is there only for the installs after it."""
        wanted: set[str] = set()
        for line in reversed(list(self.lines)):
            call = sole_package_call(line.command)
            if call and call.action == "refresh" and call.manager in SYSTEM_MANAGERS:
                if call.manager not in wanted:
                    self.lines.remove(line)
                wanted.discard(call.manager)
            else:
                wanted.update(
                    c.manager for c in map(package_call, simple_commands(line.command)) if c
                )

    def _leave_out(self, step: Step, reason: str) -> None:
        if self._system_changes(step):
            self.left_out.append(SkippedStep(step.step, headline(step), reason))


def _package_calls(step: Step, config: Config) -> list[PackageCall]:
    commands = (
        commands_of(step, config).lines if step.kind == StepKind.COMMAND and step.argv else []
    )
    return [call for call in map(sole_package_call, commands) if call]


def _names_a_file(command: str) -> bool:
    return bool({"-r", "-e", "--requirement", "--editable"} & set(command.split()))


def _was_installed(call: PackageCall, added: Sequence[str]) -> bool:
    if call.action == "refresh":
        return True
    metadata = r"/(?:dpkg/info/([^/:]+)(?::\w+)?\.list$|([^/-]+)-[^/]*\.dist-info/)"
    found = (re.search(metadata, path) for path in added)
    installed = {package_name(each[1] or each[2]) for each in found if each}
    names = {package_name(each) for each in call.packages}
    return call.action == "install" and bool(names) and names <= installed


def _is_gone(path: str, last_changes: Mapping[str, str]) -> bool:
    """A deleted folder is recorded without what was in it."""
    while path != "/":
        if last_changes.get(path) == "deleted":
            return True
        path = posixpath.dirname(path)
    return False


def _only_removes(change: FileChange, skipped_paths: Collection[str]) -> bool:
    return change.change == "deleted" and any(
        is_within(path, change.path) for path in skipped_paths
    )
