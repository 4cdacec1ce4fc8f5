"""The worker as an archive, packed from this very installation for another machine's Python.

A runner then needs no pip and no package index, and has the same versions as the client.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hutch.core.streams import Progress
from hutch.core.version import VERSION
from hutch.errors import Unavailable
from hutch.util.files import replacing

REQUIREMENTS = (
    # The worker and its gateway
    *("cryptography", "h11", "msgspec", "python-socks", "scramp", "sqlglot", "zstandard"),
    # Metering, and runs that go on without the client
    *("genai-prices", "platformdirs", "pydantic-ai-slim[anthropic,openai]"),
)
_PACKAGE = Path(__file__).parents[2]
_OLDEST_PYTHON = (3, 11)
_KEPT_BUNDLES = 4


class Target(msgspec.Struct, frozen=True):
    """A machine's Python, as the script `DESCRIBE` reports it."""

    system: str
    machine: str
    python: tuple[int, int]
    glibc: str
    """Empty where the C library is musl."""

    def check(self, runner: str) -> None:
        if self.system != "linux":
            raise Unavailable(f"{runner} does not run Linux", hint="A worker needs Linux.")
        if self.python < _OLDEST_PYTHON:
            raise Unavailable(
                f"{runner} has Python {self.version}",
                hint="Make `python3` there 3.11 or newer, also for commands without a terminal.",
            )

    @property
    def version(self) -> str:
        return "{}.{}".format(*self.python)

    def platforms(self) -> list[str]:
        minor = self.glibc.partition(".")[2]
        if not minor.isdecimal():
            return [f"musllinux_1_{each}_{self.machine}" for each in (2, 1)]
        names = [f"manylinux_2_{each}" for each in range(min(int(minor), 99), 4, -1)]
        return [f"{name}_{self.machine}" for name in [*names, "manylinux2014"]]

    def can_run(self, distribution: metadata.Distribution) -> bool:
        lines = (distribution.read_text("WHEEL") or "").splitlines()
        has = {
            tag for line in lines if line.startswith("Tag: ") for tag in tags.parse_tag(line[5:])
        }
        abi = "cp{}{}".format(*self.python)
        fits = {*tags.cpython_tags(self.python, [abi], self.platforms())}
        return bool(has & (fits | {*tags.compatible_tags(self.python, abi, self.platforms())}))

    def needs(self, requirement: Requirement, extra: str) -> bool:
        markers = {
            "extra": extra,
            "implementation_name": "cpython",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.version}.0",
            "python_version": self.version,
            "sys_platform": "linux",
        }
        return requirement.marker is None or requirement.marker.evaluate(markers)


DESCRIBE = (
    "import json, platform, sys; name, version = platform.libc_ver(); print(json.dumps(dict("
    "system=sys.platform, machine=platform.machine(), python=sys.version_info[:2], glibc=version "
    'if name == "glibc" else "")))'
)


@cache
def build_name() -> str:
    """Tells this code from any other, even of the same version."""
    digest = hashlib.sha256()
    for path, name in _own_files():
        digest.update(name.encode() + path.read_bytes())
    return f"{VERSION}-{digest.hexdigest()[:12]}"


def bundle_for(target: Target, folder: Path, progress: Progress) -> Path:
    """A compressed tar of all that goes in `site-packages`. It is kept in `folder`."""
    kind = hashlib.sha256(msgspec.json.encode(target)).hexdigest()[:8]
    bundle = folder / f"{build_name()}-{kind}.tar.gz"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "wb") as lock:  # All the pods of a cluster ask at the same moment.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not bundle.exists():
            _pack(target, bundle, progress)
    return bundle


def _pack(target: Target, bundle: Path, progress: Progress) -> None:
    progress(f"Packing the worker for Python {target.version} on {target.machine}")
    folder = bundle.parent
    with tempfile.TemporaryDirectory(dir=folder) as scratch, replacing(bundle) as temporary:
        downloads = Path(scratch)
        files = dict(_own_files())
        missing = []
        for requirement, found in _libraries(target):
            if found and found.files and target.can_run(found):
                files |= {Path(str(file.locate())): file.as_posix() for file in found.files}
            else:
                missing.append(f"{found.name}=={found.version}" if found else requirement)
        if missing:
            _download(missing, target, downloads, progress)
            files |= _files_in(downloads, downloads)
        with tarfile.open(temporary, "w:gz", compresslevel=1, dereference=True) as archive:
            for path, name in files.items():
                if not name.startswith("..") and not name.endswith(".pyc") and path.is_file():
                    archive.add(path, name, filter=_readable_by_all)
    for old in sorted(folder.glob("*.tar.gz"), key=os.path.getmtime)[:-_KEPT_BUNDLES]:
        old.unlink(missing_ok=True)


def _own_files() -> list[tuple[Path, str]]:
    return sorted(_files_in(_PACKAGE, _PACKAGE.parent).items())


def _files_in(folder: Path, top: Path) -> dict[Path, str]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.relative_to(top).as_posix() for path in files}


def _libraries(target: Target) -> Iterator[tuple[str, metadata.Distribution | None]]:
    """Each requirement of the worker on the target, and what meets it here."""
    pending = [Requirement(each) for each in REQUIREMENTS]
    seen: set[tuple[str, str]] = set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        found = next(iter(metadata.distributions(name=name)), None)
        if (name, "") not in seen:
            yield f"{name}{requirement.specifier}", found
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                further = map(Requirement, (found and found.requires) or [])
                pending += (each for each in further if target.needs(each, extra))


def _download(requirements: list[str], target: Target, folder: Path, progress: Progress) -> None:
    """Compiled libraries come from the user's own index, built for the target."""
    progress(f"Downloading {', '.join(requirements)}")
    argv = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input", "--no-deps"]
    argv += ["--no-compile", "--no-user", "--only-binary=:all:", f"--target={folder}"]
    argv += [f"--python-version={target.version}", *(f"--platform={p}" for p in target.platforms())]
    done = subprocess.run(
        [*argv, *requirements], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise Unavailable(
            f"pip could not get the worker's libraries:\n{done.stderr.strip()[-1000:]}",
            hint="Check that pip reaches your package index, then try again.",
        )


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.mtime = int(member.mtime)  # A fraction would cost an extra header for each file.
    return member
