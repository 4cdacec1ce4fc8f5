"""Which names of a layer are hard links to one file. A layer is searched when it is first asked."""

import errno
import json
import os
import zlib
from contextlib import suppress
from functools import lru_cache

from hutch.worker.layers.view import is_whiteout

MAX_NAMES = 64
MAX_BYTES = 8 << 20
"""Every mount copies the listed files, so there are only this many, and this large in all.

That covers the links of a Debian image, of which perl has 4 MB.
"""

_ATTRIBUTE = "user.overlay.hutch.linked"
"""On the layer's top folder. Nothing inside can see or set a name with this prefix."""

Group = list[str]
"""The names of one file, relative to the root."""


def listed_links(layer: str) -> list[Group] | None:
    """All of a sealed layer's links, or None if they are too many or too large to list."""
    with suppress(OSError, zlib.error):
        listed: list[Group] | None = json.loads(zlib.decompress(os.getxattr(layer, _ATTRIBUTE)))
        return listed
    listed = list(_search(layer).values())
    if (
        sum(map(len, listed)) > MAX_NAMES
        or sum(os.lstat(f"{layer}/{group[0]}").st_size for group in listed) > MAX_BYTES
    ):
        listed = None
    for value in (listed, None) if listed else (listed,):
        with suppress(OSError):  # An attribute holds about 4 KB, and the disk may be full.
            os.setxattr(layer, _ATTRIBUTE, zlib.compress(json.dumps(value).encode()))
            break
    return listed


def _search(layer: str) -> dict[int, Group]:
    first_names: dict[int, str] = {}
    groups: dict[int, Group] = {}
    pending = [""]
    while pending:
        try:
            with os.scandir(f"{layer}/{(folder := pending.pop())}") as listing:
                for entry in listing:
                    path = folder + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{path}/")
                    elif (first := first_names.setdefault(entry.inode(), path)) != path and (
                        entry.inode() in groups or not is_whiteout(os.lstat(entry.path))
                    ):
                        groups.setdefault(entry.inode(), [first]).append(path)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
    return groups


@lru_cache(maxsize=8)
def all_links(layer: str) -> dict[str, Group]:
    """For each linked name of a sealed layer, all the names of its file."""
    listed = listed_links(layer)
    groups = _search(layer).values() if listed is None else listed
    return {path: group for group in groups for path in group}
