"""Reading refs from git's files, which saves starting git. None means that git must be asked.

A reftable repository has none of these files.
"""

import mmap
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_OBJECT_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")


def read_head(git_folder: Path, common_folder: Path) -> str | None:
    with suppress(OSError):
        head = _contents(f"{git_folder}/HEAD")
        if head.startswith(b"ref: refs/heads/"):
            return _read_ref(common_folder, os.fsdecode(head.removeprefix(b"ref: ")))
        return _object_id(head)
    return None


def read_refs(common_folder: Path, names: Collection[str]) -> dict[str, str] | None:
    """The refs, sorted by name, if each of these is the full name of one."""
    found = {}
    for name in sorted(names):
        if not (name.startswith("refs/") and (oid := _read_ref(common_folder, name))):
            return None
        found[name] = oid
    return found


def read_loose_folder(common_folder: Path, folder: str) -> dict[str, str] | None:
    """The refs in a folder of refs, unless some are packed."""
    with suppress(OSError):
        names = []
        with suppress(FileNotFoundError):
            names = [f"{folder}/{name}" for name in os.listdir(common_folder / folder)]
        if not ((common_folder / "reftable").exists() or _packed(common_folder, f" {folder}/")):
            return read_refs(common_folder, names)
    return None


def _read_ref(common_folder: Path, name: str) -> str | None:
    """In git's own order, since it packs a ref before it removes the loose file."""
    with suppress(OSError, ValueError):
        with suppress(FileNotFoundError):
            return _object_id(_contents(f"{common_folder}/{name}"))
        return _packed(common_folder, f" {name}\n")
    return None


def _packed(common_folder: Path, text: str) -> str | None:
    """The id on the first line of `packed-refs` that goes on with this text."""
    with (
        suppress(FileNotFoundError, ValueError),  # An empty file cannot be mapped.
        open(f"{common_folder}/packed-refs", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as packed,
    ):
        if (end := packed.find(os.fsencode(text))) > 0:
            return _object_id(packed[packed.rfind(b"\n", 0, end) + 1 : end])
    return None


def _contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read().strip()


def _object_id(text: bytes) -> str | None:
    return text.decode() if _OBJECT_ID.fullmatch(text) else None
