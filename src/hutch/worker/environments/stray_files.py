"""What an image or `setup` left in the workspace, and the branch neither has nor ignores.

Tests could pass on such a file although it would never be merged, so it is hidden.
"""

import os
import stat
from functools import partial
from pathlib import Path

from hutch.core.config import Config
from hutch.worker.git.ignores import Ignores
from hutch.worker.git.staging import rules_in
from hutch.worker.layers.copier import copy_attributes
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import View, make_whiteout


def without_strays(
    store: LayerStore, below: Stack, checkout: Stack, config: Config
) -> tuple[Stack, list[str]]:
    """Both stacks with the strays of `below` hidden, and their paths in the workspace."""
    stack, top = (*below, *checkout), config.workdir.strip("/") + "/"
    hidden: list[str] = []
    # Again, since a .gitignore that is hidden no longer covers anything.
    while paths := _strays(
        store.view(below), store.view(checkout), view := store.view(stack), config
    ):
        with store.draft() as draft:
            _hide(paths, view, draft)
            stack = (*stack, store.seal(draft))
        hidden = [path for path in hidden if top + path.rpartition("/")[0] not in paths]
        hidden += (path.removeprefix(top) for path in paths)
    return stack, sorted(path for path in hidden if not path.startswith(".git/"))


def _hide(paths: list[str], view: View, layer: Path) -> None:
    for path in paths:
        (layer / path).parent.mkdir(parents=True, exist_ok=True)
        make_whiteout(layer / path)
    for folder in {str(above) for path in paths for above in Path(path).parents[:-1]}:
        if found := view.find(folder):
            copy_attributes(found.source, str(layer / folder), found.status)


def _strays(below: View, checkout: View, both: View, config: Config) -> list[str]:
    """A folder with nothing else in it stands for its files."""
    top = config.workdir.strip("/") + "/"
    ignores = Ignores(partial(rules_in, both, top))
    wanted = {path.strip("/") for path in (*config.caches, *(each.to for each in config.mounts))}
    folders, strays = [top[:-1]], set[str]()
    for folder in folders:
        for name in below.list(folder):
            if (path := f"{folder}/{name}") in wanted or not (found := both.find(path)):
                continue
            is_folder, inner = stat.S_ISDIR(found.status.st_mode), path.removeprefix(top)
            is_git = inner.partition("/")[0] == ".git"
            if not is_git and ignores.covers(os.fsencode(inner), is_folder=is_folder):
                continue
            if is_folder:
                folders.append(path)
            elif not checkout.find(path):
                strays.add(path)
    for folder in reversed(folders[1:] if strays else ()):
        inside = {f"{folder}/{name}" for name in both.list(folder)}
        if inside and inside <= strays and not checkout.find(folder):
            strays -= inside
            strays.add(folder)
    return sorted(strays)
