"""What a commit only points to: the files of submodules and of Git LFS."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hutch.client.git.repository import Repository
from hutch.client.git.transfer import send_pack
from hutch.core.text import counted, path_text
from hutch.errors import Damaged, Error
from hutch.wire.connection import Connection, Progress
from hutch.wire.messages.git import FetchLargeFile, ListLacking, SendLargeFile, SendPack


def send_extras(
    repository: Repository, connection: Connection, commit: str, progress: Progress
) -> None:
    """Send what this machine has. Nothing is downloaded."""
    tried: set[bytes] = set()
    while True:
        # Each round can reveal the submodules of a submodule.
        lacking = connection.call(ListLacking(project=repository.id, commit=commit))
        if not (fresh := lacking.submodules.keys() - tried):
            break
        tried |= fresh
        for path in fresh:
            _send_submodule(repository, connection, path, lacking.submodules[path])
    for path in lacking.submodules:
        progress(
            f"The submodule {path_text(path)} stays empty, since its commit is not on this machine."
            " `git submodule update --init --recursive` gets it."
        )
    absent = [
        path
        for digest, path in {digest: path for path, digest in lacking.large_files.items()}.items()
        if not _send_large_file(repository, connection, path, digest)
    ]
    if absent:
        progress(
            f"Only pointers stand for {counted(len(absent), 'Git LFS file')} that this machine"
            f" lacks, such as {path_text(absent[0])}. `git lfs fetch` gets them."
        )


def fetch_large_files(
    repository: Repository, connection: Connection, digests: Iterable[str]
) -> None:
    """Put the contents where git-lfs looks for them."""
    for digest in digests:
        if (target := _large_file(repository, digest)).exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        draft, seen = target.with_name(f"{digest}.{os.urandom(4).hex()}"), hashlib.sha256()
        try:
            request = FetchLargeFile(project=repository.id, digest=digest)
            with connection.open(request) as call, draft.open("wb") as file:
                for chunk in call.chunks():
                    seen.update(chunk)
                    file.write(chunk)
                call.result()
            if seen.hexdigest() != digest:
                raise Damaged(f"the worker sent a damaged Git LFS object, {digest}")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _send_submodule(
    repository: Repository, connection: Connection, path: bytes, commit: str
) -> None:
    source = _innermost(repository, path)
    if tree := source.git("rev-parse", "--verify", "--quiet", f"{commit}^{{tree}}", check=False):
        request = SendPack(project=repository.id, shelf="submodule", tip=tree, gitlink=commit)
        send_pack(source, connection, request, [tree])


def _send_large_file(
    repository: Repository, connection: Connection, path: bytes, digest: str
) -> bool:
    source = _large_file(repository, digest)
    if (
        not source.exists()
        and not (source := _large_file(_innermost(repository, path), digest)).exists()
    ):
        return False
    with connection.open(SendLargeFile(project=repository.id, digest=digest)) as call:
        with source.open("rb") as file, call.writer() as sink:
            shutil.copyfileobj(file, sink)
        call.end()
        call.result()
    return True


def _innermost(repository: Repository, path: bytes) -> Repository:
    """The submodule that holds a path, else the repository. The path is the worker's word."""
    root = repository.root.resolve()
    place = Path(os.path.realpath(root / os.fsdecode(path.replace(b"\0", b""))))
    for folder in (place, *place.parents):
        if root in folder.parents and (folder / ".git").exists():
            with suppress(Error):
                return Repository.discover(folder)
    return repository


def _large_file(repository: Repository, digest: str) -> Path:
    storage = repository.common_folder / repository.settings.get("lfs.storage", "lfs")
    return storage / "objects" / digest[:2] / digest[2:4] / digest
