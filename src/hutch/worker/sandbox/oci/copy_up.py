"""Renaming a folder that comes from an earlier layer.

Without the machine's root, overlayfs refuses that with EXDEV. So just before the call goes on,
the folder is rebuilt in the upper layer, where it can be renamed like any other.
"""

import errno
import os
import posixpath
import secrets
import stat
from collections.abc import Callable

from hutch.worker.layers.copier import copy_attributes
from hutch.worker.layers.link_joiner import LinkJoiner
from hutch.worker.layers.root import FOLDER, SAME_MOUNT, Root
from hutch.worker.system import linux
from hutch.worker.system.linux import descriptor


def make_renamable(
    root: Root, path: str, lower_path: Callable[[str], str | None], joiner: LinkJoiner | None
) -> None:
    """Raises EBUSY for a folder with a mount below it, which must stay where it is.

    `lower_path` gives a folder's path in the layers, or None if no lower one has it.
    """
    with root.parent(path) as (parent, name):
        if not stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            return
        # The link gives the path as the container sees it, with every symbolic link resolved.
        if resolved := lower_path(posixpath.join(os.readlink(f"/proc/self/fd/{parent}"), name)):
            _refuse_mounts(parent, name)
            if joiner:
                joiner.join_below(resolved)
            temporary = f".hutch-{secrets.token_hex(6)}"
            before = os.fstat(parent)
            _move(parent, name, parent, temporary)
            os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            os.utime(parent, ns=(before.st_atime_ns, before.st_mtime_ns))  # The call may yet fail.


def _refuse_mounts(parent: int, name: str) -> None:
    try:
        with descriptor(linux.openat2(parent, name, os.O_PATH | os.O_NOFOLLOW, SAME_MOUNT)) as top:
            if stat.S_ISDIR(os.fstat(top).st_mode):
                for entry in os.listdir(f"/proc/self/fd/{top}"):
                    _refuse_mounts(top, entry)
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY)) from None
        raise


def _move(source: int, name: str, target: int, new_name: str) -> None:
    """Move a folder entry by entry. After a failure, everything is back where it was."""
    with descriptor(linux.openat2(source, name, FOLDER, SAME_MOUNT)) as old:
        status = os.fstat(old)
        os.mkdir(new_name, 0o700, dir_fd=target)
        with descriptor(linux.openat2(target, new_name, FOLDER, SAME_MOUNT)) as new:
            try:
                for entry in os.listdir(old):
                    try:
                        os.rename(entry, entry, src_dir_fd=old, dst_dir_fd=new)
                    except OSError as error:
                        if error.errno != errno.EXDEV:
                            raise
                        _move(old, entry, new, entry)
                copy_attributes(f"/proc/self/fd/{old}/.", f"/proc/self/fd/{new}/.", status)
                os.rmdir(name, dir_fd=source)
            except (OSError, RecursionError):
                for entry in os.listdir(new):
                    os.rename(entry, entry, src_dir_fd=new, dst_dir_fd=old)
                os.rmdir(new_name, dir_fd=target)
                raise
