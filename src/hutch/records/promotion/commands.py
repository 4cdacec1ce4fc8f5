"""A step's command as lines of a set-up, each of which gets a shell of its own."""

import re
import shlex
from collections.abc import Collection

from hutch.core.records import Step
from hutch.records.packages import PackageCall, package_call
from hutch.records.scripts import normalized_command, simple_commands, split_script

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
_REDIRECTION = re.compile(r">>?\s*(?:\./)?([^\s;&|<>]+)")
_PAGER = re.compile(r"(\s+2>&1)?\s*\|\s*(tail|head)(\s+-?\w+)*$")


def commands_of(step: Step, workdir: str) -> list[str]:
    """The parts of a command step that may have changed the system."""
    variables = [f"{name}={value}" for name, value in step.details.get("variables", {}).items()]
    setters = [f"export {shlex.join(variables)}"] if variables else []
    if cwd := step.details.get("cwd"):
        setters.append(f"cd {shlex.quote(cwd)}")
    found = []
    for part in _parts(step.argv or []):
        words = simple_commands(part)
        if len(words) != 1 or words[0][0] not in _SHELL_SETTERS:
            # A pipe into `tail` would hide that an install failed.
            bare = _PAGER.sub("", part)
            found.append(" && ".join([*setters, bare if sole_package_call(bare) else part]))
        elif words[0] != ["cd", workdir] or any(each.startswith("cd ") for each in setters):
            setters.append(re.sub(r"^source\b", ".", part))
    tracked = {each.path for each in step.files}
    return [each for each in found if not _only_inspects_or_builds(each, tracked)] or found


def installs_among_processes(step: Step) -> list[str]:
    """What a person installed at a terminal, made to run without asking."""
    found = []
    for process in step.processes:
        words = normalized_command(process.argv)
        if call := package_call(words):
            asks = call.manager in ("apt", "dnf") and call.action != "refresh" and "-y" not in words
            found.append(shlex.join([*process.argv, "-y"] if asks else process.argv))
    return found


def sole_package_call(command: str) -> PackageCall | None:
    """The package manager's call, if that is all that a line does."""
    found = _programs(command)
    return package_call(found[0]) if len(found) == 1 else None


def _parts(argv: list[str]) -> list[str]:
    if len(argv) != 3 or argv[1] != "-c" or not argv[0].endswith("sh"):
        return [shlex.join(argv)]
    parts = split_script(argv[2])
    # Another shell's script means the same to `sh` only if it is that simple.
    is_plain = all(
        sole_package_call(_PAGER.sub("", it)) or _only_inspects_or_builds(it) for it in parts
    )
    return parts if is_plain or argv[0] in ("sh", "/bin/sh") else [shlex.join(argv)]


def _programs(command: str) -> list[list[str]]:
    return [words for words in simple_commands(command) if words[0] not in _SHELL_SETTERS]


def _only_inspects_or_builds(command: str, tracked: Collection[str] = ()) -> bool:
    """Output that goes to one of the `tracked` files is the work, and no part of a set-up."""
    if not any(words[0] == "cd" for words in simple_commands(command)):
        command = _REDIRECTION.sub(lambda to: "" if to[1] in tracked else to[0], command)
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
