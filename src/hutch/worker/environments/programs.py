"""From a command to the program that a container runs: its user, variables and folder."""

import os
import posixpath
import re
import resource
import stat
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from hutch.core.config import Limits
from hutch.core.variables import REFERENCE
from hutch.errors import ConfigError, InvalidInput
from hutch.wire.messages.commands import Command
from hutch.worker.environments.users import user_variables
from hutch.worker.images.store import SYSTEM_PATH, Image
from hutch.worker.layers.root import Root
from hutch.worker.sandbox.runtime import SHELL, Program, User
from hutch.worker.system.cgroup_tree import worker_tree
from hutch.worker.system.cgroups import OWN_PROCESSES
from hutch.worker.system.linux import descriptor

BEST_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]

_DEFAULTS = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
NON_INTERACTIVE = {
    "DEBIAN_FRONTEND": "noninteractive",
    "EDITOR": "true",  # Not GIT_EDITOR, which would override `core.editor`.
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
}


def variables_for(
    image: Image,
    user: User,
    given: Mapping[str, str],
    own: Mapping[str, str],
    *,
    interactive: bool,
    like_docker: bool = False,
) -> dict[str, str]:
    """`given` come from the gateway, and `own` from the config, which may refer to any before."""
    mode = {"TERM": "xterm-256color"} if interactive else NON_INTERACTIVE
    variables = {**_DEFAULTS, **mode, **user_variables(image, user)}
    if like_docker:
        kept = {"PATH", "HOME", *image.env}
        variables = {name: value for name, value in variables.items() if name in kept}
    known = dict(variables)
    variables |= given
    for name, value in own.items():
        value = REFERENCE.sub(lambda found: _expanded(found, known, given), value)
        variables[name] = known[name] = value
    check_names(variables)
    return variables


def check_names(variables: Mapping[str, str]) -> None:
    for name in variables:
        if not name or "=" in name or "\0" in name:
            raise InvalidInput(f"{name!r} cannot name a variable")


def _expanded(reference: re.Match[str], known: Mapping[str, str], given: Mapping[str, str]) -> str:
    braced, fallback, bare = reference.groups()
    if fallback is not None:
        return known.get(braced) or fallback
    name = braced or bare
    return known.get(name, given.get(name, reference[0])) if name else "$"


class Finder:
    """Looks for programs. It looks at each path once, so it serves one command."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._modes: dict[str, int | None] = {}

    def find(self, name: str, variables: Mapping[str, str], cwd: str) -> str | None:
        """The path that `execvp` would run."""
        for path in _candidates(name, variables, cwd):
            if path not in self._modes:
                self._modes[path] = _mode(self._root, path)
            if (mode := self._modes[path]) and stat.S_ISREG(mode) and mode & 0o111:
                return path
        return None

    def shell(self, configured: str | None, variables: Mapping[str, str]) -> str:
        """The shell that runs scripts."""
        if configured is None:
            return "bash" if self.find("bash", variables, "/") else "sh"
        if not self.find(configured, variables, "/"):
            raise ConfigError(
                f"the environment has no shell {configured!r}",
                hint="Install it in `setup`, or change `shell`.",
            )
        return configured


def or_complaint(program: Program, root: Root) -> Program:
    """The program, or one that says why it cannot run in a shell's words and with its status."""
    name, variables, cwd = program.argv[0], program.variables, program.cwd
    if Finder(root).find(name, variables, cwd):
        return program
    paths = _candidates(name, variables, cwd)
    if "\0" in name or any(map(_is_only_inside, paths)) or not _mode(root, SHELL):
        return program
    exists = name and any(_mode(root, path) for path in paths)
    reason, status = ("Permission denied", 126) if exists else ("not found", 127)
    script = f'printf "%s: {reason}\\n" "$0" >&2; exit {status}'
    return replace(program, argv=[SHELL, "-c", script, name])


def may_be_folder(root: Root, path: str) -> bool:
    return _is_only_inside(path) or root.is_folder(path)


def _is_only_inside(path: str) -> bool:
    """The runtime mounts these, so the worker does not see their files."""
    return path.startswith(("/dev/", "/proc/"))


def _candidates(name: str, variables: Mapping[str, str], cwd: str) -> tuple[str, ...]:
    return _paths_along("" if "/" in name else variables.get("PATH", "/bin:/usr/bin"), name, cwd)


@lru_cache(maxsize=64)
def _paths_along(search_path: str, name: str, cwd: str) -> tuple[str, ...]:
    return tuple(posixpath.join(cwd, folder, name) for folder in search_path.split(":"))


def _mode(root: Root, path: str) -> int | None:
    try:
        with descriptor(root.open(path, os.O_PATH)) as file:
            return os.fstat(file).st_mode
    except (OSError, InvalidInput):
        return None


def argv_for(command: Command, image: Image) -> list[str]:
    with_entrypoint = command.use_entrypoint or not command.argv
    argv = [*(image.entrypoint if with_entrypoint else ()), *(command.argv or image.command)]
    if not argv:
        raise InvalidInput("there is no command, and the image has no default one")
    if any(len(word.encode(errors="surrogateescape")) >= 128 << 10 for word in argv):
        raise InvalidInput(
            "the command is longer than the 128 KB that Linux takes for one argument",
            hint="Write it to a file, and run that.",
        )
    return argv


def folder_for(command: Command, start: str) -> str:
    return posixpath.normpath(posixpath.join(start, command.cwd or "."))


def rlimits_for(limits: Limits) -> dict[int, int]:
    processes = worker_tree.machine.under(limits).processes + OWN_PROCESSES
    rlimits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NPROC: processes}
    return rlimits | {resource.RLIMIT_FSIZE: limits.disk + (1 << 20)} if limits.disk else rlimits
