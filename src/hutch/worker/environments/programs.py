"""From a command to the program that a container runs: its user, variables and folder."""

import posixpath
import re
import resource
from collections.abc import Mapping

from hutch.core.config import Limits
from hutch.errors import InvalidInput
from hutch.wire.messages.commands import Command
from hutch.worker.environments import users
from hutch.worker.images.store import SYSTEM_PATH, Image
from hutch.worker.sandbox.runtime import User

MAX_PROCESSES = 8192
"""For a container with no `limits.processes`, so that a fork bomb leaves the machine some."""

BEST_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]

_DEFAULTS = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
_NON_INTERACTIVE = {
    "DEBIAN_FRONTEND": "noninteractive",
    "GIT_EDITOR": "true",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
}
_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)(?::-([^}]*))?\}|(\w+))", re.ASCII)


def variables_for(
    image: Image, user: User, given: Mapping[str, str], own: Mapping[str, str], *, interactive: bool
) -> dict[str, str]:
    """`given` come from the gateway, and `own` from the config, which may refer to any before."""
    mode = {"TERM": "xterm-256color"} if interactive else _NON_INTERACTIVE
    variables = {**_DEFAULTS, **mode, **users.user_variables(image, user)}
    known = dict(variables)
    variables |= given
    for name, value in own.items():
        value = _REFERENCE.sub(lambda found: _expanded(found, known), value)
        variables[name] = known[name] = value
    for name in variables:
        if not name or "=" in name or "\0" in name:
            raise InvalidInput(f"{name!r} cannot name a variable")
    return variables


def _expanded(reference: re.Match[str], known: Mapping[str, str]) -> str:
    braced, fallback, bare = reference.groups()
    if fallback is not None:
        return known.get(braced) or fallback
    return known.get(braced or bare, reference[0]) if braced or bare else "$"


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


def folder_for(command: Command, workdir: str) -> str:
    return posixpath.normpath(posixpath.join(workdir, command.cwd or "."))


def rlimits_for(limits: Limits) -> dict[int, int]:
    # Two more, for the init and the process that keeps a shared container open.
    processes = limits.processes + 2 if limits.processes else MAX_PROCESSES
    rlimits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NPROC: processes}
    return rlimits | {resource.RLIMIT_FSIZE: limits.disk + (1 << 20)} if limits.disk else rlimits
