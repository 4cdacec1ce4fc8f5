"""Naming the files of a hand-over that run by themselves."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.repository import Repository
from hutch.client.git.trees import LINK_MODE, differences
from hutch.core.autorun import autorun_files
from hutch.core.text import one_line, path_text


class Autorun(NamedTuple):
    paths: list[str]
    notes: list[str]


def autorun_between(repository: Repository, old: str, new: str) -> Autorun:
    """Those that the tree `new` adds or changes. Every one is named, however many there are."""
    written = [path_text(p) for p, each in differences(repository, old, new).items() if each.new]
    # Without `hooks`, git would answer with the setting that turns them off.
    hooks = repository.git("config", "--type=path", "core.hooksPath", hooks=True, check=False)
    folder = repository.root / (hooks or repository.common_folder / "hooks")
    links = _links_in(repository, new) | _linked_hooks(repository, folder) if written else {}
    found = autorun_files(written, os.path.relpath(folder, repository.root), links)
    by_kind = defaultdict(list)
    for path, kind in found.items():
        by_kind[kind].append(one_line(path))
    notes = [
        f"Runs on your machine or in CI, as {kind}: {', '.join(paths)}"
        for kind, paths in by_kind.items()
    ]
    return Autorun(list(found), notes)


def _links_in(repository: Repository, tree: str) -> dict[str, str]:
    """The target of each symbolic link."""
    listing = b"\0" + repository.run("ls-tree", "-r", "-z", "--full-tree", tree).stdout
    if not (found := re.findall(rb"\x00%b blob (\w+)\t([^\0]+)" % LINK_MODE.encode(), listing)):
        return {}
    ids = b"".join(oid + b"\n" for oid, _ in found)
    output, links = BytesIO(repository.run("cat-file", "--batch", input=ids).stdout), {}
    for _, path in found:
        if (size := output.readline().split()[-1]).isdigit():
            links[os.fsdecode(path)] = os.fsdecode(output.read(int(size) + 1)[:-1])
    return links


def _linked_hooks(repository: Repository, folder: Path) -> dict[str, str]:
    """Hooks are often installed as untracked links to tracked scripts."""
    links = {}
    with suppress(OSError):
        for path in filter(Path.is_symlink, (folder, *folder.iterdir())):
            target = os.path.relpath(os.path.realpath(path), os.path.realpath(path.parent))
            links[os.path.relpath(path, repository.root)] = target
    return links
