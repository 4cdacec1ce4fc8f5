"""Finding the git objects that are damaged or gone."""

import hashlib
import os
import re
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error
from hutch.worker.git.bare import BareRepository, lines
from hutch.worker.git.repack import loose_objects, remove_pack
from hutch.worker.git.store import Store

_PIECE = 1 << 16
_LOST = re.compile(rb"(?:^missing \w+|^ +to +\w+|invalid sha1 pointer) ([0-9a-f]{40,64})", re.M)


def repositories(store: Store) -> list[BareRepository]:
    return [each for each in (store.base, store.work) if each.exists()]


def damaged_files(repository: BareRepository, since: float = 0) -> list[Path]:
    """Loose objects, packs and refs that were written after a time, and are not what they were."""
    algorithm = repository.algorithm()
    packs = {each.with_suffix(".pack") for each in repository.objects.glob("pack/pack-*.idx")}

    def is_recent(path: str | Path) -> bool:
        try:
            return os.stat(path).st_mtime > since
        except FileNotFoundError:
            return True

    damaged = [
        Path(path)
        for oid, path in loose_objects(repository)
        if is_recent(path) and _name_of(path, algorithm) != oid
    ]
    for pack in filter(is_recent, packs):
        if not all(_ends_in_its_hash(each, algorithm) for each in (pack, pack.with_suffix(".idx"))):
            damaged.append(pack)
    is_id = re.compile(rb"[0-9a-f]{40,64}\s*").fullmatch
    for ref in (repository.folder / "refs").rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if not is_id(ref.read_bytes()):
                damaged.append(ref)
    return damaged


def remove_damaged(store: Store, since: float = 0) -> bool:
    """A damaged file would hide a good copy. Tells whether there was one."""
    found = False
    for repository in repositories(store):
        for pack in repository.objects.glob("pack/pack-*.pack"):
            if not pack.with_suffix(".idx").exists():
                try:
                    repository.run("index-pack", str(pack))
                except Error:
                    continue
                found = True
        for path in damaged_files(repository, since):
            found = True
            if path.suffix != ".pack":
                path.unlink(missing_ok=True)
                continue
            path.with_suffix(".idx").unlink()
            # What the pack still has is taken out of it.
            with suppress(FileNotFoundError), path.open("rb") as source:
                unpack, nowhere = ("unpack-objects", "-r", "-q"), subprocess.DEVNULL
                repository.start(*unpack, stdin=source, stdout=nowhere, stderr=nowhere).wait()
            remove_pack(path)
    for shared in store.all_shared():
        for path in damaged_files(shared, since):
            if path.suffix == ".pack":
                shared.mark_damaged()
                remove_pack(path)
    store.mend_shared()
    store.objects.close()
    return found


def lost_objects(repository: BareRepository) -> list[str]:
    """What a ref needs and the repository lacks. The user's malformed commits are no fault."""
    options = ("--connectivity-only", "--no-dangling", "--no-progress", "--no-reflogs")
    with repository.start("fsck", *options, stderr=subprocess.STDOUT) as git:
        output = git.communicate()[0]
    reported = {oid.decode() for oid in _LOST.findall(output)}
    if git.returncode and not reported:
        raise Error(f"git cannot read it: {output[-1000:].decode(errors='replace').strip()}")
    # Steps go on meanwhile. Git reports an object that was written after it listed them, and a
    # ref that was deleted after it listed those, the second with an id of zeros.
    if not (suspects := sorted(oid for oid in reported if oid.strip("0"))):
        return []
    answers = repository.run("cat-file", "--batch-check", input=lines(suspects)).decode()
    return [line.split()[0] for line in answers.splitlines() if line.endswith(" missing")]


def _name_of(path: str, algorithm: str) -> str | None:
    inflater, digest = zlib.decompressobj(), hashlib.new(algorithm)
    with suppress(zlib.error, OSError), open(path, "rb") as file:
        while piece := file.read(_PIECE):
            digest.update(inflater.decompress(piece))
    return digest.hexdigest() if inflater.eof and not inflater.unused_data else None


def _ends_in_its_hash(path: Path, algorithm: str) -> bool:
    digest = hashlib.new(algorithm)
    with suppress(OSError), path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size - digest.digest_size
        while left > 0 and (piece := file.read(min(left, _PIECE))):
            digest.update(piece)
            left -= len(piece)
        return file.read() == digest.digest()
    return False
