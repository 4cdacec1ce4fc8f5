"""A session's workspace as a tar archive. `tar` runs inside, so nothing is unpacked outside."""

import io
import re
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import hutch

CHUNK = 1 << 20


def pack(env: hutch.Environment, root: str, left_out: Iterable[Path]) -> io.IOBase:
    # In a fork, no process writes meanwhile, and the archive stays out of the environment's record.
    fork = env.fork(temporary=True)
    try:
        _tar(fork, ["-cf", "/workspace.tar", *_excluding(left_out), "-C", root, "."])
        with tempfile.TemporaryDirectory() as folder:
            return fork.copy_out("/workspace.tar", folder).open("rb")
    finally:
        fork.delete(force=True)


def unpack(env: hutch.Environment, root: str, data: io.IOBase, left_out: Iterable[Path]) -> None:
    chunks = iter(partial(data.read, CHUNK), b"")
    _tar(env, ["-xf", "-", *_excluding(left_out), "-C", root], chunks)


def _excluding(paths: Iterable[Path]) -> list[str]:
    return ["--exclude=./" + re.sub(r"[*?[\\]", r"\\\g<0>", str(path)) for path in sorted(paths)]


def _tar(env: hutch.Environment, words: list[str], input: Iterable[bytes] | None = None) -> None:
    """As root, which reads every file and keeps owners."""
    result = env.run(["tar", *words], input=input, user="0", shared=True)
    if result.exit_code:
        raise hutch.Error(f"tar ended with status {result.exit_code}: {result.stderr.strip()}")
