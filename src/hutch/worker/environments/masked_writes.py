"""Keeping a file's secrets when what was read from it, with masks, is written back."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, BinaryIO

from hutch.core.scrubbing import MASK, Scrubber, finder_of
from hutch.core.text import path_text
from hutch.errors import FileNotFound, Refused
from hutch.wire.frames import CHUNK
from hutch.worker.environments.environment import Environment


def require_secrets_kept(
    env: Environment, path: str, new: IO[bytes], open_old: Callable[[], BinaryIO]
) -> None:
    """Refuse contents that have a mask, and fewer secrets than the file. Rewinds `new`."""
    if not (secrets := env.policy.scrubber.secrets()):
        return
    try:
        if not finder_of((MASK,)).is_in_chunks(_chunks(new)):
            return
        with open_old() as old:
            held = _count(secrets, old)
        if held and _count(secrets, new) < held:
            raise Refused(
                f"{path_text(path)} holds a secret, which reads as ***, and would lose it",
                hint="Edit the other text, or use a command. To drop it, delete the file first.",
            )
    except (FileNotFound, FileNotFoundError):
        return
    finally:
        new.seek(0)


def _count(secrets: tuple[bytes, ...], file: IO[bytes]) -> int:
    count = 0

    def note(_: bytes) -> bytes:
        nonlocal count
        count += 1
        return b""

    scrubber = Scrubber(secrets, mask=note)
    for chunk in _chunks(file):
        scrubber.feed(chunk)
    scrubber.flush()
    return count


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK), b"")
