"""The remote `origin` of the repositories inside: the branches and tags that the user shares.

It is a bundle that lists refs and holds no object, since a repository inside reads the user's
objects already. Unlike a repository, it is one file, and git does not mind who owns it.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from hutch.core.config import Config
from hutch.core.environments import Base, Identity
from hutch.util.files import write_atomically
from hutch.wire.messages.git import SharedBranches, Tag, UpdateOrigin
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

    def __init__(self, store: Store, shown: SharedBranches, *apart: object) -> None:
        """`apart` is whatever else those that share it must have in common."""
        name = hashlib.sha256(repr((shown.own, shown.globs, *apart)).encode()).hexdigest()[:16]
        self.shared = store.shared(name)
        """The objects that its environments borrow."""
        self.path = f"origin/{name}.bundle"
        """Relative to the objects that environments borrow."""
        self._store = store
        self._file = self.shared.objects / self.path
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

    def update(self, request: UpdateOrigin) -> list[Tag]:
        """Show the branches, and the tags of commits that are held.

        Returns the annotated tags that have to be uploaded before they can be shown.
        """
        store, branches, tags = self._store, request.branches, request.tags
        with store.receiving:
            self._share([*branches.values(), *filter(None, [request.start])], request.has_default)
            shown = self.shared.held({oid for t in tags.values() for oid in (t.oid, t.target)})
            tags = {name: tag for name, tag in tags.items() if shown.get(tag.target) == "commit"}
            uploaded = store.base.held({tag.oid for tag in tags.values()} - shown.keys())
            if new := [tag for tag in tags.values() if tag.oid in uploaded]:
                self.shared.copy(each for tag in new for each in (tag.oid, f"^{tag.target}"))
            held = shown | uploaded
            refs = {f"refs/heads/{n}": oid for n, oid in branches.items() if is_ref_name(n)}
            refs = {"HEAD": next(iter(refs.values()))} | refs if refs else {}
            for name, tag in tags.items():
                if tag.oid in held and is_ref_name(name):
                    refs[f"refs/tags/{name}"] = tag.oid
            self._list(refs)
            if not (missing := [tag for tag in tags.values() if tag.oid not in held]):
                write_atomically(self._stamp_file, self._stamped(request.stamp), parents=True)
        return missing

    def _share(self, commits: list[str], has_default: bool) -> None:
        """Every origin shows the default branch, so they all link to one copy of it."""
        store, common = self._store, self._store.shared("default")
        if has_default and not self.shared.has(commits[0]):
            store.share(common, commits[:1])
            self.shared.link(common, [commits[0], *store.submodule_commits(commits[:1])])
        store.share(self.shared, commits)

    def _list(self, refs: Mapping[str, str]) -> None:
        write_atomically(self._file, bundle(refs, self._store.objects.algorithm), parents=True)
        for path, mode in ((self._file, 0o644), (self._file.parent, 0o755)):
            path.chmod(mode)

    def _stamped(self, stamp: str) -> bytes:
        """An upload can bring a tag's commit, and a power cut can empty the bundle."""
        uploaded = os.stat(self.shared.objects / "pack").st_mtime_ns
        return f"{stamp} {uploaded} {hashlib.sha256(self.contents()).hexdigest()}".encode()


class FilteredOrigin(Origin):
    """Where files are hidden: one branch, of commits without them that stand for the user's."""

    def __init__(self, store: Store, base: Base, hidden: tuple[str, ...], author: Identity) -> None:
        super().__init__(store, SharedBranches(base.ref, ()), base.start, hidden, author)
        self._base, self._hidden, self._author = base, hidden, author
        self._ref = f"refs/filtered/{self.shared.folder.name}"

    def root(self) -> str:
        """The commit that the environments start from."""
        return self._commit(self._base.start, [], when=0)

    def start(self) -> None:
        with self._store.receiving:
            self.shared.prepare()
            # The user's next commit would lack the uncommitted work, so a pull would remove it.
            if not (self.contents() or self._base.dirty) and is_ref_name(self._base.ref):
                self._show(self._store.work.ref(self._ref) or self.root())

    def advance(self, real: str) -> str:
        """Move the branch to a commit with the visible files of `real`, and return that."""
        store = self._store
        with store.receiving:
            last = store.work.ref(self._ref) or self.root()
            if store.filtered_commits().get(last, self._base.start) != real:
                commit = self._commit(real, [last])
                store.add_filtered_commit(commit, real)
                self.shared.add([commit], (), known=[last])
                self._show(last := commit)
            return last

    def _show(self, commit: str) -> None:
        self._store.work.set_ref(self._ref, commit)
        self._list({"HEAD": commit, f"refs/heads/{self._base.ref}": commit})

    def _commit(self, real: str, parents: list[str], when: int | None = None) -> str:
        objects = self._store.objects
        tree = self._store.visible_trees.without_hidden(objects.tree_of(real), self._hidden)
        return objects.write_commit(tree, parents, self._author, f"The files of {real}", when)


def origin_of(store: Store, base: Base, config: Config, author: Identity) -> Origin:
    if hidden := config.files.hidden:
        return FilteredOrigin(store, base, hidden, author)
    return Origin(store, SharedBranches(base.ref, config.git.refs))
