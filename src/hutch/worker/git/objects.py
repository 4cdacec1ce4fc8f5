"""Reading and writing git objects without starting a process for each."""

import hashlib
import os
import re
import subprocess
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO

from hutch.core.environments import Identity
from hutch.errors import Damaged
from hutch.worker.git.bare import Bare
from hutch.worker.layers.inode_pool import InodePool
from hutch.worker.system.linux import descriptor, write_all

_MOST_LOOSE = 200
"""Blobs that one step writes as files of their own. The rest go into a pack."""
_HASHES = {"sha1": hashlib.sha1, "sha256": hashlib.sha256}
_FEW_FOLDERS = 64
_MOST_READERS = 16
_MOST_REMEMBERED = 256
_NOT_IN_NAMES = re.compile(r"[<>\n\0]")

_reading: deque["Objects"] = deque()


class Objects:
    """Safe to share between threads."""

    def __init__(self, repository: Bare, blanks: InodePool) -> None:
        self._repository = repository
        self._blanks = blanks
        self._folder = str(repository.objects)
        self._reader: subprocess.Popen[bytes] | None = None
        self._trees_written: dict[str, str] = {}
        """By commit: the next step starts from them."""
        self._lock = threading.Lock()

    @cached_property
    def algorithm(self) -> str:
        return self._repository.algorithm()

    def read(self, oid: str) -> bytes:
        try:
            with open(self._path(oid), "rb") as file:
                return zlib.decompress(file.read()).partition(b"\0")[2]
        except (FileNotFoundError, zlib.error):
            if (data := self._ask_git(oid)) is None:
                raise Damaged(
                    f"git object {oid} is missing or damaged",
                    hint="`hutch fsck` checks the worker's data.",
                ) from None
            return data

    def has(self, oid: str) -> bool:
        try:
            self.read(oid)
        except Damaged:
            return False
        return True

    def tree_of(self, commit: str) -> str:
        if tree := self._trees_written.get(commit):
            return tree
        return self.read(commit).partition(b"\n")[0].removeprefix(b"tree ").decode()

    def parents_of(self, commit: str) -> list[str]:
        header = self.read(commit).partition(b"\n\n")[0].split(b"\n")
        return [line[7:].decode() for line in header if line.startswith(b"parent ")]

    def name(self, kind: bytes, data: bytes) -> str:
        digest = _HASHES[self.algorithm](b"%b %d\0" % (kind, len(data)))
        digest.update(data)
        return digest.hexdigest()

    def write(self, kind: bytes, data: bytes) -> str:
        path = self._path(oid := self.name(kind, data))
        if os.access(path, os.F_OK) and not _is_empty(path):
            return oid
        draft = self._blanks.file()
        try:
            with descriptor(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o666)) as file:
                write_all(file, _loose(kind, data))
            try:
                os.rename(draft, path)
            except FileNotFoundError:
                self._make_folder(oid[:2])
                os.rename(draft, path)
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
            raise
        return oid

    def write_commit(
        self,
        tree: str,
        parents: Sequence[str],
        author: Identity,
        message: str,
        when: int | None = None,
    ) -> str:
        name, email = (_NOT_IN_NAMES.sub("", text).strip() for text in (author.name, author.email))
        signed = f"{name or 'Hutch'} <{email}> {int(time.time()) if when is None else when} +0000"
        header = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        header += [f"author {signed}", f"committer {signed}"]
        text = "\n".join([*header, "", message.replace("\0", "").strip(), ""])
        commit = self.write(b"commit", text.encode(errors="backslashreplace"))
        if len(self._trees_written) >= _MOST_REMEMBERED:
            self._trees_written = {}
        self._trees_written[commit] = tree
        return commit

    @contextmanager
    def blob_writer(self) -> Iterator[Callable[[bytes], str]]:
        """For any number of blobs. They can all be read once the block has ended."""
        count = 0
        importer: IO[bytes] | None = None

        def write(data: bytes) -> str:
            nonlocal count, importer
            if (count := count + 1) <= _MOST_LOOSE:
                return self.write(b"blob", data)
            importer = importer or stack.enter_context(
                self._repository.feeding("fast-import", "--quiet", "--depth=0")
            )
            importer.write(b"blob\ndata %d\n%b\n" % (len(data), data))
            return self.name(b"blob", data)

        with ExitStack() as stack:
            yield write

    def close(self) -> None:
        """Stop the reading process. The next read starts another."""
        with self._lock:
            self._stop()

    def _path(self, oid: str) -> str:
        return f"{self._folder}/{oid[:2]}/{oid[2:]}"

    def _make_folder(self, name: str) -> None:
        """In a busy project all at once, or they would be a third of its first hundred steps."""
        is_busy = len(os.listdir(self._folder)) > _FEW_FOLDERS
        for each in (f"{number:02x}" for number in range(256)) if is_busy else [name]:
            with suppress(FileExistsError):
                os.mkdir(f"{self._folder}/{each}")

    def _ask_git(self, oid: str) -> bytes | None:
        while len(_reading) > _MOST_READERS:
            with suppress(IndexError):
                _reading.popleft().close()
        with self._lock:
            for _ in range(2):
                try:
                    return self._exchange(oid)
                except (OSError, EOFError):
                    self._stop()
        return None

    def _exchange(self, oid: str) -> bytes | None:
        if self._reader is None:
            self._reader = self._repository.start("cat-file", "--batch", stderr=subprocess.DEVNULL)
            _reading.append(self)
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(f"{oid}\n".encode())
        self._reader.stdin.flush()
        header = self._reader.stdout.readline()
        if header.endswith(b" missing\n"):
            return None
        size = int(header.split()[2]) if header else 0
        data = self._reader.stdout.read(size)
        if self._reader.stdout.read(1) != b"\n":
            raise EOFError
        return data

    def _stop(self) -> None:
        if reader := self._reader:
            self._reader = None
            with suppress(OSError), reader:
                reader.kill()
            with suppress(ValueError):
                _reading.remove(self)


def _is_empty(path: str) -> bool:
    """As a power cut can leave an object, or packing can have taken it just now."""
    with suppress(FileNotFoundError):
        return not os.stat(path).st_size
    return True


def _loose(kind: bytes, data: bytes) -> bytes:
    whole = b"%b %d\0%b" % (kind, len(data), data)
    if len(data) >= 4000 and kind != b"tree":
        return zlib.compress(whole, 1)
    # Small objects fill one block anyway, and the hashes in trees do not shrink. Setting up
    # zlib's usual buffers would take longer than writing the file.
    storing = zlib.compressobj(0, wbits=9, memLevel=1)
    return storing.compress(whole) + storing.flush()
