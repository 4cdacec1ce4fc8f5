"""Package managers' calls that edit the project's manifest, such as `uv add`.

The edit is work, which a merge brings. The set-up is to install what the manifest lists.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hutch.core.records import Step
from hutch.records.packages import package_call
from hutch.records.scripts import simple_commands


class _Manager(NamedTuple):
    manifest: str
    locks: tuple[str, ...]
    editing_verbs: str
    install: str


_NODE_VERBS = "add|install|i|remove|rm|uninstall|update|upgrade"
_MANAGERS = {
    "uv": _Manager("pyproject.toml", ("uv.lock",), "add|remove", "sync"),
    "poetry": _Manager("pyproject.toml", ("poetry.lock",), "add|remove|update", "install"),
    "npm": _Manager("package.json", ("package-lock.json",), _NODE_VERBS, "install"),
    "pnpm": _Manager("package.json", ("pnpm-lock.yaml",), _NODE_VERBS, "install"),
    "yarn": _Manager("package.json", ("yarn.lock",), _NODE_VERBS, "install"),
    "bun": _Manager("package.json", ("bun.lock", "bun.lockb"), _NODE_VERBS, "install"),
    "cargo": _Manager("Cargo.toml", ("Cargo.lock",), "add|remove|rm|update", "fetch"),
    "go": _Manager("go.mod", ("go.sum",), "get", "mod download"),
    "bundle": _Manager("Gemfile", ("Gemfile.lock",), "add|remove|update", "install"),
}
_LOCK_FILES = frozenset(name for each in _MANAGERS.values() for name in each.locks)
_NOT_SAVED = frozenset({"-g", "--global", "--no-save", "--location=global", "--script"})
_PLACE_OPTIONS = ("--prefix", "-C", "--dir", "--directory", "--project", "--manifest-path")
_UV_OPTIONS = {"--group": "--group", "--optional": "--extra", "--package": "--package"}


def is_lock_file(path: str) -> bool:
    return posixpath.basename(path) in _LOCK_FILES


def is_manifest(path: str) -> bool:
    return any(posixpath.basename(path) == each.manifest for each in _MANAGERS.values())


def edits_manifest(words: Sequence[str], step: Step) -> bool:
    """`words` is one command of the step, as `scripts.simple_commands` gives it."""
    manager, call = _MANAGERS.get(words[0]), package_call(words)
    if not (manager and call) or _NOT_SAVED.intersection(words):
        return False
    changed = {posixpath.basename(each.path) for each in step.files}
    return (
        any(re.fullmatch(manager.editing_verbs, word) for word in words[1:])
        and (bool(call.packages) or call.action == "refresh" or "add" in words)
        and not changed.isdisjoint((manager.manifest, *manager.locks))
    )


def without_manifest_edit(command: str, step: Step) -> str:
    """`uv add rich` becomes `uv sync`. Any other command stays as it is."""
    found = simple_commands(command)
    if len(found) != 1 or not edits_manifest(words := found[0], step):
        return command
    manager = _MANAGERS[words[0]]
    start, *rest = re.split(rf"\s+(?:{manager.editing_verbs})(?=\s|$)", command, maxsplit=1)
    names = {name: name for name in _PLACE_OPTIONS} | (_UV_OPTIONS if words[0] == "uv" else {})
    later = [
        piece
        for each in simple_commands(f"_ {''.join(rest)}")
        for word in each
        for piece in (word.split("=", 1) if word.startswith("--") else [word])
    ]
    options = (f"{names[it]} {shlex.quote(value)}" for it, value in pairwise(later) if it in names)
    return " ".join([start, manager.install, *options])


def installs_manifest(words: Sequence[str]) -> bool:
    """Whether a command installs what the project's manifest lists, and nothing else."""
    manager, call = _MANAGERS.get(words[0]), package_call(words)
    if manager is None or _NOT_SAVED.intersection(words):
        return False
    verb = manager.install.split()
    if call is None:
        return list(words[1 : len(verb) + 1]) == verb
    return not call.packages and not {*verb, "ci", "i"}.isdisjoint(words[1:])


def ends_in_install(line: str) -> bool:
    """Whether the last command of a line `installs_manifest`."""
    return any(map(installs_manifest, simple_commands(line)[-1:]))


def plain_install(line: str) -> str:
    """`cd web && npm ci --silent` becomes `cd web && npm install`. Other lines stay."""
    if not ends_in_install(line):
        return line
    words = simple_commands(line)[-1]
    if any(word.partition("=")[0] in _PLACE_OPTIONS for word in words):
        return line
    return f"{line.rpartition(f'{words[0]} ')[0]}{words[0]} {_MANAGERS[words[0]].install}"
