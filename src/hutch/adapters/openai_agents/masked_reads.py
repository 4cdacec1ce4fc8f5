"""Keeping a patch from writing a secret's mask to a file.

A patch that moves a file reads it, writes a new one and removes the old. The worker sees nothing
wrong in any of the three.
"""

import hutch
from hutch.core.scrubbing import MASK
from hutch.errors import Refused


class MaskedReads:
    """Knows whether the file that was read last had a secret masked."""

    def __init__(self, env: hutch.Environment) -> None:
        self._env = env
        self._path: str | None = None

    def note_read(self, path: str, contents: bytes) -> None:
        is_masked = MASK in contents and self._env.stat(path).size != len(contents)
        self._path = path if is_masked else None

    def check_write(self, contents: bytes) -> None:
        path, self._path = self._path, None
        if path and MASK in contents:
            raise Refused(
                f"{path} holds a secret, which reads as ***, and would lose it",
                hint="Change or move the file with a command.",
            )
