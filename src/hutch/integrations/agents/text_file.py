"""A text file that keeps its byte-order mark, its line endings and its mode."""

import codecs
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.integrations.agents.documents import cannot_change
from hutch.util.files import write_atomically

_MAX_FILE_BYTES = 1 << 20


class TextFile:
    def __init__(self, path: Path, repository: Repository) -> None:
        self.path = path
        self._repository = repository
        if path.exists() and not path.is_file():
            raise cannot_change(path, "it is not a file of settings")
        if path.exists() and path.stat().st_size > _MAX_FILE_BYTES:
            raise cannot_change(path, "it is larger than 1 MiB")
        data = path.read_bytes() if path.exists() else b""
        if b"\0" in data:  # Windows PowerShell's `>` writes UTF-16, which an edit would corrupt.
            raise cannot_change(path, "it is not UTF-8 text")
        self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        self._newline = _newline_of(data)
        self.text = self.saved = _text_of(data) if path.exists() else None
        """None if there is no such file."""

    @cached_property
    def committed(self) -> str | None:
        """Its text in the repository's last commit."""
        root = self._repository.root
        if not self.path.is_relative_to(root):
            return None
        name = f"HEAD:{self.path.relative_to(root)}"
        done = self._repository.run("cat-file", "blob", name, check=False)
        return None if done.returncode else _text_of(done.stdout)

    def save(self) -> bool:
        if self.text == self.saved:
            return False
        if self.text is not None:
            text = self.text.replace("\n", self._newline)
            data = text.encode(self._encoding, "surrogateescape")
            write_atomically(self.path, data, parents=True, keep_mode=True)
            return True
        self.path.unlink()
        with suppress(OSError):  # Up to the first folder that holds something else.
            for folder in self.path.parents:
                if self._repository.root in folder.parents:
                    folder.rmdir()
        return True


def _newline_of(data: bytes) -> str:
    """In a file with mixed line ends, carriage returns stay in the text."""
    return "\r\n" if data.count(b"\r\n") == data.count(b"\n") > 0 else "\n"


def _text_of(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape").replace(_newline_of(data), "\n")
