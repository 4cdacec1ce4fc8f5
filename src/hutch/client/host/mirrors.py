"""A cache of where pip, npm and apt get packages, since asking takes most of a second."""

import fcntl
import math
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from hutch.client.host.package_managers import Mirrors, query_mirrors
from hutch.core.streams import Progress
from hutch.util.files import write_atomically

_MAX_AGE_SECONDS = 7 * 86_400
_RETRY_SECONDS = 300
"""How long an answer is used if a tool timed out."""
_VARIABLES = ("pip_", "npm_config_", "apt_config", "xdg_config_dirs", "virtual_env")
_FILES = (
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE"),
    *("~/.config/pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$VIRTUAL_ENV/pip.conf"),
    *("~/Library/Application Support/pip/pip.conf", f"{sys.base_prefix}/pip.conf"),
    *("~/.npmrc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
    *("$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
    *("/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/apt.conf.d"),
)


def cached_mirrors(home: Path, progress: Progress) -> Mirrors:
    """Of the threads and processes that miss the cache together, only one asks."""
    whole = home / "mirrors" / f"{_fingerprint():08x}.json"
    partial = whole.with_suffix(".partial")

    def cached() -> Mirrors | None:
        return _read(whole, _MAX_AGE_SECONDS) or _read(partial, _RETRY_SECONDS)

    if mirrors := cached():
        return mirrors
    progress("Asking pip, npm and apt where they get packages")
    with _locked(home):
        if mirrors := cached():
            return mirrors
        mirrors, is_complete = query_mirrors()
        if not is_complete:
            # An old answer for the same settings is better than a part of a new one.
            mirrors = _read(whole, math.inf) or mirrors
        with suppress(OSError):
            _store(whole if is_complete else partial, mirrors)
    if not is_complete:
        progress(
            "pip, npm or apt did not answer in time, so environments made in the next "
            f"{_RETRY_SECONDS // 60} minutes may lack its mirror."
        )
    return mirrors


def _read(path: Path, max_age: float) -> Mirrors | None:
    with suppress(OSError, msgspec.DecodeError):
        if time.time() - path.stat().st_mtime < max_age:
            return msgspec.json.decode(path.read_bytes(), type=Mirrors)
    return None


@contextmanager
def _locked(home: Path) -> Iterator[None]:
    """Where no lock can be had, each caller asks."""
    with ExitStack() as stack:
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
            file = stack.enter_context(open(home / "mirrors.lock", "wb"))
            fcntl.flock(file, fcntl.LOCK_EX)
            # Closing would not release it while a forked child has the file open.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield


def _fingerprint() -> int:
    """Changes with anything that the tools' answers are likely to depend on."""
    inputs = [item for item in os.environ.items() if item[0].lower().startswith(_VARIABLES)]
    for name in _FILES:
        with suppress(OSError):
            path = os.path.expanduser(os.path.expandvars(name))
            inputs.append((path, str(os.stat(path).st_mtime_ns)))
    fields = Mirrors.__struct_fields__
    return zlib.crc32(repr((sorted(inputs), os.environ.get("PATH"), fields)).encode())


def _store(path: Path, mirrors: Mirrors) -> None:
    write_atomically(path, msgspec.json.encode(mirrors), parents=True)
    for other in path.parent.iterdir():
        if other.stem != path.stem and time.time() - other.stat().st_mtime > _MAX_AGE_SECONDS:
            other.unlink()
