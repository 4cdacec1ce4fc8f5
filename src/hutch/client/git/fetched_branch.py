"""An environment's branch, and how much of it the user has, as their repository is now.

The environment's own work leads from `start` to `tree`. `base_for` moves the start forward, file
by file, past what the user already has. What is pending leads from there to `tree`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from hutch.client.git import receipts, upstream
from hutch.client.git.file_merges import FileMerger, Version, merged_versions
from hutch.client.git.filters import CleanFilters
from hutch.client.git.repository import Repository
from hutch.client.git.taken import Contested, Past, committed_versions, taken_versions
from hutch.client.git.trees import (
    Entry,
    changes_in,
    differences,
    entries_at,
    merge_commits,
    merge_trees,
    read_trees_of,
    renames,
    resolve_as_ours,
    tree_of,
    with_entries,
)
from hutch.client.git.upstream import StepCommit
from hutch.client.git.working_files import staged_entries, with_working_files
from hutch.core.environments import Base

_MAX_OTHER_BRANCHES = 10


class FetchedBranch:
    """The branch at `tip`, compared with the user's `head`, which is None before any commit."""

    def __init__(
        self, repository: Repository, env: str, base: Base, tip: str, head: str | None
    ) -> None:
        self.repository = repository
        self.env, self.base, self.tip, self.head = env, base, tip, head
        self._bases: dict[str, str] = {}

    def against(self, head: str | None) -> "FetchedBranch":
        """The same branch, compared with another commit."""
        return FetchedBranch(self.repository, self.env, self.base, self.tip, head)

    @cached_property
    def tree(self) -> str:
        return tree_of(self.repository, self.tip)

    # What the graph of commits says

    @cached_property
    def _merge_bases(self) -> list[str]:
        read_trees_of(self.repository, filter(None, (self.tip, self.head, self.base.commit)))
        if self.head is None or self.head == self.base.commit:
            return [self.head] if self.head else []
        return self.repository.git("merge-base", "--all", self.head, self.tip, check=False).split()

    @property
    def merge_base(self) -> str | None:
        """The newest commit that both sides have."""
        return next(iter(self._merge_bases), None)

    @cached_property
    def steps(self) -> list[StepCommit]:
        """The branch's commits that `head` lacks, oldest first."""
        return upstream.step_commits(self.repository, self.tip, self.base.start, *self._merge_bases)

    @property
    def _origin(self) -> str:
        """The commit that `steps` follow."""
        return self.steps[0].parent if self.steps else self.tip

    @cached_property
    def upstream(self) -> list[str]:
        """The user's commits that the environment started from or took in, oldest first."""
        steps = upstream.step_commits(self.repository, self.tip, self.base.start)
        return [self.base.commit, *(commit for step in steps for commit in step.synced)]

    @cached_property
    def includes_uncommitted(self) -> bool:
        """Whether merging the branch as it is would commit the user's unfinished work."""
        return self._origin == self.base.dirty and not self._is_in_head(self._origin)

    @cached_property
    def _foreign(self) -> list[str]:
        """The user's commits that the branch holds and `head` lacks."""
        repository, base = self.repository, self.base
        held = [commit for step in self.steps for commit in step.synced]
        if self._origin == base.start and not self._is_in_head(base.commit):
            is_empty = tree_of(repository, base.commit) == tree_of(repository, None)
            if self.merge_base or not is_empty:
                held.insert(0, base.commit)
        return [commit for commit in held if not self._is_in_head(commit)]

    @cached_property
    def dropped(self) -> list[str]:
        """Those of them that the user has rewritten or given up."""
        return [
            commit
            for commit in self._foreign
            if not self._is_work(commit)
            and upstream.was_dropped(self.repository, commit, self.base, self._synced_from(commit))
        ]

    @property
    def carried(self) -> list[str]:
        """Those of them that come with the work, such as the commits of another branch."""
        return [commit for commit in self._foreign if commit not in self.dropped]

    @cached_property
    def _remains(self) -> list[str]:
        """The newest ancestor of each dropped commit that its branch still has."""
        repository, remains = self.repository, list[str]()
        for commit in self.dropped:
            names = self._synced_from(commit) if commit != self.base.commit else {self.base.ref}
            for ref in (f"refs/heads/{name}" for name in names):
                remains += repository.git("merge-base", commit, ref, check=False).split()
        return [commit for commit in remains if not self._is_in_head(commit)]

    @property
    def unreviewed(self) -> list[str]:
        """Those of them that are on none of the user's branches, such as another's steps."""
        return [
            commit
            for commit in self._foreign
            if not self._is_work(commit) and upstream.is_on_no_branch(self.repository, commit)
        ]

    def _is_in_head(self, commit: str) -> bool:
        bases = self._merge_bases
        return commit in bases or bool(bases and upstream.reaches(self.repository, bases, commit))

    def _merges_of(self, commit: str) -> list[str]:
        return [step.commit for step in self.steps if commit in step.synced]

    def _synced_from(self, commit: str) -> set[str]:
        return upstream.synced_branches(self.repository, self._merges_of(commit))

    def _is_work(self, commit: str) -> bool:
        """Whether a commit that was merged in is part of the work."""
        if any(upstream.is_migration(self.repository, each) for each in self._merges_of(commit)):
            return True
        steps = [step.commit for step in self.steps]
        return upstream.continues_steps(self.repository, commit, self.base, steps)

    @cached_property
    def start(self) -> str:
        """The tree that the environment's own changes start from."""
        repository, bases = self.repository, self._merge_bases
        if self.includes_uncommitted or self.dropped or not bases:
            return self._without_carried(self._users_share())
        if len(bases) == 1:
            return tree_of(repository, bases[0])
        merged = merge_commits(repository, *bases[:2])
        return resolve_as_ours(repository, merged, tree_of(repository, bases[0]))

    def _without_carried(self, share: str) -> str:
        """Undo the commits that come with the work, down to those that `head` has or dropped."""
        repository = self.repository
        for commit in reversed([*self.carried, *self._remains]):
            earlier = [it for it in self.dropped if not repository.is_ancestor(commit, it)]
            if self._is_work(commit) or not (others := [*filter(None, (self.head, *earlier))]):
                continue
            if floor := repository.git("merge-base", commit, *others, check=False):
                before = tree_of(repository, floor)
                undone = merge_trees(repository, tree_of(repository, commit), before, share)
                share = resolve_as_ours(repository, undone, before)
        return share

    def _users_share(self) -> str:
        """The branch's tree as it would be had the environment only synced, and changed nothing."""
        repository, share = self.repository, tree_of(self.repository, self._origin)
        known = [self._origin]
        for position, step in enumerate(self.steps):
            for commit in step.synced:
                is_kept = self._is_in_head(commit)
                if not is_kept and self._is_work(commit):
                    continue
                theirs = tree_of(repository, commit)
                if not is_kept:
                    # Work that it had taken from the environment is pending again without it.
                    earlier = FetchedBranch(repository, self.env, self.base, step.parent, commit)
                    earlier.start, earlier.steps = share, self.steps[:position]
                    undone = merge_trees(repository, earlier.base_for(theirs), share, theirs)
                    ours = entries_at(repository, share, undone.conflicts)
                    taken = differences(repository, share, earlier.base_for(theirs))
                    ours |= entries_at(repository, undone.tree, taken.keys() - ours.keys())
                    theirs = with_entries(repository, theirs, {p: ours[p] for p in taken})
                common = repository.git("merge-base", commit, *known, check=False) or None
                merged = merge_trees(repository, tree_of(repository, common), theirs, share)
                merged_share = resolve_as_ours(repository, merged, theirs)
                # A rebase inside leaves dropped commits out, and a merge keeps them.
                own = differences(repository, share, step.parent)
                off = differences(repository, merged_share, step.commit)
                users = entries_at(repository, theirs, off.keys() - own.keys())
                share = with_entries(
                    repository, merged_share, {p: e for p, e in users.items() if e == off[p].new}
                )
                known.append(commit)
        return share

    # The user's clean filters

    @cached_property
    def filters(self) -> CleanFilters:
        return CleanFilters(self.repository, self.start, self.tree)

    @cached_property
    def own_files(self) -> dict[str, Version]:
        """The files that the environment changed, as it has them."""
        changed = differences(self.repository, self.start, self.tree)
        return {path: each.new for path, each in changed.items()}

    @cached_property
    def stored_tree(self) -> str:
        """`tree`, after the user's clean filters."""
        return with_entries(self.repository, self.tree, self.filters.clean(self.own_files))

    @cached_property
    def filtered_paths(self) -> list[str]:
        """The paths that some step wrote without the clean filter that they should have."""
        written = [path for path, versions in self._versions.items() if any(versions)]
        return self.filters.filtered(written)

    # What the content says

    @cached_property
    def _versions(self) -> dict[str, list[Version]]:
        """What each file has been in the environment, newest first."""
        repository, versions = self.repository, defaultdict(list)
        own = {*self.own_files}
        plain = [step.commit for step in reversed(self.steps) if not step.synced]
        if len(self.steps) == len(plain) == 1 and self.start == tree_of(repository, self._origin):
            return {path: [entry] for path, entry in self.own_files.items()}
        for path, changed in changes_in(repository, plain):
            versions[path].append(changed.new)
        syncs = [f"{step.commit} {step.parent}" for step in reversed(self.steps) if step.synced]
        own |= versions.keys()
        for path, changed in changes_in(repository, syncs):
            if path in own:
                versions[path].append(changed.new)
        newest = entries_at(repository, self.tree, own - self.own_files.keys()) | self.own_files
        return {path: [*dict.fromkeys([newest[path], *versions[path]])] for path in own}

    @cached_property
    def _given(self) -> list[str]:
        steps = {step.commit for step in self.steps}
        return receipts.given_trees(self.repository, self.env, steps)

    @cached_property
    def _partial(self) -> dict[Version, list[Entry]]:
        steps = {step.commit for step in self.steps}
        return receipts.partial_versions(self.repository, self.env, steps) if self._given else {}

    def with_applied_hunks(self, base: str, ours: str) -> str:
        """The base, with those files of `ours` that are as an apply of some hunks left them."""
        edits = differences(self.repository, base, ours) if self._partial else {}
        applied = {
            path: each.new
            for path, each in edits.items()
            if any(each.new in self._partial.get(it, ()) for it in self._versions.get(path, ()))
        }
        return with_entries(self.repository, base, applied)

    def base_for(self, ours: str) -> str:
        """The base for a merge into `ours`: the start, plus the work that `ours` has already."""
        if ours not in self._bases:
            files = self._contested(ours)
            merger = FileMerger(self.repository)
            taken = taken_versions(merger, files, lambda paths: self._past(paths, ours))
            moved = {path: each for path, each in taken.items() if each != files[path].start}
            self._bases[ours] = with_entries(self.repository, self.start, self._as_synced(moved))
        return self._bases[ours]

    def _as_synced(self, taken: dict[str, Version]) -> dict[str, Version]:
        """Add to versions from before the last sync what the syncs brought, which is not work."""
        syncs = [position for position, step in enumerate(self.steps) if step.synced]
        if not (syncs and taken):
            return taken
        repository, (sync, *later) = self.repository, self.steps[syncs[-1] :]
        since = {*entries_at(repository, sync.commit, taken).items()}
        since |= {(p, each.new) for p, each in changes_in(repository, [s.commit for s in later])}
        since |= {(path, part) for path, whole in since for part in self._partial.get(whole, ())}
        if not (earlier := [path for path, _ in taken.items() - since]):
            return taken
        old, new = (entries_at(repository, each, earlier) for each in (self._origin, self.start))
        triples = {path: (old[path], taken[path], new[path]) for path in earlier}
        merged = merged_versions(repository, triples.values())
        return taken | {path: merged[each] for path, each in triples.items() if each in merged}

    def _contested(self, ours: str) -> dict[str, Contested]:
        repository = self.repository
        changed = differences(repository, self.start, ours)
        if not (paths := changed and changed.keys() & self._versions.keys()):
            return {}
        mine = {path: changed[path].new for path in paths}
        if gone := [path for path in paths if mine[path] is None and self._versions[path][0]]:
            moved = renames(repository, self.start, ours)
            mine |= {path: changed[moved[path]].new for path in gone if path in moved}
        if not self._given and any(not (mine[p] or self._versions[p][0]) for p in paths):
            # A file that both lack is no agreement if the environment only renamed it.
            theirs = renames(repository, self.start, self.tree)
            paths -= {
                old for old, new in theirs.items() if new not in changed and not mine.get(old)
            }
        filtered = set(self.filters.filtered(paths))
        files = {}
        for path in paths:
            versions = self._versions[path]
            if path in filtered:
                versions = [self.filters.clean({path: each}).get(path, each) for each in versions]
            versions = [each for it in versions for each in (it, *self._partial.get(it, ()))]
            files[path] = Contested(changed[path].old, mine[path], versions)
        return self._without_coincidences(files)

    def _without_coincidences(self, files: Mapping[str, Contested]) -> dict[str, Contested]:
        """The user may have done by themselves what the environment did and then took back.

        Undoing that for them needs evidence that they got it from the environment.
        """
        doubted = [p for p, f in files.items() if f.theirs[0] == f.start or None in f.theirs[1:]]
        if not doubted:
            return dict(files)
        repository = self.repository
        given = {each for t in self._given for each in entries_at(repository, t, doubted).items()}
        if self.head:
            squashes = receipts.naming(repository, self.env, self.head, f"^{self.tip}")
            given |= {(path, each.new) for path, each in changes_in(repository, squashes)}
        result = dict(files)
        for path in doubted:
            start, ours, (newest, *older) = files[path]
            kept = [each for each in older if (path, each) in given or (each and newest != start)]
            result[path] = Contested(start, ours, [newest, *kept])
        return result

    def _past(self, paths: Collection[str], ours: str) -> dict[str, Past]:
        repository, head = self.repository, self.head
        is_committed = ours == tree_of(repository, head)
        staged = {} if is_committed else staged_entries(repository, paths)
        committed: Mapping[str, Sequence[Version]] = {}
        resolved: Mapping[str, Mapping[Version, Version]] = {}
        if head:
            committed = committed_versions(repository, head, self._merge_bases, paths)
            if self._given:
                resolved = receipts.reworked(repository, self.env, head, set(paths))
        return {
            path: Past(
                [*([staged[path].entry] if path in staged else []), *committed.get(path, ())],
                resolved.get(path, {}),
            )
            for path in paths
        }

    @cached_property
    def head_base(self) -> str:
        """The base for a merge into `head`."""
        return self.base_for(tree_of(self.repository, self.head))

    def touched_paths(self) -> Collection[str]:
        """Every path that a merge or an apply of the branch could change."""
        if (
            len(self.steps) > 1
            and tree_of(self.repository, self.head) == self.start
            and not self._given
        ):
            return self.own_files.keys()  # Saves reading every step.
        undone = self._versions.keys() - self.own_files.keys()
        if undone:
            trees = (self.head_base, *self._given)
            undone &= {p for t in trees for p in differences(self.repository, self.start, t)}
        return self.own_files.keys() | undone

    @cached_property
    def working_tree(self) -> str:
        """The tree of `head`, with the user's files as they are wherever the branch has work."""
        head = tree_of(self.repository, self.head)
        return with_working_files(self.repository, head, self.touched_paths())

    @cached_property
    def working_base(self) -> str:
        """The base for a merge into the user's files as they are."""
        return self.base_for(self.working_tree)

    def is_fully_applied(self) -> bool:
        """Whether the user's files, or one of their branches, hold all of the work."""
        if self.tip == self.base.start or self.working_base == self.stored_tree:
            return True
        # A branch that never had a file says nothing about the work of taking it back.
        pending = differences(self.repository, self.working_base, self.stored_tree)
        if not pending.keys() <= self.own_files.keys():
            return False
        return any(each.head_base == each.stored_tree for each in self._likely_holders())

    def _likely_holders(self) -> "list[FetchedBranch]":
        """HEAD, the branch that the work was meant for, and the latest others."""
        repository, name = self.repository, self.base.ref
        heads = [repository.resolve(ref) for ref in (f"refs/heads/{name}", f"{name}@{{upstream}}")]
        if self._given:
            latest = ("--sort=-committerdate", f"--count={_MAX_OTHER_BRANCHES}")
            heads += repository.refs(*latest, f"--no-contains={self.tip}", "refs/heads").values()
        others = map(self.against, {head for head in heads if head and head != self.head})
        # A branch that holds the steps themselves may be one that `checkout` made, which goes too.
        return [self, *(each for each in others if each._origin == self._origin)]
