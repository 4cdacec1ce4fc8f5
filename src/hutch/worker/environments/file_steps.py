"""Reading and rewriting one file. Most files need no mount: see `PlainFile`."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from hutch.core.records import Step, StepKind
from hutch.core.text import path_text, valid_text
from hutch.errors import PermissionDenied
from hutch.wire.messages.base import StepRequest
from hutch.wire.messages.files import EditFile, WriteFile
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.read_only import writable_path
from hutch.worker.environments.transaction import (
    Mode,
    Transaction,
    begin,
    between_commits,
    read_files,
)
from hutch.worker.layers.deltas import SMALLEST
from hutch.worker.layers.plain_file import PlainFile
from hutch.worker.layers.root import explained
from hutch.worker.system.disk import remove_tree
from hutch.worker.system.reserve import SLACK, Space

Contents = Callable[[Callable[[], BinaryIO]], tuple[int, Iterable[bytes]]]
"""Makes a file's new size and contents, given a way to open the old."""

_ONLY_IN_CONTAINERS = ("proc", "dev")


def require_stored(env: Environment, path: str, *, but_top: bool = False) -> None:
    """Refuse a path in a file system that each container mounts for itself.

    `but_top` lets the folder that it is mounted on pass.
    """
    absolute = posixpath.normpath(posixpath.join(env.metadata.config.workdir, path))
    top, _, below = absolute.lstrip("/").partition("/")
    if top in _ONLY_IN_CONTAINERS and (below or not but_top):
        raise PermissionDenied(
            f"only commands see what is in /{top}, so the file tools cannot use {path_text(path)}",
            hint="Use a command, such as `cat`. Files in /tmp work with both.",
        )


@contextmanager
def open_file(env: Environment, path: str, step: int | None) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with between_commits(env), explained(path):
            plain = _plain_file(env, path) if step is None else None
            file = stack.enter_context(plain.open()) if plain else None
        if file is None:
            root = stack.enter_context(read_files(env, step))
            file = stack.enter_context(root.reader(path))
        yield file


@contextmanager
def begin_file_step(
    env: Environment, request: StepRequest[Any], kind: StepKind, path: str
) -> Iterator[Transaction]:
    """Begin a step that changes one path, unless that path is read-only."""
    require_stored(env, path)
    absolute = writable_path(env.metadata.config, path)
    with begin(env, Mode.FILES, request, kind, f"{kind} {path}") as step:
        step.details["path"] = valid_text(absolute)
        yield step


def rewrite(env: Environment, request: WriteFile | EditFile, kind: StepKind, new: Contents) -> Step:
    path = request.path
    with begin_file_step(env, request, kind, path) as step:
        with step.atomically():
            if env.metadata.config.limits.disk is None and (plain := _plain_file(env, path)):
                owner = env.resources.user(env.metadata, env.state).ids
                changes = env.layers.make_draft()
                try:
                    with explained(path):
                        size, chunks = new(plain.open)
                        if size > SLACK and (space := Space.of(changes)).lacks_room_for(size):
                            raise space.refusal(path_text(path))
                        plain.write(changes, chunks, owner)
                    step.pending.may_shrink = size >= SMALLEST
                    return step.commit(changes)
                except BaseException:
                    remove_tree(changes)
                    raise
        size, chunks = new(lambda: step.files.reader(path))
        step.files.require_room(path, size)
        step.files.write(path, chunks)
        return step.commit()


def _plain_file(env: Environment, path: str) -> PlainFile | None:
    """None unless the layers hold all that a command would see. Call it between commits."""
    config = env.metadata.config
    where = posixpath.join(config.workdir, path)
    if env.resources.sandbox or config.mounts or not where.startswith(f"{config.workdir}/"):
        return None
    plain = PlainFile.find(env.layers.view(env.state.layers, cached=True), where)
    # Without its layers, a file would seem not to exist.
    return plain if plain and (plain.old or env.layers.has(env.state.layers)) else None
