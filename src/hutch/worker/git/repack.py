"""Packing loose git objects while steps go on.

Nothing is dropped, so no step has to wait. `git repack` would also remove the emptied folders, in
which a step may be about to write.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from hutch.worker.git.bare import BareRepository, lines
from hutch.worker.system.disk import syncing_packs

_MAX_PACKS = 16
_REST_OF_A_NAME = re.compile(r"[0-9a-f]{38}|[0-9a-f]{62}")


def loose_objects(repository: BareRepository) -> Iterator[tuple[str, str]]:
    """The id and the file of each."""
    for start in (f"{number:02x}" for number in range(256)):
        folder = f"{repository.objects}/{start}"
        with suppress(FileNotFoundError):
            for name in filter(_REST_OF_A_NAME.fullmatch, os.listdir(folder)):
                yield start + name, f"{folder}/{name}"


def pack(repository: BareRepository, loose: dict[str, str]) -> None:
    """Move loose objects into a new pack, along with the small packs if there are many."""
    small = _small_packs(repository)
    ids = [*loose, *(oid for each in small for oid in _contents(repository, each))]
    made = pack_objects(repository, lines(ids))
    for each in set(small) - made:
        remove_pack(each)
    for path in loose.values():
        with suppress(FileNotFoundError):
            os.unlink(path)


def pack_objects(repository: BareRepository, input: bytes, *options: str) -> set[Path]:
    """Run `git pack-objects`, and return the packs that it wrote."""
    options += ("-q", "--delta-base-offset", "--threads=1", "--window-memory=64m")
    start = repository.objects / "pack/pack"
    names = repository.run(*syncing_packs(), "pack-objects", *options, str(start), input=input)
    return {start.with_name(f"pack-{name}.pack") for name in names.decode().split()}


def packs(repository: BareRepository) -> set[Path]:
    return {index.with_suffix(".pack") for index in repository.objects.glob("pack/pack-*.idx")}


def remove_pack(path: Path) -> None:
    for suffix in (".idx", ".rev", ".pack"):  # Git notices a pack by its index.
        path.with_suffix(suffix).unlink(missing_ok=True)


def _small_packs(repository: BareRepository) -> Collection[Path]:
    """A pack is merged only with others that are at least as large in all."""
    if len(found := packs(repository)) < _MAX_PACKS:
        return ()
    sizes = {each: each.stat().st_size for each in found}
    small = sorted(found, key=sizes.__getitem__)
    while small and 2 * sizes[small[-1]] > sum(map(sizes.__getitem__, small)):
        small.pop()
    return small


def _contents(repository: BareRepository, path: Path) -> list[str]:
    index = path.with_suffix(".idx").read_bytes()
    listing = repository.run("show-index", f"--object-format={repository.algorithm()}", input=index)
    return [line.split()[1] for line in listing.decode().splitlines()]
