"""Remembering what pip, npm and apt said, since asking them takes most of a second."""

import os
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.util.files import save_file
from hutch.wire.connection import Progress

_KEEP_SECONDS = 7 * 86_400
_VARIABLES = ("pip_", "npm_config_", "apt_config", "xdg_config_dirs", "virtual_env")
_FILES = (
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE"),
    *("~/.config/pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$VIRTUAL_ENV/pip.conf"),
    *("~/Library/Application Support/pip/pip.conf", f"{sys.base_prefix}/pip.conf"),
    *("~/.npmrc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
    *("$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
    *("/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/apt.conf.d"),
)


class Mirrors(msgspec.Struct, kw_only=True):
    """No URL here has a login."""

    urls: list[str] = []
    """Everything that the tools would use, their defaults included."""
    pip: dict[str, str] = {}
    """The indexes that the user chose, by pip's variable."""
    npm: dict[str, str] = {}
    """The registries that the user chose, by npm's key."""
    trusted_hosts: list[str] = []
    bundles: list[str] = []


def known_mirrors(home: Path, progress: Progress) -> Mirrors:
    path = home / "mirrors" / f"{_fingerprint():08x}.json"
    with suppress(OSError, msgspec.DecodeError):
        if time.time() - path.stat().st_mtime < _KEEP_SECONDS:
            return msgspec.json.decode(path.read_bytes(), type=Mirrors)

    from hutch.client.host.package_managers import ask_tools

    progress("Asking pip, npm and apt where they get packages")
    mirrors, is_complete = ask_tools()
    if is_complete:
        with suppress(OSError):
            _store(path, mirrors)
    return mirrors


def _fingerprint() -> int:
    """Changes with anything that the tools' answers are likely to depend on."""
    facts = [item for item in os.environ.items() if item[0].lower().startswith(_VARIABLES)]
    for name in _FILES:
        with suppress(OSError):
            path = os.path.expanduser(os.path.expandvars(name))
            facts.append((path, str(os.stat(path).st_mtime_ns)))
    return zlib.crc32(repr((sorted(facts), os.environ.get("PATH"))).encode())


def _store(path: Path, mirrors: Mirrors) -> None:
    save_file(path, msgspec.json.encode(mirrors))
    for other in path.parent.iterdir():
        if time.time() - other.stat().st_mtime > _KEEP_SECONDS:
            other.unlink()
