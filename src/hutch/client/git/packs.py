"""Choosing, packing and sending the objects that a worker lacks."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hutch.client.git.repository import Repository
from hutch.wire.connection import Connection
from hutch.wire.frames import CHUNK
from hutch.wire.messages.git import KnownCommits, SendPack

_MAX_FULL_HISTORY_BYTES = 256 << 20
_RECENT_COMMITS = 1000


class Pack(NamedTuple):
    index_size: int
    chunks: Iterator[bytes]
    """The index, then the pack. Rebuilding the index would take longer than the rest."""


@contextmanager
def build_pack(repository: Repository, revisions: Iterable[str]) -> Iterator[Pack]:
    # Deltas that the repository has are reused; looking for new ones is not worth the time.
    options = ("--revs", "--delta-base-offset", "--window=0", "--compression=1", "-q")
    settings = ("-c", "pack.packSizeLimit=0", "-c", "core.fsync=none")
    # Git writes beside its objects and then renames, which cannot cross file systems.
    with tempfile.TemporaryDirectory(
        dir=repository.common_folder / "objects", prefix="tmp_"
    ) as folder:
        name = repository.git(
            *settings, "pack-objects", *options, f"{folder}/p", input=_lines(revisions)
        )
        index, pack = Path(f"{folder}/p-{name}.idx"), Path(f"{folder}/p-{name}.pack")
        yield Pack(index.stat().st_size, _chunks(index, pack))


def send_pack(
    source: Repository, connection: Connection, request: SendPack, revisions: Iterable[str]
) -> None:
    with (
        build_pack(source, revisions) as pack,
        connection.open(replace(request, index_size=pack.index_size)) as call,
    ):
        for chunk in pack.chunks:
            call.send(chunk)
        call.end()
        call.result()


def shallow_commits(repository: Repository) -> list[str]:
    path = repository.common_folder / "shallow"
    return path.read_text().split() if path.exists() else []


def is_partial_clone(repository: Repository) -> bool:
    return any(key.endswith((".promisor", ".partialclone")) for key in repository.settings)


def history_boundary(repository: Repository, commit: str) -> list[str]:
    """The commits that are sent without their parents, as in a shallow clone.

    All of the history is sent, except in a partial clone, which would have to download it, and in
    a huge repository, where packing it takes minutes.
    """
    if is_partial_clone(repository):
        return [commit]
    packs = (repository.common_folder / "objects/pack").glob("*.pack")
    if sum(pack.stat().st_size for pack in packs) <= _MAX_FULL_HISTORY_BYTES:
        return shallow_commits(repository)
    listed = repository.git("rev-list", "--parents", f"--max-count={_RECENT_COMMITS}", commit, "--")
    recent = {each: parents for each, *parents in map(str.split, listed.split("\n"))}
    shallow = [each for each, parents in recent.items() if not recent.keys() >= {*parents}]
    return shallow + shallow_commits(repository)


def missing_revisions(
    repository: Repository, wanted: Iterable[str], shallow: Iterable[str], held: KnownCommits
) -> list[str]:
    """The revisions that select what the worker lacks."""
    local = set()
    if commits := _lines([*held.bases, *held.shallow]):
        # Unlike cat-file, this never makes a partial clone download what it lacks.
        listing = ("rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
        local = set(repository.git(*listing, input=commits).split())
    bases = [commit for commit in held.bases if commit in local]
    shallow = {*shallow, *local.intersection(held.shallow)}
    return [
        *(f"--shallow {commit}" for commit in shallow),
        *wanted,
        *(f"^{commit}" for commit in bases),
        *(f"^{commit}^{{tree}}" for commit in bases[:1] if shallow),
    ]


def _lines(items: Iterable[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()


def _chunks(*paths: Path) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk
