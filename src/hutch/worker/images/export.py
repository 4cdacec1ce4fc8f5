"""A stack of layers as one tar archive, without what must stay private."""

import os
import stat
import tarfile
from collections.abc import Callable, Sequence
from itertools import chain
from typing import IO

from hutch.core.scrubbing import SecretFinder, distinct_finder
from hutch.core.text import path_text
from hutch.worker.images.unpack import WHITEOUT, XATTR, is_portable
from hutch.worker.layers.copier import extended_attributes
from hutch.worker.layers.view import Found, View

_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
_CHUNK_SIZE = 1 << 20


def export(
    view: View, sink: IO[bytes], *, is_private: Callable[[str], bool], secrets: Sequence[bytes]
) -> list[str]:
    """Returns the paths that were left out for holding a secret."""
    left_out: list[str] = []
    finder = distinct_finder(secrets)
    first_names: dict[int, str] = {}
    with tarfile.open(fileobj=sink, mode="w|", bufsize=_CHUNK_SIZE) as archive:
        for path, found in view.walk():
            # In a layer, a name like a whiteout's would delete its neighbour.
            is_whiteout = f"/{WHITEOUT}" in f"/{path}"
            if is_whiteout or is_private(path) or not (entry := _entry(path, found)):
                continue
            if _holds_secret(entry, found, finder):
                left_out.append(f"/{path_text(path)}")
                continue
            if entry.isreg() and found.status.st_nlink > 1:
                first = first_names.setdefault(found.status.st_ino, path)
                if first != path:
                    entry.type, entry.linkname, entry.size = tarfile.LNKTYPE, first, 0
            if entry.isreg():
                with found.open() as file:
                    archive.addfile(entry, file)
            else:
                archive.addfile(entry)
            archive.members.clear()  # type: ignore[attr-defined]
    return left_out


def _entry(path: str, found: Found) -> tarfile.TarInfo | None:
    status = found.status
    if (kind := _KINDS.get(stat.S_IFMT(status.st_mode))) is None:
        return None
    entry = tarfile.TarInfo(path)
    entry.type, entry.mode, entry.mtime = kind, stat.S_IMODE(status.st_mode), int(status.st_mtime)
    entry.uid, entry.gid = status.st_uid, status.st_gid
    entry.size = status.st_size if entry.isreg() else 0
    entry.linkname = os.readlink(found.source) if entry.issym() else ""
    entry.pax_headers = {
        XATTR + name: os.fsdecode(value)
        for name, value in extended_attributes(found.source).items()
        if is_portable(name)
    }
    return entry


def _holds_secret(entry: tarfile.TarInfo, found: Found, finder: SecretFinder) -> bool:
    if not finder:
        return False
    names = os.fsencode("\0".join((entry.name, entry.linkname, *chain(*entry.pax_headers.items()))))
    if finder.is_in(names):
        return True
    return entry.isreg() and finder.is_in_chunks(found.chunks())
