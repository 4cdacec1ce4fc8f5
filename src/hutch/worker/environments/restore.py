"""Bringing a workspace to another commit, when no layer holds the changes."""

import os
import stat

from msgspec.structs import replace

from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.layers.copier import copy_attributes
from hutch.worker.layers.view import View


def restored(env: Environment, state: State, since: str, until: str) -> State:
    """`state` with one more layer, which holds the difference of two commits."""
    store, config = env.layers, env.config
    below, owner = store.view(state.layers), env.resources.user(env.metadata, state).ids
    with store.draft() as layer:
        env.history.restore(since, until, layer, config.workdir, hidden=config.files.hidden)
        for path, (source, status) in View([layer]).walk():
            old = below.find(path)
            if old and stat.S_ISDIR(status.st_mode) and stat.S_ISDIR(old.status.st_mode):
                copy_attributes(old.source, source, old.status)
            else:
                os.lchown(source, *owner)
        return replace(state, layers=(*state.layers, store.seal(layer)), commit=until)
