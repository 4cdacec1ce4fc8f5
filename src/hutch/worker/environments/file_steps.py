"""Reading and rewriting one file. Most need no mount: see `PlainFile`."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from hutch.core.records import Step
from hutch.wire.messages.files import EditFile, WriteFile
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.read_only import writable_path
from hutch.worker.layers.plain_file import PlainFile
from hutch.worker.layers.root import explained
from hutch.worker.system.disk import remove_tree

Contents = Callable[[Callable[[], BinaryIO]], Iterable[bytes]]
"""Makes a file's new contents, given a way to open the old."""


@contextmanager
def reader(env: Environment, path: str, step: int | None) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with env.lock, explained(path):
            plain = _plain_file(env, path) if step is None else None
            file = stack.enter_context(plain.open()) if plain else None
        if file is None:
            root = stack.enter_context(env.reading(step))
            file = stack.enter_context(root.reader(path))
        yield file


def rewrite(env: Environment, request: WriteFile | EditFile, verb: str, new: Contents) -> Step:
    path, command = request.path, f"{verb} {request.path}"
    absolute = writable_path(env.config, path)
    with env.turn:
        with env.lock:
            if env.config.limits.disk is None and (plain := _plain_file(env, path)):
                env.admit(request.caller)
                draft = env.begin(request, verb, command)
                draft.details["path"] = absolute
                layer = env.worker.layers.make_draft()
                try:
                    with explained(path):
                        plain.write(layer, new(plain.open), env.resources.user.ids)
                    return env.record(draft, layer)
                except BaseException:
                    remove_tree(layer)
                    raise
        with env.step(request, verb, command) as draft:
            draft.details["path"] = absolute
            draft.files.write(path, new(lambda: draft.files.reader(path)))
    return draft.record


def _plain_file(env: Environment, path: str) -> PlainFile | None:
    """Only where the layers hold all that a command would see. The caller holds the lock."""
    config = env.facts.config
    where = posixpath.join(config.workdir, path)
    if env.resources.machine or config.mounts or not where.startswith(f"{config.workdir}/"):
        return None
    # Without its layers, a file would seem not to exist.
    plain = PlainFile.find(env.worker.layers.view(env.state.layers, cached=True), where)
    return plain if plain and (plain.old or env.worker.layers.has(env.state.layers)) else None
