"""Whether a user could reach a file, for file tools that are asked to act as that user.

The worker's own credentials never change, so the mode bits are read here. Access lists are not.
"""

import errno
import os
import posixpath
import stat
from typing import NamedTuple

from hutch.worker.layers.root import Root, explained
from hutch.worker.system.linux import descriptor

_MOST_LINKS = 40


class Credentials(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]

    def allow(self, status: os.stat_result, access: int) -> bool:
        is_in_group = status.st_gid in (self.gid, *self.groups)
        shift = 6 if status.st_uid == self.uid else 3 if is_in_group else 0
        return self.uid == 0 or status.st_mode >> shift & access == access


def require_access(
    root: Root, path: str, user: Credentials, access: int, *, follow_links: bool = True
) -> None:
    """`access` is as for `os.access`. A path that is missing can be written if it can be made."""

    def require(place: str, wanted: int) -> None:
        if not user.allow(root.status(place), wanted):
            raise OSError(errno.EACCES, "")

    here, links = "/", 0
    names = _reversed_names(posixpath.join(root.cwd, path))
    with explained(path):
        while names:
            if not root.is_folder(here):
                raise OSError(errno.ENOTDIR, "")
            require(here, os.X_OK)
            below = posixpath.normpath(posixpath.join(here, names.pop()))
            try:
                is_link = stat.S_ISLNK(root.status(below, follow_links=False).st_mode)
            except FileNotFoundError:
                require(here, access & os.W_OK)
                return
            if not (is_link and (names or follow_links)):
                here = below
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            with descriptor(root.open(below, os.O_PATH | os.O_NOFOLLOW)) as link:
                target = os.readlink("", dir_fd=link)
            here = "/" if target.startswith("/") else here
            names += _reversed_names(target)
        if access:
            require(here, access)


def _reversed_names(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name]
