"""Telling whether the user's branches or tags have changed, with a few calls of `stat`.

Git changes a ref by renaming a file, which changes the time of its folder.
"""

import os
import time
from contextlib import suppress

import msgspec

from hutch.client.git.repository import Repository
from hutch.util.files import write_atomically

_PLACES = ("refs/heads", "refs/remotes/origin", "refs/tags", "packed-refs", "reftable")
_CLOCK_TICK = 0.01
_MOST_REMEMBERED = 200

Stamp = dict[bytes, tuple[int, int]]
"""The inode and the time of each place that holds refs, by its path in the git folder."""


class _Remembered(msgspec.Struct, frozen=True):
    stamp: Stamp = {}
    environments: list[str] = []


def take_stamp(repository: Repository) -> Stamp:
    """Take it before reading the refs."""
    top = os.fsencode(repository.common_folder)
    places = [os.fsencode(place) for place in _PLACES]
    for place in places:  # It grows while it is read.
        with suppress(OSError), os.scandir(b"%b/%b" % (top, place)) as listing:
            places += sorted(b"%b/%b" % (place, each.name) for each in listing if each.is_dir())
    stamp = {place: _status(top, place) for place in places}
    # A further change within the same tick of the clock would leave the times as they are.
    age = time.time() - max(changed for _, changed in stamp.values()) / 1e9
    if 0 <= age < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK - age)
    return stamp


def is_shared(repository: Repository, env: str) -> bool:
    """Whether the environment's `origin` was made from the refs as they are now."""
    known, top = _read(repository), os.fsencode(repository.common_folder)
    return env in known.environments and all(
        _status(top, place) == status for place, status in known.stamp.items()
    )


def remember_shared(repository: Repository, env: str, stamp: Stamp) -> None:
    """On disk, since each command of the command line is a new process."""
    known = _read(repository)
    others = known.environments[:_MOST_REMEMBERED] if known.stamp == stamp else []
    contents = msgspec.msgpack.encode(_Remembered(stamp, [env, *others]))
    with suppress(OSError):
        write_atomically(repository.common_folder / "hutch/shared-refs", contents)


def _read(repository: Repository) -> _Remembered:
    path = f"{repository.common_folder}/hutch/shared-refs"
    with suppress(OSError, msgspec.DecodeError), open(path, "rb", buffering=0) as file:
        return msgspec.msgpack.decode(file.read(), type=_Remembered)
    return _Remembered()


def _status(top: bytes, place: bytes) -> tuple[int, int]:
    try:
        status = os.stat(b"%b/%b" % (top, place))
    except OSError:
        return 0, 0
    return status.st_ino, status.st_mtime_ns
