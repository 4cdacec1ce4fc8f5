"""Reading and writing git objects without starting a process for each."""

import hashlib
import os
import re
import struct
import subprocess
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import chain
from typing import IO

from hutch.core.environments import Identity
from hutch.errors import Damaged
from hutch.worker.git.bare import BareRepository
from hutch.worker.layers.inode_pool import InodePool
from hutch.worker.system.linux import write_all

_MOST_LOOSE = 200
"""Blobs that one step writes as files of their own. The rest go into a pack."""
_HASHES = {"sha1": hashlib.sha1, "sha256": hashlib.sha256}
_FEW_FOLDERS = 64
_MOST_READERS = 16
_MOST_CACHED_COMMITS = 256
_COMMIT_HEADER = re.compile(rb"tree ([0-9a-f]+)\n((?:parent [0-9a-f]+\n)*)")
_NOT_IN_NAMES = re.compile(r"[<>\n\0]")

_with_open_reader: deque["Objects"] = deque()


class Objects:
    """Safe to share between threads."""

    def __init__(self, repository: BareRepository, inode_pool: InodePool) -> None:
        self._repository = repository
        self._inode_pool = inode_pool
        self._folder = str(repository.objects)
        self._reader: subprocess.Popen[bytes] | None = None
        self._commit_trees: dict[str, str] = {}
        """The trees of recently written commits, since the next step starts from one."""
        self._lock = threading.Lock()

    @cached_property
    def algorithm(self) -> str:
        return self._repository.algorithm()

    def read(self, oid: str) -> bytes:
        try:
            with open(self._path(oid), "rb") as file:
                return zlib.decompress(file.read()).partition(b"\0")[2]
        except (FileNotFoundError, zlib.error):
            if (data := self._read_with_git(oid)) is None:
                raise _damaged(oid) from None
            return data

    def has(self, oid: str) -> bool:
        try:
            self.read(oid)
        except Damaged:
            return False
        return True

    def tree_of(self, commit: str) -> str:
        if tree := self._commit_trees.get(commit):
            return tree
        return self._commit_header(commit)[1].decode()

    def parents_of(self, commit: str) -> list[str]:
        return self._commit_header(commit)[2].decode().split()[1::2]

    def name(self, kind: bytes, data: bytes) -> str:
        """The id that an object would have, without writing it."""
        return self.name_of_chunks(kind, len(data), (data,))

    def name_of_chunks(self, kind: bytes, size: int, chunks: Iterable[bytes]) -> str:
        digest = _HASHES[self.algorithm](b"%b %d\0" % (kind, size))
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def write(self, kind: bytes, data: bytes) -> str:
        header = b"%b %d\0" % (kind, len(data))
        (digest := _HASHES[self.algorithm](header)).update(data)
        # Small objects fill one block anyway, and the hashes in trees do not shrink.
        if len(data) < 4000 or kind == b"tree":
            return self._write_loose(digest.hexdigest(), (_stored(header + data),))
        return self._write_loose(digest.hexdigest(), _compressed(kind, len(data), (data,)))

    def write_large_blob(self, oid: str, size: int, chunks: Iterable[bytes]) -> None:
        self._write_loose(oid, _compressed(b"blob", size, chunks))

    def _write_loose(self, oid: str, compressed: Iterable[bytes]) -> str:
        path = self._path(oid)
        if os.access(path, os.F_OK) and not _is_empty(path):
            return oid
        temporary, file = self._inode_pool.file()
        try:
            try:
                for piece in compressed:
                    write_all(file, piece)
            finally:
                os.close(file)
            try:
                os.rename(temporary, path)
            except FileNotFoundError:
                self._make_folder(oid[:2])
                os.rename(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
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
        when = int(time.time()) if when is None else when
        signature = f"{_person(author.name, author.email)} {when} +0000"
        header = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        header += [f"author {signature}", f"committer {signature}"]
        text = "\n".join([*header, "", message.replace("\0", "").strip(), ""])
        commit = self.write(b"commit", text.encode(errors="backslashreplace"))
        if len(self._commit_trees) >= _MOST_CACHED_COMMITS:
            self._commit_trees = {}
        self._commit_trees[commit] = tree
        return commit

    @contextmanager
    def blob_writer(self) -> Iterator[Callable[[bytes], str]]:
        """A function that writes a blob. The blobs are readable once the block has ended."""
        count = 0
        importer: IO[bytes] | None = None

        def write(data: bytes) -> str:
            nonlocal count, importer
            if (count := count + 1) <= _MOST_LOOSE:
                return self.write(b"blob", data)
            importer = importer or stack.enter_context(
                self._repository.stream_to("fast-import", "--quiet", "--depth=0")
            )
            importer.write(b"blob\ndata %d\n%b\n" % (len(data), data))
            return self.name(b"blob", data)

        with ExitStack() as stack:
            yield write

    def close(self) -> None:
        """Stop the `git cat-file` process. The next read of a packed object starts another."""
        with self._lock:
            self._stop_reader()

    def _commit_header(self, commit: str) -> re.Match[bytes]:
        # Reads do not verify the hash, so a damaged file can hold another kind of object.
        if found := _COMMIT_HEADER.match(self.read(commit)):
            return found
        raise _damaged(commit)

    def _path(self, oid: str) -> str:
        return f"{self._folder}/{oid[:2]}/{oid[2:]}"

    def _make_folder(self, name: str) -> None:
        """Create a fan-out folder, or all 256 in a busy project.

        Made one by one, they would take a third of the time of its first hundred steps.
        """
        is_busy = len(os.listdir(self._folder)) > _FEW_FOLDERS
        for each in (f"{number:02x}" for number in range(256)) if is_busy else [name]:
            with suppress(FileExistsError):
                os.mkdir(f"{self._folder}/{each}")

    def _read_with_git(self, oid: str) -> bytes | None:
        while len(_with_open_reader) > _MOST_READERS:
            with suppress(IndexError):
                _with_open_reader.popleft().close()
        with self._lock:
            for _ in range(2):
                try:
                    return self._request(oid)
                except (OSError, EOFError):
                    self._stop_reader()
        return None

    def _request(self, oid: str) -> bytes | None:
        if self._reader is None:
            self._reader = self._repository.start("cat-file", "--batch", stderr=subprocess.DEVNULL)
            _with_open_reader.append(self)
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

    def _stop_reader(self) -> None:
        if reader := self._reader:
            self._reader = None
            with suppress(OSError), reader:
                reader.kill()
            with suppress(ValueError):
                _with_open_reader.remove(self)


def _damaged(oid: str) -> Damaged:
    return Damaged(
        f"git object {oid} is missing or damaged", hint="`hutch fsck` checks the worker's data."
    )


def _is_empty(path: str) -> bool:
    """A power cut can leave an object file empty, and a repack can have just removed it."""
    with suppress(FileNotFoundError):
        return not os.stat(path).st_size
    return True


@lru_cache(maxsize=16)
def _person(name: str, email: str) -> str:
    name, email = (_NOT_IN_NAMES.sub("", text).strip() for text in (name, email))
    return f"{name or 'Hutch'} <{email}>"


def _stored(data: bytes) -> bytes:
    """In zlib's format, uncompressed. Setting up a compressor takes as long as writing the file."""
    if (size := len(data)) > 0xFFFF:
        return zlib.compress(data, 0)
    start = struct.pack("<3BHH", 0x78, 0x01, 1, size, size ^ 0xFFFF)  # A header and a last block.
    return b"%b%b%b" % (start, data, zlib.adler32(data).to_bytes(4))


def _compressed(kind: bytes, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(1)
    yield from map(compressor.compress, chain([b"%b %d\0" % (kind, size)], chunks))
    yield compressor.flush()
