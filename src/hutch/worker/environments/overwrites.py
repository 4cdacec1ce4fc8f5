"""What bringing a workspace to another commit would overwrite, although git does not hold it."""

import os
import stat
from collections.abc import Collection, Iterator

from hutch.core.text import path_text
from hutch.worker.environments.environment import Environment
from hutch.worker.git.trees import SUBMODULE, Entry
from hutch.worker.layers.view import Found


def overwritten(env: Environment, commit: str, left_out: Collection[str] = ()) -> Iterator[str]:
    """Ignored files, and edits of the tracked files in `left_out`, where `commit` has others."""
    store, view, top = env.history.store, env.view(), env.config.workdir.strip("/")
    old, new = (
        env.history.checkouts.visible_tree(store.objects.tree_of(each), env.config.files.hidden)
        for each in (env.state.commit, commit)
    )

    def is_tracked(path: str) -> bool:
        return store.trees.find(old, os.fsencode(path)) is not None

    def holds(found: Found, entry: Entry | None) -> bool:
        if entry is None or entry.mode == SUBMODULE:
            return False
        contents = store.objects.read(entry.oid)
        if stat.S_ISLNK(found.status.st_mode):
            return os.readlink(os.fsencode(found.source)) == contents
        return found.status.st_size == len(contents) and view.read(f"{top}/{path}") == contents

    for name, before, after in store.trees.changed_files(old, new):
        path = os.fsdecode(name)
        if before and path_text(path) not in left_out:
            continue
        if (found := view.find(f"{top}/{path}")) is None:
            parent = path
            while parent := parent.rpartition("/")[0]:
                above = view.find(f"{top}/{parent}")
                if above and not stat.S_ISDIR(above.status.st_mode) and not is_tracked(parent):
                    yield parent
        elif stat.S_ISDIR(found.status.st_mode):
            if after and after.mode != SUBMODULE:
                inside = (each.removeprefix(f"{top}/") for each, _ in view.walk(f"{top}/{path}"))
                yield from (each for each in inside if not is_tracked(each))
        elif not (holds(found, before) or holds(found, after)):
            yield path
