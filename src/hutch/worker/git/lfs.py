"""Git LFS: commits hold pointers, and the contents are kept beside the repository."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from hutch.errors import Damaged, NotFound
from hutch.worker.system.reserve import WriteGuard

_VERSION = "version https://git-lfs.github.com/spec/v1"
_POINTER = re.compile(rb"version \S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")
LONGEST_POINTER = 1024

# Git's filters in plain shell, since neither a worker nor an image need have git-lfs.
CLEAN_FILTER = f"""\
t=$(mktemp) && cat >"$t" && if [ ! -s "$t" ] || [ "$(head -c {len(_VERSION)} "$t" | tr -d '\\0')" \
= '{_VERSION}' ]; then cat "$t"; else echo '{_VERSION}'; \
echo "oid sha256:$(sha256sum <"$t" | cut -c 1-64)"; echo size $(wc -c <"$t"); fi && rm "$t"\
"""


def smudge_filter(folder: str) -> str:
    return f"""\
t=$(mktemp) && cat >"$t" && f={shlex.quote(folder)}/$(sed -n '2s/^oid sha256://p' "$t" | tr -dc \
0-9a-f) && if [ -f "$f" ]; then cat "$f"; else cat "$t"; fi && rm "$t"\
"""


def digest_in(pointer: bytes) -> str | None:
    found = _POINTER.fullmatch(pointer)
    return found[1].decode() if found else None


class LargeFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, digest: str) -> bool:
        return (self.folder / digest).exists()

    def add(self, chunks: Iterable[bytes], expected: str | None = None) -> bytes:
        """Store a file's contents, and return its pointer."""
        self.folder.mkdir(exist_ok=True)
        # Not `replacing`: the final name comes from the contents.
        temporary, digest = self.folder / f"draft-{os.urandom(8).hex()}", hashlib.sha256()
        try:
            with temporary.open("wb") as file:
                for chunk in WriteGuard().chunks(chunks, self.folder, "a Git LFS object"):
                    digest.update(chunk)
                    file.write(chunk)
                size = file.tell()
            if expected not in (None, digest.hexdigest()):
                raise Damaged(
                    f"the Git LFS object {expected} is damaged", hint="Run `git lfs fsck`."
                )
            temporary.rename(self.folder / digest.hexdigest())
        finally:
            temporary.unlink(missing_ok=True)
        return f"{_VERSION}\noid sha256:{digest.hexdigest()}\nsize {size}\n".encode()

    def read(self, digest: str) -> Iterator[bytes]:
        if not self.has(digest):
            raise NotFound(f"the worker has no Git LFS object {digest}")
        return chunks_of(self.folder / digest)


def chunks_of(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk
