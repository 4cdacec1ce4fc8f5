"""A dependency in a git repository: `URL@COMMIT`, or `URL@COMMIT:FOLDER`."""

import hashlib
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import msgspec

from hutch.errors import ConfigError, Error, Unavailable
from hutch.functions.modules.sources import ENTRY, check_size

if TYPE_CHECKING:
    from hutch.sdk.project import Project

FETCH_SECONDS = 300
RETRY_SECONDS = 30
"""Every lookup asks for the dependencies, and must not wait anew for a server that is down."""

_failures: dict[Path, tuple[float, Error]] = {}
_PINNED = re.compile(r"(?:git\+)?(?P<url>.+)[@#](?P<commit>[0-9a-f]{7,64})(?::(?P<folder>.+))?")


def fetch(project: "Project", place: str) -> dict[str, bytes]:
    """Its Python files. A commit never changes, so they are fetched once."""
    if not (pinned := _PINNED.fullmatch(place)):
        raise ConfigError(
            f"{place} names no commit",
            hint="Write URL@COMMIT, or URL@COMMIT:FOLDER. A branch or a tag can move.",
        )
    kept = project.home / "modules" / f"{hashlib.sha256(place.encode()).hexdigest()}.files"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(kept.read_bytes(), type=dict[str, bytes])
    until, failure = _failures.get(kept, (0, None))
    if failure and time.monotonic() < until:
        raise failure
    project.progress(f"Fetching the module at {pinned['commit'][:12]}")
    try:
        return _fetch_into(kept, pinned)
    except Error as error:
        _failures[kept] = time.monotonic() + RETRY_SECONDS, error
        raise


def _fetch_into(kept: Path, pinned: re.Match[str]) -> dict[str, bytes]:
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as name:
        clone = Path(name)
        commit = _download(clone, pinned["url"], pinned["commit"])
        files = _read_tree(clone, commit, (pinned["folder"] or "").strip("/"))
        (clone / "files").write_bytes(msgspec.msgpack.encode(files))
        (clone / "files").replace(kept)
    return files


def _download(clone: Path, url: str, wanted: str) -> str:
    _git(clone, "init", "--bare", "--template=", *["--object-format=sha256"] * (len(wanted) > 40))
    try:
        _git(clone, "fetch", "--quiet", "--depth=1", "--", url, wanted)
    except Unavailable:  # Some servers hand out a commit only through a ref that reaches it.
        _git(clone, "fetch", "--quiet", "--", url, "+refs/*:refs/fetched/*")
    with suppress(Unavailable):
        commit = _git(clone, "rev-parse", "--verify", f"{wanted}^{{commit}}").decode().strip()
        if commit.startswith(wanted):
            return commit
    raise ConfigError(f"the repository has no commit {wanted}")


def _read_tree(clone: Path, commit: str, folder: str) -> dict[str, bytes]:
    """Read from the objects, with no checkout: no filter runs and no link is followed."""
    blobs = {}
    for entry in _git(clone, "ls-tree", "-rlz", commit).split(b"\0")[:-1]:
        facts, _, name = entry.decode(errors="replace").partition("\t")
        mode, _, blob, size = facts.split()
        path = PurePosixPath(name)
        if mode.startswith("100") and path.suffix == ".py" and path.is_relative_to(folder):
            blobs[path.relative_to(folder)] = blob, int(size)
    if PurePosixPath(ENTRY) not in blobs:
        raise ConfigError(
            f"the commit has no {PurePosixPath(folder, ENTRY)}",
            hint="Name the module's folder as URL@COMMIT:FOLDER.",
        )
    wanted = {
        str(path): blob
        for path, blob in blobs.items()
        if all(parent / "__init__.py" in blobs for parent in path.parents[:-1])
    }
    check_size(sum(size for _, size in wanted.values()))
    return {path: _git(clone, "cat-file", "blob", blob) for path, (blob, _) in wanted.items()}


def _git(clone: Path, *arguments: str) -> bytes:
    variables = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            ["git", f"--git-dir={clone}", "-c", f"core.hooksPath={os.devnull}", *arguments],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=FETCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"git gave no answer within {FETCH_SECONDS} s") from None
    if done.returncode:
        raise Unavailable(
            f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}",
            hint="Check the URL, and that git can fetch from it here.",
        )
    return done.stdout
