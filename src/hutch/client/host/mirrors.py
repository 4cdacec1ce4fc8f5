"""A cache of where pip, npm and apt get packages, since asking takes most of a second."""

import os
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.client.host.package_managers import Mirrors, query_mirrors
from hutch.core.streams import Progress
from hutch.util.files import write_atomically

_MAX_AGE_SECONDS = 7 * 86_400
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
    path = home / "mirrors" / f"{_fingerprint():08x}.json"
    with suppress(OSError, msgspec.DecodeError):
        if time.time() - path.stat().st_mtime < _MAX_AGE_SECONDS:
            return msgspec.json.decode(path.read_bytes(), type=Mirrors)

    progress("Asking pip, npm and apt where they get packages")
    mirrors, is_complete = query_mirrors()
    if is_complete:
        with suppress(OSError):
            _store(path, mirrors)
    return mirrors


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
        if time.time() - other.stat().st_mtime > _MAX_AGE_SECONDS:
            other.unlink()
