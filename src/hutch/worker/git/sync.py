"""Working out what a merge or a rebase leaves in the repository inside.

It happens in a scratch repository, and the results are copied in. So it needs no git in the image,
runs no hook from inside, and can update files that are read-only there.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from hutch.core.environments import Identity
from hutch.errors import Error, Refused
from hutch.wire.messages.git import Sync
from hutch.worker.git.bare import BareRepository, lines
from hutch.worker.git.clone import Clone
from hutch.worker.git.conflicts import Stages, has_markers, parse_stages, unmerged
from hutch.worker.git.inner_repository import Quarantine
from hutch.worker.git.objects import Objects
from hutch.worker.git.origin import FilteredOrigin, bundle, is_ref_name, origin_of
from hutch.worker.git.own_commits import OwnCommits
from hutch.worker.git.private_git import PRIVATE_ORIGIN
from hutch.worker.git.trees import FILE, PROGRAM, SUBMODULE, TreeEditor, Trees
from hutch.worker.git.upstream import merges_on

_REBASE_STATE = ("rebase-merge/*", "REBASE_HEAD", "MERGE_MSG", "AUTO_MERGE")


@dataclass
class Outcome:
    tree: str
    """The branch's new tree, with conflict markers and hidden files."""
    stages: Stages
    git_files: dict[str, bytes | Path] = field(default_factory=dict)
    """What to write in the git folder, in order. A path is a file to copy."""
    has_committed: bool = False
    """Whether uncommitted work was committed first."""


class Synchronizer:
    def __init__(
        self, clone: Clone, quarantine: Quarantine, request: Sync, author: Identity, title: str
    ) -> None:
        self._clone, self._request, self._author, self._title = clone, request, author, title
        self._store, self._git, self._hidden = clone.store, clone.git, clone.config.files.hidden
        self._scratch = quarantine.verified(clone.git.heads, clone.user_commits)
        self._joins = clone.newest_user_commits(quarantine, clone.git.heads)
        self._objects = Objects(self._scratch, clone.layers.inode_pool)
        self._outcome = Outcome(self._store.objects.tree_of(request.merged), {})

    def run(self, secrets: list[bytes]) -> Outcome:
        request, outcome = self._request, self._outcome
        with closing(self._objects):
            if request.rebase:
                OwnCommits(self._clone, secrets).check(self._scratch)
            self._bring_history()
            ours, theirs = self._commit_uncommitted(), self._users_commit()
            head = self._rebase(ours, theirs) if request.rebase else self._merge(ours, theirs)
        objects = {
            str(path.relative_to(self._scratch.folder)): path
            for path in self._scratch.objects.glob("??/*")
        }
        outcome.git_files = {**objects, **outcome.git_files, "ORIG_HEAD": lines([ours])}
        branch = self._git.head_ref or "HEAD"
        if outcome.stages and request.rebase:
            self._set_ref(branch, ours)
            branch = "HEAD"
        self._set_ref(branch, head)
        self._update_origin(theirs)
        return outcome

    def _bring_history(self) -> None:
        """Commits that `origin` does not show go into this repository, where no other sees them."""
        store, shared, request = self._store, self._clone.shared, self._request
        if self._hidden:
            return
        if shared is None:
            # A new image gives an earlier release's environment the objects of its origin.
            base, config = self._clone.base, self._clone.config
            if request.is_branch and request.ref == base.ref:
                store.share(origin_of(store, base, config, self._author).shared, [request.theirs])
            return
        store.share_submodules(shared, request.merged)
        merge = next(merges_on(store, request.ours, self._clone.base.start), None)
        # `_catch_up` needs the last merge, unless it is a pulled one of somebody else's commits.
        wanted = [request.theirs, *store.base.held([merge.theirs] if merge else [])]
        if wanted := [commit for commit in wanted if not shared.has(commit)]:
            known = (f"^{commit}" for commit in shared.tips())
            _copy_objects(store.work, self._scratch, [*wanted, *known])

    def _commit_uncommitted(self) -> str:
        """Then `--abort` has a commit to go back to, and a conflict has two whole sides."""
        head, *merging = self._git.heads
        tree = self._visible(self._request.ours)
        if merging:
            message = self._git.read("MERGE_MSG").partition("\n")[0] or "Merge"
            head = self._commit(self._resolved_merge(tree), [head, *merging], message)
        else:
            head = self._catch_up(head)
        if tree == self._objects.tree_of(head):
            return head
        self._outcome.has_committed = True
        return self._commit(tree, [head], self._title or "Work in progress")

    def _catch_up(self, head: str) -> str:
        """Merge the commit of the user's that only the files have, so it is not taken for work.

        That is so in a pulled environment, and after a sync by an earlier release.
        """
        store, scratch = self._store, self._scratch
        merge = next(merges_on(store, self._request.ours, self._clone.base.start), None)
        if merge is None or not scratch.held([merge.theirs]) or self._has(head, merge.theirs):
            return head
        with scratch.start("merge-base", head, merge.theirs) as git:
            common = git.communicate()[0].decode().strip()
        if not common:
            return head
        self._joins = [*(each for each in self._joins if each != common), merge.theirs]
        if common == head:
            return merge.theirs
        trees, tree_of = Trees(self._objects), self._objects.tree_of
        editor = TreeEditor(trees, tree_of(head))
        for path, old, new in trees.changed_files(tree_of(common), tree_of(merge.theirs)):
            if trees.find(tree_of(head), path) == old:
                editor.set(path, new)
        parents = [head, merge.theirs]
        return self._objects.write_commit(editor.write(), parents, self._author, "Merge")

    def _has(self, tip: str, commit: str) -> bool:
        return not self._scratch.run("rev-list", "-1", commit, f"^{tip}")

    def _resolved_merge(self, tree: str) -> str:
        """The tree of the merge under way, without later work, which a rebase would drop."""
        store, clone = self._store, self._clone
        merge = next(merges_on(store, self._request.ours, clone.base.start), None)
        merging = [clone.user_commits.get(commit, commit) for commit in self._git.heads[1:]]
        if merge is None or merging != [merge.theirs]:
            raise Refused(
                "a merge is under way inside the environment",
                hint="Run `git commit` or `git merge --abort` there, then sync again.",
            )
        merged, stages = self._visible(merge.commit), unmerged(clone)
        editor = TreeEditor(store.trees, merged)
        for path, old, new in store.trees.changed_files(merged, tree):
            is_file = old and old.mode in (FILE, PROGRAM)
            if path in stages or (old and is_file and has_markers(store.objects.read(old.oid))):
                editor.set(path, new)
        return editor.write()

    def _users_commit(self) -> str:
        """Where files are hidden, a commit without them follows the last such commit."""
        real = self._request.theirs
        if not self._hidden:
            return real
        clone = self._clone
        origin = FilteredOrigin(self._store, clone.base, self._hidden, self._author)
        is_shown = self._request.is_branch and self._request.ref == clone.base.ref
        if is_shown and clone.shared and origin.exists():
            return origin.advance(real)
        commit = self._commit(self._visible(real), self._joins, f"The files of {real}")
        self._store.add_filtered_commit(commit, real)
        return commit

    def _merge(self, ours: str, theirs: str) -> str:
        """The client has merged the trees, since it knows what the user has of the work."""
        request, outcome = self._request, self._outcome
        tree, message = self._visible(request.merged), f"Merge {request.ref}"
        if not request.conflicts:
            if self._has(theirs, ours) and tree == self._objects.tree_of(theirs):
                return theirs
            return self._commit(tree, [ours, theirs], message)
        outcome.stages = parse_stages(request.stages)
        versions = (entry for each in outcome.stages.values() for entry in each.values())
        self._copy_in([tree, *(entry.oid for entry in versions if entry.mode != SUBMODULE)])
        outcome.git_files |= {
            "MERGE_HEAD": lines([theirs]),
            "MERGE_MODE": b"",
            "MERGE_MSG": lines([message]),
            "AUTO_MERGE": lines([tree]),
        }
        return ours

    def _rebase(self, ours: str, theirs: str) -> str:
        scratch, outcome, store = self._scratch, self._outcome, self._store
        # Git checks out only the files that are in conflict.
        (scratch.folder / "info").mkdir()
        (scratch.folder / "info/sparse-checkout").write_text("!/*\n")
        (scratch.folder / "HEAD").write_text(f"{ours}\n")
        (scratch.folder / "files").mkdir()
        self._in_work_tree("read-tree", "-m", "-u", "HEAD")
        try:
            self._in_work_tree("rebase", "--merge", "--onto", theirs, self._fork_point() or theirs)
        except Error:
            outcome.stages = parse_stages(self._in_work_tree("ls-files", "--unmerged", "-z"))
            if not outcome.stages:
                raise
            for path in (each for name in _REBASE_STATE for each in scratch.folder.glob(name)):
                outcome.git_files[str(path.relative_to(scratch.folder))] = path
            name = self._git.head_ref or "detached HEAD"
            outcome.git_files["rebase-merge/head-name"] = lines([name])
        result = "AUTO_MERGE" if outcome.stages else "HEAD"
        head, tree = scratch.run("rev-parse", "HEAD", f"{result}^{{tree}}").decode().split()
        versions = (entry for each in outcome.stages.values() for entry in each.values())
        wanted = [tree, *(entry.oid for entry in versions if entry.mode != SUBMODULE)]
        _copy_objects(scratch, store.work, [*wanted, f"^{theirs}^{{tree}}"])
        editor = TreeEditor(store.trees, tree)
        for hidden, entry in store.visible_trees.hidden(outcome.tree, self._hidden):
            editor.set(hidden, entry)
        outcome.tree = editor.write()
        return head

    def _fork_point(self) -> str | None:
        """As in `git pull --rebase`, commits that the user has rewritten are not replayed."""
        clone = self._clone
        if self._hidden:
            return self._joins[0] if len(self._joins) == 1 else None
        if self._request.ref != clone.base.ref:
            return None
        joins = [clone.user_commits.get(commit, commit) for commit in self._joins]
        earlier = (clone.base.commit, self._git.resolve(f"refs/remotes/origin/{clone.base.ref}"))
        return joins[0] if len(joins) == 1 and joins[0] in earlier else None

    def _in_work_tree(self, *args: str) -> bytes:
        folder = self._scratch.folder / "files"
        settings = ("-c", "core.bare=false", "-c", "core.sparseCheckout=true")
        variables = {
            "GIT_WORK_TREE": str(folder),
            "GIT_COMMITTER_NAME": self._author.name or "Hutch",
            "GIT_COMMITTER_EMAIL": self._author.email,
        }
        return self._scratch.run(*settings, *args, variables=variables, cwd=folder)

    def _update_origin(self, theirs: str) -> None:
        request, files = self._request, self._outcome.git_files
        if not self._hidden and self._store.shallow:
            files["shallow"] = lines(self._store.shallow)
        if request.is_branch and is_ref_name(request.ref):
            self._set_ref(f"refs/remotes/origin/{request.ref}", theirs)
            if self._git.find(PRIVATE_ORIGIN):
                refs = {f"refs/heads/{request.ref}": theirs}
                files[PRIVATE_ORIGIN] = bundle(refs, self._store.objects.algorithm)

    def _set_ref(self, ref: str, commit: str) -> None:
        self._outcome.git_files[ref] = lines([commit])

    def _visible(self, commit: str) -> str:
        return self._store.visible_trees.without_hidden(
            self._store.objects.tree_of(commit), self._hidden
        )

    def _commit(self, tree: str, parents: list[str], message: str) -> str:
        self._copy_in([tree])
        return self._objects.write_commit(tree, parents, self._author, message)

    def _copy_in(self, objects: list[str]) -> None:
        known = self._visible(self._clone.base.start if self._hidden else self._request.theirs)
        _copy_objects(self._store.work, self._scratch, [*objects, f"^{known}"])


def _copy_objects(source: BareRepository, target: BareRepository, revisions: Iterable[str]) -> None:
    with target.stream_to("unpack-objects", "-q") as sink:
        sink.writelines(source.pack(revisions))
