"""A step's command as lines of a set-up, each of which gets a shell of its own."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from hutch.core.config import Config
from hutch.core.records import Step
from hutch.records.packages import SYSTEM_MANAGERS, PackageCall, package_call
from hutch.records.promotion.manifests import without_manifest_edit
from hutch.records.promotion.shell_state import Setter, portable, replayed
from hutch.records.promotion.source_edits import REDIRECTION, may_edit_source
from hutch.records.scripts import normalized_command, script_of, simple_commands, split_script

_SHELL_SETTERS = frozenset({".", "cd", "export", "set", "source", "umask", "unset"})
_INSPECTS_OR_BUILDS = frozenset(
    [
        "cat",
        "cc",
        "clang",
        "command",
        "echo",
        "exit",
        "false",
        "file",
        "g++",
        "gcc",
        "grep",
        "head",
        "jq",
        "ls",
        "printf",
        "pwd",
        "pytest",
        "sleep",
        "tail",
        "test",
        "true",
        "type",
        "unittest",
        "wc",
        "which",
    ]
)
_PAGER = re.compile(r"(\s+2>&1)?\s*\|\s*(tail|head)(\s+-?\w+)*$")
_DIFFERS_IN_BASH = re.compile(
    r"""[\[{(\\] | &> | \|& | <<< | \$' | \+= | \s==\s | \bpipefail\b | \becho\s+-[neE]
    | \$(BASH|RANDOM|E?UID|OSTYPE|HOSTNAME|SECONDS|PIPESTATUS)
    | \b(declare|disown|let|mapfile|popd|pushd|read|readarray|shopt|source|time)\b
    | (^|[;&|]\s*)\.\s+(?!\S*(/activate|/env|profile)\b)""",
    re.VERBOSE | re.MULTILINE,
)
"""What may mean something else to `sh`, such as a file that is sourced."""


class Commands(NamedTuple):
    lines: list[str]
    """The parts of a step that may have changed the system."""
    edits: list[str]
    """The parts that may have edited the source, which no set-up may do."""


def commands_of(step: Step, config: Config, kept: Sequence[Setter] = ()) -> Commands:
    """The lines are for the folder in which commands start."""
    home = config.start_folder
    variables = [f"{name}={value}" for name, value in step.details.get("variables", {}).items()]
    own = [f"export {shlex.join(variables)}"] if variables else []
    inherited = [*replayed(kept, home), *own]
    if (cwd := step.details.get("cwd", home)) != home:
        inherited.append(f"cd {shlex.quote(cwd)}")
    # System packages are installed before the source arrives, so they take nothing from it.
    exported = [*(each.command for each in kept if not each.reads_files), *own]
    setters: list[str] = []
    folder = posixpath.normpath(posixpath.join(home, cwd))
    parts = _parts(step.argv or [])
    found, edits = list[str](), list[str]()

    def add(part: str) -> None:
        call = sole_package_call(part)
        start = exported if call and is_system_call(call) else inherited
        found.append(" && ".join([*start, *setters, part]))

    # An install that a script ran is known from the processes, unless another part ran it too.
    managers = {call.manager for part in parts if (call := sole_package_call(_bare(part, step)))}
    inner = [
        line
        for line in installs_among_processes(step)
        if not ((call := sole_package_call(line)) and call.manager in managers)
    ]
    for part in parts:
        words = simple_commands(part)
        if len(words) == 1 and words[0][0] in _SHELL_SETTERS:
            if words[0] != ["cd", home] or any(
                each.startswith("cd ") for each in (*inherited, *setters)
            ):
                setters.append(portable(part))
            if words[0][0] == "cd":
                target = re.sub(r"^(~|\$HOME)", "/home", words[0][-1] if words[0][1:] else "~")
                folder = posixpath.normpath(posixpath.join(folder, target))
        elif sole_package_call(bare := _bare(part, step)) and len(simple_commands(bare)) == 1:
            add(without_manifest_edit(bare, step))
        elif may_edit_source(part, step, folder, config.workdir):
            if inner or not _only_inspects_or_builds(part):
                edits.append(part)
            for line in inner:
                add(line)
            inner = []
        else:
            add(part)
    wanted = [each for each in found if not _only_inspects_or_builds(each)]
    lines = wanted or ([] if step.files else found)
    return Commands([_in_its_shell(each, step.argv or []) for each in lines], edits)


def _bare(call: str, step: Step) -> str:
    """Without a pipe into `tail`, which would hide a failure, or output into a tracked file."""
    tracked = {posixpath.basename(each.path) for each in step.files}
    return REDIRECTION.sub(
        lambda to: "" if posixpath.basename(to[1]) in tracked else to[0], _PAGER.sub("", call)
    )


def is_system_call(call: PackageCall) -> bool:
    """Whether a system's package manager is called, and not on a file."""
    return call.manager in SYSTEM_MANAGERS and not any("/" in each for each in call.packages)


def installs_among_processes(step: Step) -> list[str]:
    """What a person at a terminal or a script installed, made to run without asking."""
    found: dict[tuple[str, ...], str] = {}
    for process in step.processes:
        words = normalized_command(process.argv)
        if call := package_call(words):
            asks = call.manager in ("apt", "dnf") and call.action != "refresh" and "-y" not in words
            line = shlex.join([*process.argv, "-y"] if asks else process.argv)
            # A shim starts the real program with the same arguments.
            found.setdefault(tuple(words), without_manifest_edit(line, step))
    return list(found.values())


def sole_package_call(command: str) -> PackageCall | None:
    """The package manager's call, if that is all that a line does."""
    found = _programs(command)
    return package_call(found[0]) if len(found) == 1 else None


def _parts(argv: list[str]) -> list[str]:
    if (script := script_of(argv)) is None:
        return [shlex.join(argv)]
    parts = split_script(script)
    if posixpath.basename(argv[0]) in ("sh", "bash"):
        return parts
    # Another shell's script means the same to these two only if it is that simple.
    is_plain = all(
        sole_package_call(_PAGER.sub("", it)) or _only_inspects_or_builds(it) for it in parts
    )
    return parts if is_plain else [shlex.join(argv)]


def _in_its_shell(line: str, argv: list[str]) -> str:
    """A set-up may run in sh or in bash, so a line names its shell where that could matter."""
    shell = posixpath.basename(argv[0]) if script_of(argv) else None
    unquoted = re.sub(r"""'[^']*'|"[^"$`\\]*\"""", "'", line)
    prints_escapes = "echo" in line and "\\" in line
    needs_bash = shell == "bash" and _DIFFERS_IN_BASH.search(unquoted)
    if shell in ("sh", "bash") and (prints_escapes or needs_bash):
        return shlex.join([shell, "-c", line])
    return line


def _programs(command: str) -> list[list[str]]:
    return [words for words in simple_commands(command) if words[0] not in _SHELL_SETTERS]


def _only_inspects_or_builds(command: str) -> bool:
    if re.search(r">(?!&|\s*/dev/null)|\s-o\s*/", command):
        return False
    return all(
        words[0] in _INSPECTS_OR_BUILDS
        or words[1:] == ["--version"]
        or words[1:2] == ["test"]
        or words[:2] in (["pip", "freeze"], ["pip", "list"], ["pip", "show"], ["npm", "ls"])
        or (words[0] == "make" and not any("install" in word for word in words))
        for words in _programs(command)
    )
