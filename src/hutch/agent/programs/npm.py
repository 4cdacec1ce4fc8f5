"""Agents that come as npm packages."""

import fcntl
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hutch.agent.programs.bundle import Bundle
from hutch.core.streams import Progress
from hutch.core.text import one_line
from hutch.errors import Unavailable

CPUS = {"x86_64": "x64", "aarch64": "arm64"}
FRESH_SECONDS = 7 * 86_400


def manifest(package: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((package / "package.json").read_bytes()))
    return {}


def containing_package(file: Path) -> Path | None:
    for folder in file.parents:
        above = folder.parent.parent if folder.parent.name.startswith("@") else folder.parent
        if above.name == "node_modules":
            return folder
    return None


def dependency(package: Path, name: str) -> Path | None:
    """Looked up as Node does."""
    places = (folder / "node_modules" / name for folder in (package, *package.parents))
    return next((place.resolve() for place in places if place.is_dir()), None)


def add_package(bundle: Bundle, name: str, package: Path) -> None:
    """With the packages that it needs, wherever the package manager has put them."""
    shared: dict[str, Path] = {}
    pending = [(name, package, dict[str, Path]())]
    while pending:
        place, folder, nested = pending.pop(0)
        bundle.add_folder(place, folder, without=("node_modules",))
        nested = dict(nested)
        for each, found in _dependencies(folder):
            if each not in shared:
                shared[each] = found
                pending.append((f"node_modules/{each}", found, {}))
            elif nested.get(each, shared[each]) != found:
                nested[each] = found
                pending.append((f"{place}/node_modules/{each}", found, nested))


def _dependencies(package: Path) -> Iterator[tuple[str, Path]]:
    declared = manifest(package)
    for kind in ("dependencies", "optionalDependencies", "peerDependencies"):
        for name in declared.get(kind) or {}:
            if found := dependency(package, name):
                yield name, found


def fetch(name: str, machine: str, cache: Path, progress: Progress) -> Path:
    """The newest Linux build, through the user's own npm. None of its scripts is run."""
    prefix = cache / f"{name.replace('/', '-')}-{machine}"
    prefix.mkdir(parents=True, exist_ok=True)
    package, stamp = prefix / "node_modules" / name, prefix / "fetched"
    with open(prefix / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and time.time() - stamp.stat().st_mtime < FRESH_SECONDS:
            return package
        if not (npm := shutil.which("npm")) or machine not in CPUS:
            raise Unavailable(
                f"there is no build of {name} for Linux on {machine} on this machine",
                hint="Install npm, so that Hutch can fetch it.",
            )
        progress(f"Fetching {name} for Linux with npm")
        platform = ("--os=linux", f"--cpu={CPUS[machine]}", "--libc=glibc")
        quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock")
        done = subprocess.run(
            [npm, "install", *platform, *quiet, f"--prefix={prefix}", f"{name}@latest"],
            cwd=prefix,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode and not stamp.exists():
            raise Unavailable(
                f"npm could not fetch {name}: {one_line(done.stderr, 400)}",
                hint=f"Check npm's settings, or install it with `npm install --global {name}`.",
            )
        stamp.touch()
    return package
