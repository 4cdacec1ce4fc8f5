"""The folder and exported variables that persistent commands keep, with no shell running.

A script's shell writes them out as it exits. That is the script's own word, and decides nothing but
how the next persistent command starts.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from hutch.core.secret_templates import resolved, with_references
from hutch.worker.environments.journal import Recipe, ShellState
from hutch.worker.sandbox.container import Container
from hutch.worker.sandbox.dev_file import new_path
from hutch.worker.sandbox.launcher import SHELL_VARIABLE
from hutch.worker.sandbox.runtime import Program

MAX_KEPT_BYTES = 100 << 10
MAX_DEFINITIONS_BYTES = 16 << 10
_MAX_REPORT_BYTES = 2 << 20
# `deactivate` puts back what `activate` saved in these variables, which are not exported.
_LIST_DEFINITIONS = 'set +a; declare -f; for _ in "${!_OLD_VIRTUAL_@}"; do declare -p "$_"; done'

_WITH_KNOWN_QUOTING = ("ash", "bash", "dash", "sh")
_POSIX_SHELLS = (*_WITH_KNOWN_QUOTING, "ksh", "mksh", "zsh")
_PIECE = re.compile(
    rb"""'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\$'((?:[^'\\]++|\\.)*+)'|\\(.)|([^\s'"\\])""", re.DOTALL
)
_EXPORT = re.compile(
    rb"^(?:export|declare -\w+) (\w+)=(?!\()((?:%b)*+)$" % _PIECE.pattern, re.DOTALL | re.MULTILINE
)
_LETTERS = dict(zip(b"abEefnrtv", b"\a\b\x1b\x1b\f\n\r\t\v", strict=True))


def is_script(argv: list[str]) -> bool:
    """Whether a shell that can report its state runs it."""
    return len(argv) == 3 and argv[1] == "-c" and posixpath.basename(argv[0]) in _POSIX_SHELLS


def applied(state: ShellState, base: Mapping[str, str]) -> dict[str, str]:
    """The variables that a persistent command starts with."""
    variables = dict(base)
    for name, value in state.variables.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = _with_secrets(value, base)
    return variables


def after_change(state: ShellState, old: Recipe, new: Recipe) -> ShellState:
    """A kept variable must not hide a new value from the config, or a new image's."""
    kept = {
        name: value
        for name, value in state.variables.items()
        if old.image == new.image and old.variables.get(name) == new.variables.get(name)
    }
    return ShellState(state.folder, kept, state.definitions if old.image == new.image else b"")


class Report:
    """A file in the container's /dev, which sets a trap in the shell and takes what that writes."""

    def __init__(
        self, container: Container, program: Program, old: ShellState, base: Mapping[str, str]
    ) -> None:
        """`base` are the variables of a fresh command."""
        self._old, self._base = old, base
        self._started = program
        shell, _, script = program.argv
        self._lists_exports = posixpath.basename(shell) in _WITH_KNOWN_QUOTING
        path = new_path()
        listing = "export -p" if self._lists_exports else "/usr/bin/env -0"
        is_bash = self._is_bash = posixpath.basename(shell) == "bash"
        parts = ("command pwd", _LIST_DEFINITIONS if is_bash else ":", listing, ":")
        report = "".join(f'{part}; printf "\\0"; ' for part in parts)
        start_up = f"trap '{{ set +eux; {report}}} 2>/dev/null >|{path}' EXIT"
        if is_bash and old.definitions:
            definitions = shlex.quote(_with_secrets(old.definitions, base))
            start_up += f"; shopt -s extglob; eval {definitions} 2>/dev/null; shopt -u extglob"
        # With BASH_ENV, bash runs the very script that it was given, and its messages show that.
        if is_bash and not {"BASH_ENV", "POSIXLY_CORRECT"} & program.variables.keys():
            self.program = replace(program, variables=program.variables | {"BASH_ENV": path})
            start_up += '; unset BASH_ENV; : "$BASH"'  # Which puts `$_` back.
        else:
            self.program = replace(program, argv=[shell, "-c", f". {path}; {script}"])
        self._file = container.new_file(path, os.fsencode(f"{start_up}\n"), program.user.ids)

    def close(self) -> None:
        self._file.remove()

    def next_state(self, hidden: Collection[bytes]) -> ShellState | None:
        """The state with the script's changes, or None if the shell did not report.

        Variables with a `hidden` value are secrets.
        """
        old, base = self._old, self._base
        folder, _, rest = self._file.read(_MAX_REPORT_BYTES).partition(b"\0")
        listed, _, listing = rest.partition(b"\0")
        if not listing.endswith(b"\0\0"):
            return None
        started, variables = self._started.variables, dict(old.variables)
        ended = dict(_exports(listing) if self._lists_exports else _assignments(listing))
        for name in sorted({name for name, _ in started.items() ^ ended.items() if _is_kept(name)}):
            value = ended.get(name)
            if value == base.get(name):
                variables.pop(name, None)
            else:
                variables[name] = None if value is None else _without_secrets(value, base, hidden)
        folder = folder.removesuffix(b"\n")
        has_moved = folder.startswith(b"/") and folder != os.fsencode(self._started.cwd)
        definitions = old.definitions
        if self._is_bash:
            definitions = _without_secrets(os.fsdecode(listed), base, hidden)
        return ShellState(folder if has_moved else old.folder, variables, definitions)


def size_of(state: ShellState) -> int:
    sizes = (len(name) + len(value or b"") for name, value in state.variables.items())
    return len(state.folder) + sum(sizes)


def _is_kept(name: str) -> bool:
    is_plain = name.isascii() and name.isidentifier()
    return is_plain and name != "PWD" and not SHELL_VARIABLE.fullmatch(name)


def _with_secrets(value: bytes, base: Mapping[str, str]) -> str:
    return os.fsdecode(resolved(value, base))


def _without_secrets(value: str, base: Mapping[str, str], hidden: Collection[bytes]) -> bytes:
    """The journal never holds a secret, or a part or an encoding of one."""
    if not hidden:
        return os.fsencode(value)
    secrets = {name: held for name, text in base.items() if (held := os.fsencode(text)) in hidden}
    return with_references(os.fsencode(value), secrets)


def _assignments(listing: bytes) -> Iterator[tuple[str, str]]:
    for entry in os.fsdecode(listing).split("\0"):
        name, _, value = entry.partition("=")
        yield name, value


@lru_cache(maxsize=4)
def _exports(listing: bytes) -> tuple[tuple[str, str], ...]:
    """Read the output of `export -p`, which needs no program of the image. It seldom changes."""
    return tuple(
        (found[1].decode(), os.fsdecode(_PIECE.sub(_unquoted, found[2]).replace(b"\0", b"")))
        for found in _EXPORT.finditer(listing)
    )


def _unquoted(piece: re.Match[bytes]) -> bytes:
    single, double, dollar, escaped, bare = piece.groups()
    if double is not None:
        return re.sub(rb'\\([$`"\\])', rb"\1", double) if b"\\" in double else double
    if dollar is not None:
        return re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, dollar)
    return single or escaped or bare or b""


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _LETTERS.get(code[0], code[0])])
