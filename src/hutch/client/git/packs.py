"""Choosing and packing the objects that a worker lacks."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.repository import Repository
from hutch.wire.frames import CHUNK
from hutch.wire.messages.git import Holdings

_LARGEST_WHOLE_HISTORY = 256 << 20
_RECENT_COMMITS = 1000


class Pack(NamedTuple):
    index_size: int
    chunks: Iterator[bytes]
    """The index, then the pack. Working the index out again would take longer than the rest."""


class Extent(NamedTuple):
    """How much of a commit's history is sent."""

    cuts: list[str]
    """The commits that go without their parents."""
    commits: Collection[str] | None = None
    """All that go, if that is less than the repository has."""


@contextmanager
def packed(repository: Repository, revisions: Iterable[str]) -> Iterator[Pack]:
    # Deltas that the repository has are reused; looking for new ones is not worth the time.
    options = ("--revs", "--delta-base-offset", "--window=0", "--compression=1", "-q")
    settings = ("-c", "pack.packSizeLimit=0", "-c", "core.fsync=none")
    # Git writes beside its objects and then renames, which cannot cross file systems.
    with tempfile.TemporaryDirectory(dir=repository.common_folder / "objects", prefix="tmp_") as to:
        name = repository.git(
            *settings, "pack-objects", *options, f"{to}/p", input=_lines(revisions)
        )
        index, pack = Path(f"{to}/p-{name}.idx"), Path(f"{to}/p-{name}.pack")
        yield Pack(index.stat().st_size, _chunks(index, pack))


def shallow_commits(repository: Repository) -> list[str]:
    path = repository.common_folder / "shallow"
    return path.read_text().split() if path.exists() else []


def extent_of(repository: Repository, commit: str) -> Extent:
    """A partial clone would have to download its history, and a huge one takes minutes to pack."""
    if any(key.endswith((".promisor", ".partialclone")) for key in repository.settings):
        return Extent([commit], {commit})
    packs = (repository.common_folder / "objects/pack").glob("*.pack")
    if sum(pack.stat().st_size for pack in packs) <= _LARGEST_WHOLE_HISTORY:
        return Extent(shallow_commits(repository))
    listed = repository.git("rev-list", "--parents", f"--max-count={_RECENT_COMMITS}", commit, "--")
    recent = {each: parents for each, *parents in map(str.split, listed.split("\n"))}
    cuts = [each for each, parents in recent.items() if not recent.keys() >= {*parents}]
    return Extent(cuts + shallow_commits(repository), recent)


def nearest_tag(repository: Repository, commit: str, extent: Extent) -> dict[str, str]:
    """Build tools take a package's version from `git describe`."""
    name = repository.git("describe", "--tags", "--abbrev=0", commit, check=False)
    ref = f"refs/tags/{name}"
    if not name or (extent.commits and repository.resolve(ref) not in extent.commits):
        return {}
    oid = repository.refs(ref).get(ref)
    return {name: oid} if oid and name.isascii() else {}


def lacked(
    repository: Repository, wanted: Iterable[str], cuts: Iterable[str], held: Holdings
) -> list[str]:
    """The revisions that select what the worker lacks."""
    here = set()
    if asked := _lines([*held.bases, *held.shallow]):
        # Unlike cat-file, this never makes a partial clone download what it lacks.
        listing = ("rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
        here = set(repository.git(*listing, input=asked).split())
    bases = [commit for commit in held.bases if commit in here]
    cuts = {*cuts, *here.intersection(held.shallow)}
    return [
        *(f"--shallow {commit}" for commit in cuts),
        *wanted,
        *(f"^{commit}" for commit in bases),
        *(f"^{commit}^{{tree}}" for commit in bases[:1] if cuts),
    ]


def _lines(items: Iterable[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()


def _chunks(*paths: Path) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk
