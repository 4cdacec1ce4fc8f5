"""`files.read_only`: mounts refuse changes at once, and sealing undoes any that got past them."""

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from hutch.core.config import Config
from hutch.core.patterns import Patterns
from hutch.errors import PermissionDenied
from hutch.worker.layers.copier import Copier, copy_attributes
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.view import View, changes_in, make_opaque
from hutch.worker.system.disk import remove_tree

_MAX_MOUNTED = 256


def writable_path(config: Config, path: str) -> str:
    """The absolute form of a path that a file tool is to change."""
    absolute = posixpath.normpath(posixpath.join(config.workdir, path))
    if config.files.read_only:
        relative = posixpath.relpath(absolute, config.workdir)
        is_inside = relative != "." and not relative.startswith("../")
        if is_inside and Patterns(config.files.read_only).matches(relative):
            hint = "The user's `files.read_only` says so."
            raise PermissionDenied(f"{path} is read-only", hint=hint)
    return absolute


def protected_paths(view: View, config: Config) -> tuple[str, ...]:
    """The topmost paths that are protected whole, relative to the workspace."""
    if not config.files.read_only:
        return ()
    patterns, top = Patterns(config.files.read_only), config.workdir.strip("/")
    found: list[str] = []
    pending = [""]
    while pending and len(found) < _MAX_MOUNTED:
        folder = pending.pop(0)
        for name, entry in view.list(posixpath.join(top, folder).rstrip("/")).items():
            path, is_folder = posixpath.join(folder, name), stat.S_ISDIR(entry.status.st_mode)
            if path != ".git" and patterns.matches(path):
                found.append(path)
            elif is_folder and path != ".git" and patterns.reaches_into(path):
                pending.append(path)
    return tuple(found[:_MAX_MOUNTED])


def protecting_binds(paths: tuple[str, ...], workdir: str) -> list[Bind]:
    # The folders above them are in lower layers, and `make_renamable` refuses to move those.
    return [Bind(posixpath.join(workdir, path)) for path in paths]


def undo_violations(layer: Path, before: View, config: Config) -> list[str]:
    """Take changes to protected paths out of a layer, and return those paths."""
    if not config.files.read_only:
        return []
    patterns, top = Patterns(config.files.read_only), config.workdir.strip("/") + "/"
    violated = {
        path
        for path in _touched(layer, before)
        if path.startswith(top)
        and not path.startswith(f"{top}.git/")
        and patterns.matches(path.removeprefix(top))
    }
    copier = Copier()
    for path in sorted(violated):
        if old := before.find(path):
            _restore_folders(layer, before, posixpath.dirname(path))
            if stat.S_ISDIR(old.status.st_mode):
                _restore_folders(layer, before, path)
            else:
                remove_tree(layer / path)
                copier.copy(old.source, str(layer / path), old.status)
        elif View([layer]).find(path):
            remove_tree(layer / path)
    return sorted(path.removeprefix(top) for path in violated)


def _touched(layer: Path, before: View) -> Iterator[str]:
    for change in changes_in(layer, before):
        yield change.path
        if change.kind == "deleted" and change.is_folder:
            yield from (path for path, _ in before.walk(change.path))


def _restore_folders(layer: Path, before: View, path: str) -> None:
    for folder in reversed([Path(path), *Path(path).parents[:-1]]):
        target = layer / folder
        if target.is_symlink() or not target.is_dir():
            was_deleted = os.path.lexists(target)
            remove_tree(target)
            target.mkdir()
            if was_deleted:
                make_opaque(target)
            if old := before.find(str(folder)):
                copy_attributes(old.source, str(target), old.status)
