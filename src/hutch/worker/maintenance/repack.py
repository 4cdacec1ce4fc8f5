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
    options = ("-q", "--delta-base-offset", "--threads=1", "--window-memory=64m")
    start = repository.objects / "pack/pack"
    made = repository.run(*syncing_packs(), "pack-objects", *options, str(start), input=lines(ids))
    for each in small:
        if each.stem != f"pack-{made.decode().strip()}":
            remove_pack(each)
    for path in loose.values():
        with suppress(FileNotFoundError):
            os.unlink(path)


def remove_pack(path: Path) -> None:
    for suffix in (".idx", ".rev", ".pack"):  # Git notices a pack by its index.
        path.with_suffix(suffix).unlink(missing_ok=True)


def _small_packs(repository: BareRepository) -> Collection[Path]:
    """A pack is merged only with others that are at least as large in all."""
    packs = [index.with_suffix(".pack") for index in repository.objects.glob("pack/pack-*.idx")]
    if len(packs) < _MAX_PACKS:
        return ()
    sizes = {each: each.stat().st_size for each in packs}
    packs.sort(key=sizes.__getitem__)
    while packs and 2 * sizes[packs[-1]] > sum(map(sizes.__getitem__, packs)):
        packs.pop()
    return packs


def _contents(repository: BareRepository, path: Path) -> list[str]:
    index = path.with_suffix(".idx").read_bytes()
    listing = repository.run("show-index", f"--object-format={repository.algorithm()}", input=index)
    return [line.split()[1] for line in listing.decode().splitlines()]
