"""Asking the user's pip, npm and apt where they get packages."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import msgspec

_TIMEOUT_SECONDS = 30
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class Mirrors(msgspec.Struct, kw_only=True):
    """No URL here has a login."""

    urls: list[str] = []
    """Everything that the tools would use, their defaults included."""
    defaults: list[str] = []
    """The public indexes of pip and npm, where the user chose no other."""
    pip: dict[str, str] = {}
    """The indexes that the user chose, by pip's variable."""
    npm: dict[str, str] = {}
    """The registries that the user chose, by npm's key."""
    trusted_hosts: list[str] = []
    bundles: list[str] = []


def query_mirrors() -> tuple[Mirrors, bool]:
    """Also returns whether every tool answered in time."""
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and seldom needed.

    mirrors = Mirrors()
    with ThreadPoolExecutor() as pool:
        queries = (_query_pip_index, _query_pip_settings, _query_npm, _query_apt)
        futures = [pool.submit(query, mirrors) for query in queries]
    is_complete = True
    for future in futures:
        try:
            future.result()
        except subprocess.TimeoutExpired:
            is_complete = False
    mirrors.defaults = sorted(set(mirrors.defaults) - set(mirrors.pip.values()))
    mirrors.urls = sorted(set(mirrors.urls))
    return mirrors, is_complete


def _query_pip_index(mirrors: Mirrors) -> None:
    # Only pip's help shows its default.
    if found := re.search(r"--index-url.*?\(default:?\s+(\S+?)\)", _pip("download", "-h"), re.S):
        mirrors.urls.append(found[1])
        mirrors.defaults.append(found[1])


def _query_pip_settings(mirrors: Mirrors) -> None:
    listed = dict(re.findall(r"^(\S+?)='(.*)'$", _pip("config", "list"), re.M))

    def setting(key: str) -> list[str]:
        values = (listed.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return next(filter(None, values), "").replace("\\n", " ").split()

    mirrors.pip["PIP_INDEX_URL"] = " ".join(setting("index-url"))
    mirrors.pip["PIP_EXTRA_INDEX_URL"] = " ".join(setting("extra-index-url"))
    mirrors.trusted_hosts = setting("trusted-host")
    mirrors.bundles.append(os.path.expanduser(" ".join(setting("cert"))))


def _query_npm(mirrors: Mirrors) -> None:
    listing = _output("npm", "config", "list", "--long", "--global", "--no-update-notifier")
    is_chosen = "\n; registry = " in listing  # An overridden default is shown as a comment.
    for key, url in re.findall(r'^((?:@\S+:)?registry) = "(.*)"', listing, re.M):
        mirrors.urls.append(url)
        if is_chosen or key != "registry":
            mirrors.npm[key] = url
        else:
            mirrors.defaults.append(url)
    mirrors.bundles.extend(re.findall(r'^cafile = "(.*)"', listing, re.M))


def _query_apt(mirrors: Mirrors) -> None:
    # Otherwise apt reads every package list first, which can take a second.
    no_lists = ("-o", "Dir::State::lists=/nonexistent", "-o", "Dir::State::status=/dev/null")
    no_cache = ("-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=")
    query = ("indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    listing = _output("apt-get", *no_lists, *no_cache, *query)
    mirrors.urls.extend(listing.split())


def _pip(*arguments: str) -> str:
    for program in ("pip", "pip3"):
        if output := _output(program, *arguments):
            return output
    # The pip that `python -m venv` would install.
    folders = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), "/usr/share/python-wheels")
    for wheel in (wheel for folder in folders for wheel in Path(folder).glob("pip-*.whl")):
        return _output(sys.executable, f"{wheel}/pip", *arguments)
    return ""


def _output(program: str, *arguments: str) -> str:
    """What it prints, without logins. Empty if it is missing or fails."""
    if not (path := shutil.which(program)):
        return ""
    with suppress(OSError):
        done = subprocess.run(
            [os.path.abspath(path), *arguments],
            cwd="/",  # A repository's own settings must not count.
            env=os.environ | {"COLUMNS": "2000", "LC_ALL": "C", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        return _LOGIN.sub("", done.stdout.decode(errors="replace"))
    return ""
