"""`limits.disk`. Quotas of the file system need the machine's root, so the worker measures."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.worker.layers.copier import merge
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import process_tree
from hutch.worker.system.disk import tree_size

if TYPE_CHECKING:
    from hutch.worker.environments.environment import Environment

SLACK = 1 << 20
"""Past the limit there is this much room, so that a step which deletes files can be recorded."""
_SHORTEST_PAUSE = 0.05


def room_left(env: "Environment") -> int | None:
    """All that the environment holds counts, for earlier steps too, but not what it shares."""
    if (limit := env.config.limits.disk) is None:
        return None
    own = env.layers() - env.worker.shared_layers() - set(env.state.layers[: env.recipe.floor])
    return limit - sum(env.worker.layers.size(layer).bytes for layer in own)


def reclaim(env: "Environment") -> None:
    """With room running out, give up the deleted files that only earlier steps hold."""
    limit, room, store = env.config.limits.disk, room_left(env), env.worker.layers
    if limit is None or room is None or room > limit // 2:
        return
    floor, own = env.state.layers[: env.recipe.floor], env.state.layers[env.recipe.floor :]
    visible = sum(found.status.st_blocks * 512 for _, found in store.view(own).walk())
    if limit - room - visible > limit // 10:
        with store.draft() as whole:
            merge([store.path(layer) for layer in own], whole)
            env.thin(lambda _: False, layers=(*floor, store.seal(whole)))


def fits(env: "Environment", changes: Path) -> bool:
    room = room_left(env)
    return room is None or tree_size(changes).bytes <= room + SLACK


def watch_disk(machine: Sandbox, room: int) -> None:
    """End a machine's commands once they have written more than there is room for."""

    def watch() -> None:
        while machine.is_open:
            began = time.monotonic()
            jobs = machine.jobs
            if jobs and tree_size(machine.upper).bytes + _unlinked(machine) > room + SLACK:
                for job in jobs:
                    job.kill("disk")
            time.sleep(max(_SHORTEST_PAUSE, 4 * (time.monotonic() - began)))

    threading.Thread(target=watch, daemon=True).start()


def _unlinked(machine: Sandbox) -> int:
    """The disk held by files that are open and have no name."""
    sizes = {}
    for path in _descriptors([job.pid for job in machine.jobs]):
        with suppress(OSError):
            if (status := os.stat(path)).st_nlink == 0:
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _descriptors(pids: list[int]) -> Iterator[str]:
    for pid in pids:
        pids += process_tree.children(pid)
        with suppress(OSError):
            yield from (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd"))
