"""Writing a copy from an environment to the user's disk."""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from hutch.errors import Damaged, Error, NotAFolder, Refused


def unpack_copy(
    source: IO[bytes],
    target: Path,
    *,
    parents: bool = False,
    only_folder: bool = False,
    with_git: bool = False,
) -> None:
    """The archive's top entry becomes `target`. Nothing lands elsewhere, even by a link.

    With `parents`, the folders above `target` are made too. With `only_folder`, a file is refused.
    """
    written: set[Path] = set()
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            if parents:
                target.parent.mkdir(parents=True, exist_ok=True)
            for entry in archive:
                if not (path := _destination(target, entry.name, with_git)):
                    continue
                if only_folder and path == target and not entry.isdir():
                    raise NotAFolder(
                        f"there is no folder {target}", hint="Make it, or leave out the last `/`."
                    )
                if entry.islnk():
                    first = _destination(target, entry.linkname, with_git)
                    if first not in written or first is None or first.is_symlink():
                        raise Damaged(f"the copy's entry {entry.name!r} links to no file in it")
                    _link(first, path)
                else:
                    _write(archive, entry, path)
                    if entry.isfile() and path != target:
                        written.add(path)
    except tarfile.TarError as error:
        raise Damaged(f"the copy is damaged: {error}") from None
    except OSError as error:
        raise Error(f"cannot write {error.filename or target}: {error.strerror}") from None


def _destination(target: Path, name: str, with_git: bool) -> Path | None:
    parts = PurePosixPath(name).parts[1:]
    # A repository's hooks and config would run on the user's side.
    if not with_git and any(part.lower() == ".git" for part in parts):
        return None
    parents = (target.joinpath(*parts[:count]) for count in range(len(parts)))
    if ".." in parts or any(folder.is_symlink() for folder in parents if folder != target):
        raise Refused(f"the copy's entry {name!r} would land outside {target}")
    return target.joinpath(*parts)


def _link(first: Path, path: Path) -> None:
    if os.path.lexists(path) and os.path.samestat(path.lstat(), first.lstat()):
        return  # Such as on a disk that ignores case.
    path.unlink(missing_ok=True)
    try:
        os.link(first, path)
    except OSError:  # Not every disk has hard links.
        shutil.copy(first, path)


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    is_top = "/" not in entry.name
    if entry.isdir():
        if path.is_symlink() and not is_top:
            path.unlink()
        path.mkdir(exist_ok=True)
    elif entry.issym() and not is_top:
        path.unlink(missing_ok=True)
        path.symlink_to(entry.linkname)
    elif entry.isfile() and (contents := archive.extractfile(entry)):
        # The user may name a device such as /dev/stdout; any other file is replaced.
        if not (is_top and path.is_relative_to("/dev")):
            path.unlink(missing_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(path, flags, entry.mode & 0o777 | 0o600), "wb") as file:
            shutil.copyfileobj(contents, file)
