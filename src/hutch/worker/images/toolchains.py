"""Finding a user's tools from their PATH, and leaving out their data.

This runs for every new environment, so it looks at few files and starts no program.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from os.path import basename, dirname, isdir, isfile

from hutch.wire.messages.images import ProvideHostImage
from hutch.worker.system.linux import descriptor

HOME = "/root"
SYSTEM_FOLDERS = ("/usr", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")

# pyenv and its relatives share a layout. For each, the file that picks a project's version.
_VERSION_FILES = {
    "pyenv": ".python-version",
    "rbenv": ".ruby-version",
    "nodenv": ".node-version",
    "goenv": ".go-version",
    "jenv": ".java-version",
}
# Where an installation keeps logins and data.
_PRIVATE_PARTS = (".condarc", ".npmrc", "etc/npmrc", "pip.conf", "credentials.toml", "var")
_NEVER_BOUND = ("/proc", "/sys", "/dev", "/.hutch", "/workdir")


def realpath(path: str) -> str:
    """The kernel resolves a path many times faster than `os.path` does."""
    try:
        with descriptor(os.open(path, os.O_PATH)) as handle:
            return os.readlink(f"/proc/self/fd/{handle}")
    except OSError:
        return os.path.realpath(path)


class Toolchains:
    """What the host image holds. Paths are the same inside and outside."""

    def __init__(self, request: ProvideHostImage) -> None:
        self.binds: list[str] = []
        self.copies: dict[str, str] = {}
        """For each path inside, the file to copy there."""
        self.links: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.search_path: list[str] = []
        self._request = request
        self._home = realpath(request.home)
        self._private = [realpath(each) for each in (request.repository, *request.private)]

        for folder in SYSTEM_FOLDERS:
            if os.path.islink(folder):
                self.links[folder] = os.readlink(folder)
            if os.path.isdir(folder):
                self._bind(realpath(folder), exclude=[self._home, *self._private])
        for folder in dict.fromkeys(request.search_path):
            if os.path.isabs(folder):
                self._add_search_folder(os.path.normpath(folder))
        self._add_rustup()
        self._add_uv_pythons()

    def _add_search_folder(self, given: str) -> None:
        folder = realpath(given)
        if not isdir(folder) or folder in self.search_path or self._is_private(folder):
            return
        prefix = dirname(folder)
        if base := _base_of_venv(prefix):
            # An active virtual environment belongs to some checkout. Its interpreter is a tool.
            if not self._is_bound(base):
                self._add_search_folder(base)
        elif basename(folder) == "shims":
            # Shims are slow, and write to their own folder after each installation.
            for chosen in self._shim_targets(prefix):
                self._add_search_folder(chosen)
        elif not isdir(f"{prefix}/shims"):
            self.search_path.append(folder)
            if not self._is_bound(folder) and not self._add_installation(folder):
                self._copy_programs_in(folder)

    def _shim_targets(self, root: str) -> list[str]:
        manager, project = basename(root).lstrip("."), self._request.repository
        if manager in _VERSION_FILES:
            global_versions = _words(f"{root}/version")
            wanted = self._request.variables.get(f"{manager.upper()}_VERSION", "").split(":")
            for versions in (wanted, _words(f"{project}/{_VERSION_FILES[manager]}")):
                if found := _installed(f"{root}/versions", versions):
                    return found
            return _installed(f"{root}/versions", global_versions)
        tools = _tool_versions(f"{self._home}/.tool-versions")
        tools |= _tool_versions(f"{project}/.tool-versions")
        return [
            folder
            for tool, versions in tools.items()
            for folder in _installed(f"{root}/installs/{tool}", versions)
        ]

    def _add_installation(self, programs: str) -> bool:
        """Bind the parent of a `bin` folder, if it holds the installation of just one tool."""
        prefix = dirname(programs)
        shared = _within(self._home, [prefix]) or prefix == f"{self._home}/.local"
        if shared or basename(programs) != "bin" or os.path.lexists(f"{prefix}/.git"):
            return False
        if not any(isdir(f"{prefix}/{part}") for part in ("lib", "libexec", "pkg/tool")):
            return False
        parts = [path for part in _PRIVATE_PARTS if os.path.lexists(path := f"{prefix}/{part}")]
        self._bind(prefix, exclude=[*parts, *self._private])
        if (base := _base_of_venv(prefix)) and not self._is_bound(realpath(base)):
            self._add_installation(realpath(base))
        if base and not self._is_bound(base):
            self.links[dirname(base)] = dirname(realpath(base))
        return True

    def _copy_programs_in(self, folder: str) -> None:
        """Copied, since other files may lie beside them, and installers write to such folders."""
        for entry in _entries(folder):
            target = realpath(entry.path) if entry.is_symlink() else entry.path
            if not _is_program(target) or self._is_private(target):
                continue
            if target != entry.path and (
                dirname(target) == folder
                or self._is_bound(target)
                or self._add_installation(dirname(target))
            ):
                self.links[entry.path] = target
            else:
                self.copies[entry.path] = target

    def _add_rustup(self) -> None:
        root = realpath(self._request.variables.get("RUSTUP_HOME") or f"{self._home}/.rustup")
        if isdir(f"{root}/toolchains") and self._has("rustup"):
            self.variables["RUSTUP_HOME"] = root
            self._bind(f"{root}/toolchains")
            if not self._is_bound(root) and isfile(settings := f"{root}/settings.toml"):
                self.copies[settings] = settings

    def _add_uv_pythons(self) -> None:
        root = self._request.variables.get("UV_PYTHON_INSTALL_DIR")
        root = realpath(root or f"{self._home}/.local/share/uv/python")
        if isdir(root) and self._has("uv"):
            self.variables["UV_PYTHON_INSTALL_DIR"] = root
            # One by one, so that uv can still install another beside them.
            for entry in _entries(root):
                if isdir(f"{entry.path}/bin"):
                    self._add_entry(entry)

    def _bind(self, folder: str, exclude: Iterable[str] = ()) -> None:
        """Bind a folder; or, if something in it is excluded, everything else in it."""
        if self._is_bound(folder) or self._is_private(folder):
            return
        inside = [path for path in exclude if _within(path, [folder])]
        if not inside:
            self.binds = [each for each in self.binds if not _within(each, [folder])] + [folder]
        elif folder not in inside:
            for entry in _entries(folder):
                if entry.path not in inside:
                    self._add_entry(entry, inside)

    def _add_entry(self, entry: os.DirEntry[str], exclude: Iterable[str] = ()) -> None:
        if entry.is_symlink():
            self.links[entry.path] = os.readlink(entry.path)
        elif entry.is_dir():
            self._bind(entry.path, exclude)
        elif entry.is_file() and entry.stat().st_mode & 0o004:
            self.copies[entry.path] = entry.path

    def _has(self, program: str) -> bool:
        return any(isfile(f"{folder}/{program}") for folder in self.search_path)

    def _is_bound(self, path: str) -> bool:
        return _within(path, self.binds)

    def _is_private(self, path: str) -> bool:
        # A repository of dotfiles may be the home folder itself, with every tool in it.
        return _within(
            path, (*_NEVER_BOUND, *(each for each in self._private if each != self._home))
        )


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return sorted(listing, key=lambda entry: entry.name)
    return []


def _is_program(path: str) -> bool:
    return isfile(path) and os.access(path, os.R_OK | os.X_OK)


def _lines(file: str) -> list[str]:
    if not isfile(file):
        return []
    with suppress(OSError), open(file, errors="replace") as text:
        return [line.partition("#")[0] for line in text.read(1 << 16).splitlines()]
    return []


def _words(file: str) -> list[str]:
    return " ".join(_lines(file)).split()


def _tool_versions(file: str) -> dict[str, list[str]]:
    lines = [words for line in _lines(file) if (words := line.split())]
    return {tool: versions for tool, *versions in lines if re.fullmatch(r"[\w-]+", tool)}


def _installed(folder: str, versions: Iterable[str]) -> list[str]:
    """The `bin` of each wanted version. `3.12` is the newest 3.12.x."""
    names = sorted(
        (entry.name for entry in _entries(folder)),
        key=lambda name: [int(number) for number in re.findall(r"\d+", name)],
        reverse=True,
    )
    matching = (
        [name for name in names if f"{name}.".startswith(f"{version}.")] for version in versions
    )
    return [f"{folder}/{found[0]}/bin" for found in matching if found]


def _base_of_venv(prefix: str) -> str | None:
    for line in _lines(f"{prefix}/pyvenv.cfg"):
        key, _, value = line.partition("=")
        if key.strip() == "home" and not value.strip().startswith(f"{prefix}/"):
            return value.strip()
    return None
