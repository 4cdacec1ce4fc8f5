"""The id that ties a repository to its environments and to what the user has trusted.

It is kept in the git folder, with that folder's inode and path, so that a copy can be told apart.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.command import run_git
from hutch.util.files import write_atomically
from hutch.util.user_dirs import project_link, state_folder

_FILE = "hutch/id"


class _Saved(NamedTuple):
    id: str
    inode: bytes
    path: bytes


def saved_id(folder: Path, algorithm: str) -> str | None:
    """The id of the repository with this git folder. None if it has never had one."""
    if (saved := _read(folder)) is None:
        return None
    if _is_at(saved, folder) or not _has_other_holder(saved, folder):
        with suppress(OSError):
            save_id(folder, saved.id)
        return saved.id
    # A copy saves no id before its first environment, so it can still replace its original.
    return derived_id(folder, algorithm, b"%d" % (folder / _FILE).stat().st_ctime_ns)


def new_id(folder: Path, algorithm: str) -> str:
    """A new repository can have a deleted one's path and inode, but must not get its id."""
    derived = derived_id(folder, algorithm)
    with suppress(OSError, ValueError):
        used_since = project_link(state_folder(), derived).lstat().st_mtime_ns
        if min(each.lstat().st_ctime_ns for each in folder.iterdir()) > used_since:
            return derived_id(folder, algorithm, b"%d" % used_since, os.urandom(16))
    return derived


def save_id(folder: Path, id: str) -> None:
    if _read(folder) != (saved := _Saved(id, *_location(folder))):
        (folder / _FILE).parent.mkdir(exist_ok=True)
        write_atomically(folder / _FILE, b"\n".join((id.encode(), saved.inode, saved.path)))


def _read(folder: Path) -> _Saved | None:
    with suppress(OSError, ValueError):
        id, inode, path = (folder / _FILE).read_bytes().split(b"\n", 2)
        if name := re.sub(r"[^\w-]", "", id.decode(), flags=re.ASCII):
            return _Saved(name, inode, path)
    return None


def _is_at(saved: _Saved, folder: Path) -> bool:
    inode, path = _location(folder)
    return saved.inode == inode or saved.path == path


def _has_other_holder(saved: _Saved, folder: Path) -> bool:
    """Whether the original is still where it was copied from, or where it was last used."""

    def holds(other: Path) -> bool:
        theirs = _read(other) if other != folder else None
        return theirs is not None and theirs.id == saved.id and _is_at(theirs, other)

    if holds(Path(os.fsdecode(saved.path))):
        return True
    query = ("rev-parse", "--path-format=absolute", "--git-common-dir")
    if not (root := project_link(state_folder(), saved.id)).is_dir():
        return False
    found = run_git(*query, folder=root, check=False)
    return not found.returncode and holds(Path(os.fsdecode(found.stdout).removesuffix("\n")))


def derived_id(folder: Path, algorithm: str, *salt: bytes) -> str:
    named = folder.parent if folder.name == ".git" else folder
    name = re.sub(r"[^A-Za-z0-9]+", "-", named.name).strip("-")[:24] or "repository"
    digest = hashlib.sha256(b"\n".join((*_location(folder), algorithm.encode(), *salt)))
    return f"{name}-{digest.hexdigest()[:12]}"


def _location(folder: Path) -> tuple[bytes, bytes]:
    return b"%d" % folder.stat().st_ino, bytes(folder)
