"""A session's workspace as a tar archive. `tar` runs inside, so nothing is unpacked outside."""

import io
import tarfile
import tempfile
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import IO, cast

from agents.sandbox.util.tar_utils import should_skip_tar_member

import hutch
from hutch.errors import InvalidInput

CHUNK = 1 << 20


def pack(env: hutch.Environment, root: str, left_out: Collection[Path]) -> io.IOBase:
    # In a fork, no process writes meanwhile, and the archive stays out of the environment's record.
    fork = env.fork(temporary=True)
    try:
        _tar(fork, ["-cf", "/workspace.tar", "-C", root, "."])
        with (
            tempfile.TemporaryDirectory() as folder,
            fork.copy_out("/workspace.tar", folder).open("rb") as whole,
        ):
            return _without(left_out, whole)
    finally:
        fork.delete(force=True)


def unpack(env: hutch.Environment, root: str, data: io.IOBase, left_out: Collection[Path]) -> None:
    with _without(left_out, data) as archive:
        _tar(env, ["-xf", "-", "-C", root], iter(partial(archive.read, CHUNK), b""))


def _without(left_out: Collection[Path], data: io.IOBase) -> io.IOBase:
    """Not every `tar` has `--exclude`."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        with (
            tarfile.open(fileobj=cast(IO[bytes], data), mode="r|*") as source,
            tarfile.open(fileobj=copy, mode="w") as target,
        ):
            for member in source:
                if not should_skip_tar_member(member.name, skip_rel_paths=left_out, root_name=None):
                    target.addfile(member, source.extractfile(member) if member.isreg() else None)
    except tarfile.TarError as error:
        copy.close()
        raise InvalidInput(f"this is not a whole tar archive: {error}") from None
    copy.seek(0)
    return cast(io.IOBase, copy)


def _tar(env: hutch.Environment, words: list[str], input: Iterable[bytes] | None = None) -> None:
    """As root, which reads every file and keeps owners."""
    result = env.run(["tar", *words], input=input, user="0", shared=True)
    if result.exit_code:
        raise hutch.Error(f"tar ended with status {result.exit_code}: {result.stderr.strip()}")
