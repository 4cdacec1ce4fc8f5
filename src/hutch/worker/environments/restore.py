"""Bringing a workspace to another commit, when no layer holds the changes."""

import os
import stat
from pathlib import Path

from msgspec.structs import replace

from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.layers.copier import copy_attributes
from hutch.worker.layers.view import View, is_whiteout, make_whiteout


def restored(env: Environment, state: State, since: str, until: str) -> State:
    """`state` with one more layer, which holds the difference of two commits."""
    store, config = env.layers, env.config
    below, owner = store.view(state.layers), env.resources.user(env.metadata, state).ids
    with store.draft() as layer:
        env.history.restore(since, until, layer, config.workdir, hidden=config.files.hidden)
        _keep_untracked_files(env, layer, below, since)
        for path, (source, status) in View([layer]).walk():
            old = below.find(path)
            if old and stat.S_ISDIR(status.st_mode) and stat.S_ISDIR(old.status.st_mode):
                copy_attributes(old.source, source, old.status)
            else:
                os.lchown(source, *owner)
        return replace(state, layers=(*state.layers, store.seal(layer)), commit=until)


def _keep_untracked_files(env: Environment, layer: Path, below: View, since: str) -> None:
    """As in git, a folder that loses its last tracked file stays if it holds others."""
    store, top = env.history.store, env.config.workdir.strip("/")
    tree = store.objects.tree_of(since)

    def is_tracked(path: str) -> bool:
        return store.trees.find(tree, os.fsencode(path.removeprefix(f"{top}/"))) is not None

    pending = [
        str(Path(at, name).relative_to(layer)) for at, _, names in os.walk(layer) for name in names
    ]
    while pending:
        path = pending.pop()
        if is_whiteout((layer / path).lstat()) and not all(
            is_tracked(each) for each, _ in below.walk(path)
        ):
            (layer / path).unlink()
            (layer / path).mkdir()
            for child in filter(is_tracked, (f"{path}/{name}" for name in below.list(path))):
                make_whiteout(layer / child)
                pending.append(child)
