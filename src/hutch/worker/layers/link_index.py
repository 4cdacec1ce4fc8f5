"""Which names of a layer are hard links to one file, so that a mount need not search for them."""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hutch.worker.layers.link_marks import mark

MAX_NAMES = 64
MAX_BYTES = 1 << 20
"""Every mount copies the listed files, so there are only this many, and this large in all."""

_ATTRIBUTE = "user.overlay.hutch.links"
"""On the layer's top folder. Nothing inside can see or set a name with this prefix."""

Group = list[str]
"""The names of one file, relative to the root."""


def read_index(layer: str | Path) -> list[Group]:
    try:
        groups: list[Group] = json.loads(zlib.decompress(os.getxattr(layer, _ATTRIBUTE)))
    except (OSError, zlib.error):
        return []
    return groups


def write_index(layer: Path, groups: Iterable[Group]) -> None:
    """List as many of the groups as fit, from the first."""
    listed: list[Group] = []
    for group in groups:
        if 1 < len(group) <= MAX_NAMES - sum(map(len, listed)):
            listed.append(group)
    while listed:
        with suppress(OSError):  # An attribute holds about 4 KB.
            os.setxattr(layer, _ATTRIBUTE, zlib.compress(json.dumps(listed).encode()))
            return
        listed.pop()


def index_links(draft: Path) -> None:
    """Mark a draft's links, and list them unless they are as many as a package manager makes."""
    first_names: dict[int, str] = {}
    groups: dict[int, Group] = {}
    pending = [""]
    with suppress(OSError):  # A path that is too long, for which the step is refused.
        while pending:
            with os.scandir(f"{draft}/{(folder := pending.pop())}") as listing:
                for entry in listing:
                    path = folder + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{path}/")
                    elif entry.is_symlink() or entry.is_file():
                        first = first_names.setdefault(entry.inode(), path)
                        if first != path:
                            groups.setdefault(entry.inode(), [first]).append(path)
        for group in groups.values():
            mark(f"{draft}/{group[0]}")
        if len(groups) > MAX_NAMES:
            return
        small = [g for g in groups.values() if os.lstat(f"{draft}/{g[0]}").st_size <= MAX_BYTES]
        if sum(map(len, small)) <= MAX_NAMES:
            write_index(draft, small)
