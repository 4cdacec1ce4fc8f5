"""The remote `origin` of the repositories inside: the branches and tags that the user shares.

It is a bundle that lists refs and holds no object, since a repository inside reads the user's
objects already. Unlike a repository, it is one file, and git does not mind who owns it.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from hutch.util.files import write_atomically
from hutch.wire.messages.git import SharedBranches, Tag
from hutch.worker.git.bare import lines
from hutch.worker.git.store import Store

_BAD_NAME = re.compile(r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|(?:\A|/)\.|\.lock(?:/|\Z)|[/.]\Z|\A[/-]")


def is_ref_name(name: str) -> bool:
    """The rules of `git check-ref-format --branch`."""
    return name not in ("", "@", "HEAD") and len(name) < 256 and not _BAD_NAME.search(name)


def bundle(refs: Mapping[str, str], algorithm: str) -> bytes:
    header = ["# v2 git bundle"]
    if algorithm != "sha1":
        header = ["# v3 git bundle", f"@object-format={algorithm}"]
    pack = b"PACK\0\0\0\2\0\0\0\0"
    listing = lines([*header, *(f"{oid} {ref}" for ref, oid in refs.items()), ""])
    return listing + pack + hashlib.new(algorithm, pack).digest()


class Origin:
    """Environments that are shown the same branches share one, and so do their forks."""

    def __init__(self, store: Store, shown: SharedBranches) -> None:
        name = hashlib.sha256(repr((shown.own, shown.globs)).encode()).hexdigest()[:16]
        self.path = f"origin/{name}.bundle"
        """Relative to the objects that environments borrow."""
        self._store = store
        self._file = store.base.objects / self.path
        self._stamp_file = store.folder / "origin" / name

    def exists(self) -> bool:
        return self._file.exists()

    def contents(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._file.read_bytes()
        return b""

    def refs(self) -> dict[str, str]:
        header = self.contents().partition(b"\n\n")[0].decode()
        return {ref: oid for oid, ref in re.findall(r"^([0-9a-f]+) (.+)$", header, re.MULTILINE)}

    def is_current(self, stamp: str) -> bool:
        with suppress(FileNotFoundError):
            return self._stamp_file.read_bytes() == self._stamped(stamp)
        return False

    def update(self, stamp: str, branches: Mapping[str, str], tags: Mapping[str, Tag]) -> list[Tag]:
        """Show the branches, and the tags of commits that are held.

        Returns the annotated tags that have to be uploaded before they can be shown.
        """
        store = self._store
        with store.receiving:
            held = store.base.held({oid for tag in tags.values() for oid in (tag.oid, tag.target)})
            tags = {name: tag for name, tag in tags.items() if held.get(tag.target) == "commit"}
            refs = {f"refs/heads/{n}": oid for n, oid in branches.items() if is_ref_name(n)}
            refs = {"HEAD": next(iter(refs.values()))} | refs if refs else {}
            for name, tag in tags.items():
                if tag.oid in held and is_ref_name(name):
                    refs[f"refs/tags/{name}"] = tag.oid
            write_atomically(self._file, bundle(refs, store.objects.algorithm), parents=True)
            for path, mode in ((self._file, 0o644), (self._file.parent, 0o755)):
                path.chmod(mode)
            if not (missing := [tag for tag in tags.values() if tag.oid not in held]):
                write_atomically(self._stamp_file, self._stamped(stamp), parents=True)
        return missing

    def _stamped(self, stamp: str) -> bytes:
        """An upload can bring a tag's commit, and a power cut can empty the bundle."""
        uploaded = os.stat(self._store.base.objects / "pack").st_mtime_ns
        return f"{stamp} {uploaded} {hashlib.sha256(self.contents()).hexdigest()}".encode()
