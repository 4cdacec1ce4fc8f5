"""The files in /etc that are still exactly as a package shipped them, so hold nothing private."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

DPKG_STATUS = "/var/lib/dpkg/status"

# The lines of a package's `Conffiles` field. One that the package has dropped ends in a flag.
_CONFFILE = re.compile(rb"^ (/etc/.+) ([0-9a-f]{32})$", re.MULTILINE)
_MAX_BYTES = 4 << 20


def packaged_defaults(root: Path = Path("/")) -> Iterator[tuple[str, bytes, os.stat_result]]:
    """The path, contents and status of each such file that every user of the machine may read."""
    try:
        database = (root / DPKG_STATUS[1:]).read_bytes()
    except OSError:
        return
    for name, digest in _CONFFILE.findall(database):
        path = os.path.normpath(os.fsdecode(name))
        with suppress(OSError):
            source = root / path[1:]
            status = source.lstat()
            if path.startswith("/etc/") and _is_public(source, status, root):
                contents = source.read_bytes()
                if hashlib.md5(contents, usedforsecurity=False).hexdigest() == digest.decode():
                    yield path, contents, status


def _is_public(file: Path, status: os.stat_result, root: Path) -> bool:
    folders = file.relative_to(root).parents[:-1]
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_size < _MAX_BYTES
        and bool(status.st_mode & stat.S_IROTH)
        and all((root / folder).stat().st_mode & stat.S_IXOTH for folder in folders)
    )
