"""The versions of its tools that a project states, for `hutch init`."""

import re
from typing import Any

from hutch.client.config.project_files import ProjectFiles, string_at

_PNPM_FOR_LOCK_FILE = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8"}
"""Later releases refuse or rewrite these formats."""
_EXACT = r"\d+(?:\.\d+){0,2}"


def from_version_manager(files: ProjectFiles, *names: str) -> str | None:
    """From the files of mise or asdf, which call some tools by different names."""
    for name in names:
        listed = re.search(rf"(?m)^{name}[ \t]+(\S+)", files.text(".tool-versions"))
        mise = (string_at(files.parsed(it), "tools", name) for it in ("mise.toml", ".mise.toml"))
        for version in (*mise, listed[1] if listed else ""):
            if re.fullmatch(_EXACT, version, re.ASCII):
                return version
    return None


def node_manager_release(files: ProjectFiles, package: dict[str, Any], name: str) -> str:
    """`NAME@VERSION` as npm takes it, or only the name, where `packageManager` is not given."""
    is_its_own = string_at(package, "devEngines", "packageManager", "name") == name
    stated = (
        (is_its_own and string_at(package, "devEngines", "packageManager", "version"))
        or string_at(package, "volta", name)
        or from_version_manager(files, name)
    )
    if name == "pnpm" and not stated:
        lock = re.match(r"lockfileVersion: '?([\d.]+)", files.text("pnpm-lock.yaml"))
        stated = _PNPM_FOR_LOCK_FILE.get(lock[1] if lock else "")
    if name in ("pnpm", "bun"):  # A range for npm or Yarn is nearly always met by the image's.
        stated = stated or string_at(package, "engines", name)
    return f"{name}@{stated}" if stated else name


def uv_requirement(files: ProjectFiles, pyproject: dict[str, Any]) -> str:
    stated = string_at(files.parsed("uv.toml"), "required-version") or string_at(
        pyproject, "tool", "uv", "required-version"
    )
    return _requirement("uv", stated or from_version_manager(files, "uv"))


def poetry_requirement(files: ProjectFiles, pyproject: dict[str, Any]) -> str:
    """Failing a statement, the major version that wrote the lock file."""
    stated = string_at(pyproject, "tool", "poetry", "requires-poetry")
    writer = re.match(r"#.* by Poetry (\d+)\.", files.text("poetry.lock"))
    fallback = from_version_manager(files, "poetry") or (writer and writer[1])
    return _requirement("poetry", stated or fallback)


def _requirement(name: str, version: str | None) -> str:
    version = (version or "").replace(" ", "")
    if re.fullmatch(_EXACT, version, re.ASCII):
        return f"{name}=={version}" + ".*" * (version.count(".") < 2)
    is_for_pip = re.fullmatch(r"(,?([<>]=?|[=!~]=)[\w.*]+)+", version, re.ASCII)
    return name + version if is_for_pip else name
