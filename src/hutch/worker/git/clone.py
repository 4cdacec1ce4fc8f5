"""What the repository inside an environment holds, in terms of the user's commits."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.text import one_line, path_text
from hutch.errors import Error
from hutch.wire.messages.git import PrivateWork
from hutch.worker.git.bare import lines
from hutch.worker.git.inner_repository import InnerRepository, Quarantine
from hutch.worker.git.shared_objects import SharedObjects
from hutch.worker.git.store import Store
from hutch.worker.git.trees import FOLDER, SUBMODULE
from hutch.worker.layers.store import LayerStore, Stack

_MOST_NAMED = 1000
_LEFT_BEHIND = re.compile(
    r"^\w+ ([\da-f]{40}|[\da-f]{64}) [^\t\n]*\t(?!checkout: )(.*)\n"
    r"[^\t\n]*\tcheckout: moving from \1 ",
    re.MULTILINE | re.ASCII,
)
"""Two entries of a reflog. The second names a commit instead of a branch if HEAD was detached."""
_NOT_OWN_WORK = ("refs/stash", "refs/remotes/")
"""Stashes are listed by themselves, and a remote has its own commits."""

_Version = tuple[bytes, str] | None
"""A file's mode and id, if it exists."""


class Clone:
    """The repository inside, as it is in one stack of layers."""

    def __init__(
        self,
        store: Store,
        layers: LayerStore,
        stack: Stack,
        base_depth: int,
        base: Base,
        config: Config,
        mounted: str,
    ) -> None:
        """`mounted` is the folder of objects that the repository borrows."""
        self._mounted = mounted
        self.store, self.layers, self.base, self.config = store, layers, base, config
        self.workdir = config.workdir.strip("/")
        self.git = InnerRepository(store, layers.view(stack, cached=True), f"{self.workdir}/.git")
        self._base_layers = stack[:base_depth]

    @cached_property
    def original(self) -> InnerRepository:
        """The repository as the worker wrote it."""
        view = self.layers.view(self._base_layers, cached=True)
        return InnerRepository(self.store, view, self.git.folder)

    @property
    def shared(self) -> SharedObjects | None:
        """What it borrows. None if an earlier release created the environment."""
        folder = Path(self._mounted).parent
        return self.store.shared(folder.name) if folder.parent.name == "shared" else None

    @cached_property
    def user_commits(self) -> dict[str, str]:
        """The tips of the user's history by their ids inside, each with the id that it has outside.

        The two differ where files are hidden, and for the commit with uncommitted work.
        """
        if self.config.files.hidden:
            tips = self.store.filtered_commits()
        else:
            tips = {commit: commit for commit in self.store.all_bases()}
        return tips | {self.original.head or self.base.start: self.base.commit}

    def was_written(self, path: str) -> bool:
        """Whether the workspace has a file there that is not the checkout's."""
        found, first = (
            git.view.find(f"{self.workdir}/{path}") for git in (self.git, self.original)
        )
        return found is not None and (first is None or found.source != first.source)

    @contextmanager
    def quarantine(self) -> Iterator[Quarantine]:
        with self.layers.draft() as folder:
            hides = bool(self.config.files.hidden)
            borrowed = self.shared or (None if hides else self.store.base)
            yield Quarantine(self.git, self.original.view, folder, borrowed, hides)

    def newest_user_commits(self, objects: Quarantine, tips: list[str]) -> list[str]:
        """Where the commits made inside join the user's history, by the ids inside."""
        own = objects.commits(tips, self.user_commits)
        reached = [*tips, *(parent for parents in own.values() for parent in parents)]
        return [commit for commit in dict.fromkeys(reached) if commit not in own]

    def private_work(self, tree: str) -> list[PrivateWork]:
        """Work in git that the files do not show. `tree` is the branch's, and holds those."""
        worktrees = _named("worktree", sorted(self.git.view.list(f"{self.git.folder}/worktrees")))
        found = [
            *_stashes(self.git),
            *self._side_refs(),
            *self._left_behind(),
            *worktrees,
            *self._only_staged(tree),
            *self._only_committed(tree),
        ]
        return [*found, *self._submodule_work()][:_MOST_NAMED]

    def _side_refs(self) -> Iterator[PrivateWork]:
        untouched = {*self.git.heads, *self.original.refs().values()}
        tips = {
            ref: oid
            for ref, oid in self.git.refs().items()
            if oid not in untouched and not ref.startswith(_NOT_OWN_WORK)
        }
        if not tips:
            return
        with self.quarantine() as objects:
            apart = objects.commits(tips.values(), [*self.git.heads, *self.user_commits])
            query = lines(f"{oid}^{{commit}}" for oid in tips.values())
            peeled = objects.unverified.run("cat-file", "--batch-check=%(objectname)", input=query)
        for ref, commit in zip(tips, peeled.decode().splitlines(), strict=True):
            if commit in apart:
                folder, _, name = ref.removeprefix("refs/").partition("/")
                kind = {"heads": "branch", "tags": "tag"}.get(folder)
                yield from _named(kind or "ref", [name if kind else ref])

    def _left_behind(self) -> Iterator[PrivateWork]:
        """Commits that were made on a detached HEAD, and that a checkout left with no ref."""
        left = dict(_LEFT_BEHIND.findall(self.git.read("logs/HEAD")))
        if not left:
            return
        with self.quarantine() as objects:
            named = [*self.git.heads, *self.git.refs().values(), *self.user_commits]
            apart = objects.commits(left, named)
        lost = (f"{commit[:10]} ({entry})" for commit, entry in left.items() if commit in apart)
        yield from _named("detached commit", lost)

    def _only_staged(self, tree: str) -> Iterator[PrivateWork]:
        """Versions in the index that are neither committed nor in the files."""
        index, first = self.git.find("index"), self.original.find("index")
        if not (index and self.git.head and self.git.is_clone):
            return
        if first and first.source == index.source:
            return
        listed = b""
        options = ("--cached", "-z", "--diff-filter=AMT", "--ita-invisible-in-index")
        with self.quarantine() as objects, suppress(Error):  # Git inside cannot read it either.
            self.git.copy_index(objects.unverified.folder)
            listed = objects.unverified.run("diff-index", *options, self.git.head)
        for path, _, new in _differences(listed):
            entry = self.store.trees.find(tree, path)
            if new and new[0] != SUBMODULE and (entry is None or entry.oid != new[1]):
                yield from _named("staged version of", [path_text(path)])

    def _only_committed(self, tree: str) -> Iterator[PrivateWork]:
        """Changes of the current branch's commits that the files were not made from.

        A file that was edited after its commit is newer work. One that is, or is staged, as it was
        before the commit has lost the change, or never got it because only the branch moved.
        """
        head = self.git.head
        if not (head and self.git.is_clone) or head in self.user_commits:
            return
        versions, staged = dict[bytes, list[_Version]](), dict[bytes, _Version]()
        with self.quarantine() as objects, suppress(Error):  # Git inside cannot read it either.
            git, own = objects.unverified, lines(objects.commits([head], self.user_commits))
            made = git.run("diff-tree", "--stdin", "--no-commit-id", "-r", "-z", input=own)
            for path, old, new in _differences(made):
                versions.setdefault(path, [old]).append(new)
            self.git.copy_index(git.folder)
            listed = git.run("diff-index", "--cached", "-z", head)
            staged = {path: new for path, _, new in _differences(listed)}
        for path, (*earlier, last) in versions.items():
            entry = self.store.trees.find(tree, path)
            now = (entry.mode, entry.oid) if entry and entry.mode != FOLDER else None
            if last in (now, earlier[0]) or (last and last[0] == SUBMODULE):
                continue
            if now in earlier or staged.get(path, last) in {*earlier} - {last}:
                yield from _named("committed change to", [path_text(path)])

    def _submodule_work(self) -> Iterator[PrivateWork]:
        git, top = self.git, f"{self.git.folder}/modules"
        for path, _ in git.view.walk(top):
            if path.endswith("/logs/HEAD"):
                module = InnerRepository(self.store, git.view, path.removesuffix("/logs/HEAD"))
                if "\tcommit" in module.read("logs/HEAD") or module.resolve("refs/stash"):
                    name = module.folder.removeprefix(f"{top}/").replace("/modules/", "/")
                    yield from _named("submodule", [name])


def _differences(raw: bytes) -> Iterator[tuple[bytes, _Version, _Version]]:
    """Each path of a raw diff, with its old and new version."""
    fields = raw.split(b"\0")
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old, new, _ = header.removeprefix(b":").split()
        yield (
            path,
            (old_mode, old.decode()) if int(old_mode) else None,
            (new_mode, new.decode()) if int(new_mode) else None,
        )


def _stashes(git: InnerRepository) -> Iterator[PrivateWork]:
    if git.resolve("refs/stash"):
        entries = git.read("logs/refs/stash").splitlines()[::-1] or [""]
        subjects = (entry.partition("\t")[2] for entry in entries)
        yield from _named("stash", (f"stash@{{{n}}} {text}" for n, text in enumerate(subjects)))


def _named(kind: str, names: Iterable[str]) -> Iterator[PrivateWork]:
    return (PrivateWork(kind, one_line(path_text(name), 100)) for name in names)
