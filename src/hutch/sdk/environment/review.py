"""Looking at an environment's work, and taking it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from hutch.core.records import Step
from hutch.errors import Conflict, Damaged, NotFound
from hutch.sdk.arguments import check_type
from hutch.sdk.environment.timeline import Timeline

# The git machinery is imported on use: running a command needs none of it.
if TYPE_CHECKING:
    from hutch.client.git.merge import Taken
    from hutch.client.git.work import Work
    from hutch.sdk.changes import Changes, Paths
    from hutch.wire.messages.git import Tips

_SYNC_ATTEMPTS = 5


class Review(Timeline):
    def changes(self, step: int | None = None) -> "Changes":
        """The work that the user has not taken yet, as it is now or was after a step."""
        from hutch.sdk.changes import Changes

        return Changes(self, self._work("HEAD", step))

    def diff(self, *, stat: bool = False, color: bool = False) -> str:
        """The work that the user has not taken yet, as a unified diff."""
        return self.changes().diff(stat=stat, color=color)

    def merge(
        self,
        *,
        squash: bool = False,
        message: str | None = None,
        hooks: bool = False,
        allow_markers: bool = False,
    ) -> "Taken":
        """Commit the work on the user's current branch. Their uncommitted edits are kept."""
        return self.changes().merge(
            squash=squash, message=message, hooks=hooks, allow_markers=allow_markers
        )

    def apply(self, paths: "Paths | None" = None, *, hooks: bool = False) -> "Taken":
        """Stage the work, or chosen paths of it, in the user's checkout."""
        return self.changes().apply(paths, hooks=hooks)

    def checkout(self, branch: str | None = None, *, hooks: bool = False) -> str:
        """Switch the user's checkout to a branch with the work. Returns the branch's name."""
        from hutch.client.git.branches import check_out

        check_type("branch", branch, str | None)
        repository, tips = self.project.repository, self._fetch()
        with repository.locked("checkout"):
            return check_out(repository, self.id, tips.commit, branch, hooks=hooks)

    def sync(self, ref: str | None = None, *, explanation: str = "") -> list[Step]:
        """Bring in the user's newer commits: a step for each ref that has some.

        By default they come from the environment's checkouts and from the branch it started from.
        A conflict stays in the files as markers, and in the step's `details["conflicts"]`.
        """
        from hutch.client.git.sync import sources

        check_type("ref", ref, str | None)
        repository = self.project.repository
        if ref is not None and repository.resolve(ref) is None:
            raise NotFound(
                f"{ref!r} is not a commit in this repository",
                hint="Give a branch, a tag or a commit's id.",
            )
        refs = [ref] if ref else sources(repository, self.id, self.inspect().base)
        return [step for each in refs if (step := self._sync(each, explanation))]

    def has_unmerged_work(self) -> bool:
        """Whether deleting the environment would lose changes to the project's files."""
        from hutch.client.git.branches import is_on_a_lasting_branch
        from hutch.core.record_format import IN_SUBMODULE
        from hutch.wire.messages.git import ListLeftOut

        repository, work = self.project.repository, self._work("HEAD")
        if (repository.root / ".gitmodules").exists() and any(
            IN_SUBMODULE in note for note in self.call(self.request(ListLeftOut))
        ):
            return True
        if work.tip == work.base.start:
            return False
        return not (is_on_a_lasting_branch(repository, self.id, work.tip) or work.is_all_taken())

    @contextmanager
    def leaving(self) -> Iterator[None]:
        """Around a deletion: keep the records of merged work, then remove refs and branches."""
        from hutch.client.git import archive, branches, transfer
        from hutch.client.git.refs import branch_ref, taken_ref

        repository = self.project.repository
        known = repository.refs(branch_ref(self.id), taken_ref(self.id))
        tip = known.get(branch_ref(self.id))
        if taken_ref(self.id) in known or (
            tip
            and tip != self.inspect().base.start
            and branches.is_on_a_lasting_branch(repository, self.id, tip)
        ):
            # A damaged environment must still be deletable.
            with suppress(Damaged):
                archive.keep(repository, self.id, self._fetch())
        yield
        transfer.drop(repository, self.id)
        for name in branches.release(repository, self.id, tip) if tip else ():
            self.project.progress(f"The branch {name} stays: it is in use or has commits of yours.")

    def _fetch(self) -> "Tips":
        from hutch.client.git.transfer import fetch

        return fetch(self.project.repository, self.connection, self.id, settle=True)

    def _work(self, against: str, step: int | None = None) -> "Work":
        from hutch.client.git.work import Work

        repository, tips = self.project.repository, self._fetch()
        tip = tips.commit if step is None else self._commit_after(step) or tips.base.start
        return Work(repository, self.id, tips.base, tip, repository.resolve(against))

    def _commit_after(self, number: int) -> str | None:
        """None if no step had made one yet."""
        check_type("step", number, int)
        if not 0 <= number <= (last := self.inspect().step):
            raise NotFound(f"{self.id} has no step {number}", hint=f"Its steps are 0 to {last}.")
        commit = None
        for step in self.steps(last=number):
            commit = step.commit or commit
        if commit and not self.project.repository.resolve(commit):
            raise NotFound(
                f"step {number} of {self.id} is no longer on its branch",
                hint=f"`hutch fork {self.id}@{number}` gives it a branch of its own.",
            )
        return commit

    def _sync(self, ref: str, explanation: str) -> Step | None:
        from hutch.client.git.sync import merged_with
        from hutch.client.git.transfer import send_commit
        from hutch.core.text import path_text
        from hutch.wire.messages.git import Sync

        repository = self.project.repository
        for _ in range(_SYNC_ATTEMPTS):
            work = self._work(ref)
            if work.head is None or work.head == work.shared:
                return None
            result = merged_with(work, ref)
            merged = repository.note(result.tree, work.tip, work.head)
            send_commit(repository, self.connection, merged, known=[work.tip], users=work.head)
            request = self.request(
                Sync,
                ref=path_text(ref),
                ours=work.tip,
                theirs=work.head,
                merged=merged,
                conflicts=[path_text(path) for path in result.conflicts],
                explanation=explanation,
            )
            if step := self.call(request):
                self._fetch()
                return step
        raise Conflict(
            f"{self.id} kept changing while it was being synced",
            hint=f"Run `hutch pause {self.id}`, sync, and then `hutch resume {self.id}`.",
        )
