"""Sending and fetching the contents of Git LFS files, which a commit only points to."""

import hashlib
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.client.git.submodules import repository_holding
from hutch.core.streams import Progress
from hutch.core.text import counted, path_text
from hutch.errors import Damaged
from hutch.util.files import replacing
from hutch.wire.connection import Connection
from hutch.wire.messages.git import FetchLargeFile, SendLargeFile


def send_objects(
    repository: Repository, connection: Connection, digests: Mapping[bytes, str], progress: Progress
) -> None:
    """Send those that this machine has, and download none. `digests` is keyed by path."""
    paths = {digest: path for path, digest in digests.items()}  # Each object is sent once.
    absent = [
        path
        for digest, path in paths.items()
        if not _send_object(repository, connection, path, digest)
    ]
    if absent:
        progress(
            f"Only pointers stand for {counted(len(absent), 'Git LFS file')} that this machine"
            f" lacks, such as {path_text(absent[0])}. `git lfs fetch` gets them."
        )


def fetch_objects(repository: Repository, connection: Connection, digests: Iterable[str]) -> None:
    """Put the contents where git-lfs looks for them."""
    for digest in digests:
        if (target := _object_path(repository, digest)).exists():
            continue
        request, hasher = FetchLargeFile(project=repository.id, digest=digest), hashlib.sha256()
        with replacing(target, parents=True) as temporary:
            with connection.open(request) as call, temporary.open("wb") as file:
                for chunk in call.chunks():
                    hasher.update(chunk)
                    file.write(chunk)
                call.result()
            if hasher.hexdigest() != digest:
                raise Damaged(f"the worker sent a damaged Git LFS object, {digest}")


def _send_object(repository: Repository, connection: Connection, path: bytes, digest: str) -> bool:
    source = _object_path(repository, digest)
    if not source.exists():
        source = _object_path(repository_holding(repository, path), digest)
    if not source.exists():
        return False
    with connection.open(SendLargeFile(project=repository.id, digest=digest)) as call:
        with source.open("rb") as file, call.writer() as sink:
            shutil.copyfileobj(file, sink)
        call.end()
        call.result()
    return True


def _object_path(repository: Repository, digest: str) -> Path:
    storage = repository.common_folder / repository.settings.get("lfs.storage", "lfs")
    return storage / "objects" / digest[:2] / digest[2:4] / digest
