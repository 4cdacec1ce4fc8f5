"""What happened in an environment, and doing it again."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

from hutch.core.records import Step
from hutch.records.reader import Records, check_range
from hutch.sdk.environment.base import Handle
from hutch.wire.messages.environments import Changed, Watch
from hutch.wire.messages.git import ReadAttachment, ReadSteps

if TYPE_CHECKING:
    from hutch.records.promotion.proposal import Proposal
    from hutch.records.replay.replayer import Repeated
    from hutch.records.replay.session import Replay
    from hutch.records.why import Origin
    from hutch.sdk.environment import Environment
    from hutch.sharing.pull_requests import PullRequest
    from hutch.sharing.push import Pushed


class Timeline(Handle, Records):
    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        """Oldest first. A record that is damaged, or too new, has the kind `unreadable`."""
        check_range(first, last)
        with self.connection.open(self.request(ReadSteps, first=first, last=last)) as call:
            yield from call.items(Step)

    def follow(self, first: int = 0) -> Iterator[Step]:
        """The steps so far, then each new one, until the environment is deleted."""
        with self.connection.open(Watch(project=self.project.repository.id)) as call:
            for change in call.items(Changed):
                if change.env != self.id:
                    continue
                if change.summary is None:
                    return
                if change.summary.step >= first:
                    yield from self.steps(first, change.summary.step)
                    first = change.summary.step + 1

    def attachment(self, step: int, name: str) -> bytes:
        """A step's `stdout`, `stderr` or `stdin`; empty if it has none."""
        request = self.request(ReadAttachment, step=step, name=name)
        return self.exchange(request, lambda call: b"".join(call.chunks()))

    def why(self, path: str, *, step: int | None = None) -> "Origin":
        """How a file came to be, now or after a step. A relative path starts at the workspace."""
        from hutch.records.why import trace

        return trace(self._whole, path, step)

    def replay(
        self,
        *,
        last: int | None = None,
        on_ref: str | None = None,
        keep: bool = False,
        name: str | None = None,
        keep_going: bool = False,
        fresh: bool = False,
        confirm: Callable[[str], bool] | None = None,
        on_step: "Callable[[Repeated], object] | None" = None,
    ) -> "Replay":
        """Run the steps again in a clean environment, up to the first that comes out otherwise.

        A step that wrote to the outside runs only if `confirm` agrees to the question that it is
        given. The new environment is thrown away, unless `keep` or `name` is given.
        """
        from hutch.records.replay.session import replay

        return replay(
            self._whole,
            last=last,
            on_ref=on_ref,
            keep=keep or name is not None,
            name=name,
            keep_going=keep_going,
            fresh=fresh,
            confirm=confirm or (lambda question: False),
            on_step=on_step or (lambda step: None),
        )

    def promote(self) -> "Proposal":
        """Propose the steps that changed the system as set-up. `prove` and `write` follow."""
        from hutch.records.promotion.proposal import propose

        return propose(self._whole)

    def report(self) -> str:
        """The timeline and the diffs as one self-contained HTML page."""
        from hutch.records.report import render_report

        return render_report(self._whole)

    def push(
        self,
        remote: str | None = None,
        *,
        checkpoint: str | None = None,
        force: bool = False,
        hooks: bool = False,
    ) -> "Pushed":
        """Send branch, records and config to a git remote, and the file system to `checkpoint`."""
        from hutch.sharing.push import push

        return push(self._whole, remote, checkpoint, force, hooks)

    def pull_request(
        self,
        *,
        title: str | None = None,
        base: str | None = None,
        branch: str | None = None,
        remote: str | None = None,
        program: str | None = None,
        draft: bool = False,
        checks: bool = True,
        dry_run: bool = False,
        hooks: bool = False,
        allow_markers: bool = False,
    ) -> "PullRequest":
        """Push the work as one commit, and open or update a request with `gh` or `glab`."""
        from hutch.sharing.pull_requests import prepare, submit

        request = prepare(self._whole, title, base, branch, checks, allow_markers)
        return request if dry_run else submit(self._whole, request, remote, program, draft, hooks)

    @property
    def _whole(self) -> "Environment":
        return cast("Environment", self)

    def _as_shown(self, commit: str) -> str:
        from hutch.client.git import transfer, trees
        from hutch.core.patterns import Patterns

        repository = self.project.repository
        if not repository.resolve(commit):
            transfer.fetch(repository, self.connection, self.id)
        # A sync brings the user's own commits, and those may change hidden files.
        if self.caller.is_person or not (hidden := self.inspect().config.files.hidden):
            return commit
        before, after = (trees.tree_of(repository, each) for each in (f"{commit}^", commit))
        return trees.without_changes_to(repository, before, after, Patterns(hidden))
