"""A dependency in a git repository: `URL@COMMIT`, or `URL@COMMIT:FOLDER`."""

import hashlib
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from hutch.client.git.command import run_git
from hutch.errors import ConfigError, Error, Unavailable
from hutch.functions.modules.limits import ENTRY, check_size
from hutch.sdk.environment import ProjectLike
from hutch.util.files import write_atomically

FETCH_SECONDS = 300
RETRY_SECONDS = 30
"""How long a failure is remembered. Otherwise every lookup would wait for a server that is down."""

_failures: dict[Path, tuple[float, Error]] = {}
_PINNED = re.compile(r"(?:git\+)?(?P<url>.+)[@#](?P<commit>[0-9a-f]{7,64})(?::(?P<folder>.+))?")


def fetch(project: ProjectLike, location: str) -> dict[str, bytes]:
    """Its Python files. A commit never changes, so they are fetched once."""
    if not (pinned := _PINNED.fullmatch(location)):
        raise ConfigError(
            f"{location} names no commit",
            hint="Write URL@COMMIT, or URL@COMMIT:FOLDER. A branch or a tag can move.",
        )
    cache_file = project.home / "modules" / f"{hashlib.sha256(location.encode()).hexdigest()}.files"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(cache_file.read_bytes(), type=dict[str, bytes])
    until, failure = _failures.get(cache_file, (0, None))
    if failure and time.monotonic() < until:
        raise failure
    project.progress(f"Fetching the module at {pinned['commit'][:12]}")
    try:
        return _fetch_into(cache_file, pinned)
    except Error as error:
        _failures[cache_file] = time.monotonic() + RETRY_SECONDS, error
        raise


def _fetch_into(cache_file: Path, pinned: re.Match[str]) -> dict[str, bytes]:
    cache_file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_file.parent) as name:
        clone = Path(name)
        commit = _download(clone, pinned["url"], pinned["commit"])
        files = _read_tree(clone, commit, (pinned["folder"] or "").strip("/"))
    write_atomically(cache_file, msgspec.msgpack.encode(files))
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
        metadata, _, name = entry.decode(errors="replace").partition("\t")
        mode, _, blob, size = metadata.split()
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
    done = run_git(
        f"--git-dir={clone}", *arguments, check=False, variables=variables, timeout=FETCH_SECONDS
    )
    if done.returncode:
        raise Unavailable(
            f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}",
            hint="Check the URL, and that git can fetch from it here.",
        )
    return done.stdout
