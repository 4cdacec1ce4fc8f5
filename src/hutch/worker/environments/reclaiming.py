"""Making room within `limits.disk`, by giving up what only earlier steps hold.

Those are deleted files and overwritten versions. Layers that are mounted have to stay on disk, so
they stay in the stack too. Those of the environment's own mount are merged only if the files do not
fit otherwise. They then no longer count, and can be collected once that mount has closed.
"""

from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from hutch.worker.docker.engine import DATA_NAME
from hutch.worker.environments.environment import DiskLook, Environment
from hutch.worker.environments.journal import State
from hutch.worker.layers.copier import merge
from hutch.worker.layers.shrinking import visible_bytes
from hutch.worker.layers.store import Stack
from hutch.worker.layers.view import View
from hutch.worker.system.reserve import SLACK

_FILES = ""
"""Stands for the environment's own files, among the keys of its services' data."""


def is_worth_a_look(env: Environment) -> bool:
    """A look walks all the files, so not every step beside a running process takes one."""
    limit, room = env.metadata.config.limits.disk, env.disk_room()
    if limit is None or room is None:
        return False
    if not (last := env.live.last_disk_look) or last.mounted != _mounted(env):
        return True
    return room < limit // 10 or room < last.room - limit // 20


def is_overdrawn(env: Environment) -> bool:
    return (env.disk_room() or 0) < -SLACK


def fits_when_thinned(env: Environment, changes: Path, room: int) -> bool:
    """Whether a draft that is larger than `room` replaces enough of the present files.

    It is then kept, and the environment is overdrawn until it has been thinned.
    """
    if (own_room := env.disk_room()) is None or is_overdrawn(env):
        return False
    most = (env.metadata.config.limits.disk or 0) - (own_room - room)
    splits = (_split(env, staying) for staying in (_mounted(env), _mounted_by_services(env)))
    return any(_size_when_thinned(env, *split, changes) <= most for split in splits)


def merged_state(env: Environment) -> State | None:
    """The present state with merged layers, if room is short and thinning would then free some.

    Call it between commits. The services go on from the result.
    """
    limit, room, store = env.metadata.config.limits.disk, env.disk_room(), env.layers
    if limit is None or room is None:
        return None
    env.live.last_disk_look = DiskLook(room, mounted := _mounted(env))
    if room > limit // 2:
        return None
    bottoms, tops = _split(env, mounted)
    needed = _size_when_thinned(env, bottoms, tops)
    if needed > limit and is_overdrawn(env):
        bottoms, tops = _split(env, _mounted_by_services(env))
        needed = _size_when_thinned(env, bottoms, tops)
    if limit - room - needed <= limit // 10 and not (is_overdrawn(env) and needed <= limit):
        return None
    stacks = dict(bottoms)
    for key, top in tops.items():
        with store.draft() as merged:
            merge([store.path(layer) for layer in top], merged)
            stacks[key] += (store.seal(merged),)
    for key in tops.keys() - {_FILES}:
        env.services.storage.go_on_from(key, stacks[key])
    env.live.last_disk_look = None
    return replace(env.state, layers=stacks.pop(_FILES), services=stacks, own_layer=None)


def _size_when_thinned(
    env: Environment,
    bottoms: dict[str, Stack],
    tops: dict[str, Stack],
    changes: Path | None = None,
) -> int:
    store = env.layers
    kept = store.with_bases(_mounted_by_services(env).union(*bottoms.values()))
    kept -= env.uncounted_layers()
    folders = {key: [*map(store.path, top)] for key, top in tops.items()}
    if changes:
        folders.setdefault(_FILES, []).append(changes)
    merged = sum(visible_bytes(View(each)) for each in folders.values())
    return sum(store.size(each).bytes for each in kept) + merged


def _split(env: Environment, mounted: set[str]) -> tuple[dict[str, Stack], dict[str, Stack]]:
    """The part of each stack that stays, and the layers above that, where there are any."""
    state, newest = env.state, env.services.storage.stacks()
    depths = {_FILES: env.recipe.base_depth} | {
        key: 1
        for key, stack in state.services.items()
        if key != DATA_NAME and newest.get(key, stack) == stack
    }
    staying = mounted | env.uncounted_layers()
    bottoms, tops = {_FILES: state.layers, **state.services}, {}
    for key, depth in depths.items():
        stack = bottoms[key]
        start = depth + len([*takewhile(staying.__contains__, stack[depth:])])
        if stack[start:]:
            bottoms[key], tops[key] = stack[:start], stack[start:]
    return bottoms, tops


def _mounted(env: Environment) -> set[str]:
    return env.resources.mounted_layers() | _mounted_by_services(env)


def _mounted_by_services(env: Environment) -> set[str]:
    return env.services.storage.mounted_layers().union(env.resources.docker.layers)
