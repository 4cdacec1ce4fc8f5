"""What the page can ask for. `page/types.d.ts` has the same calls, as the page sees them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from posixpath import join
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.core.checks import Check
from hutch.core.comments import Comment
from hutch.core.text import path_text
from hutch.errors import Conflict, Error, UnmergedWork
from hutch.review import timeline
from hutch.review.board import Board, Overview
from hutch.review.colours import Colours
from hutch.review.file_diffs import DrawnLine, FileDiff, file_diff, whole_file
from hutch.review.notes import Draft, Edits, Look, Notes, NoteStore, Settings
from hutch.review.views import View, Views, newest_view
from hutch.sdk.activity import running_output
from hutch.sdk.changes import MergeResult, interdiff
from hutch.sdk.checkout_state import checkout_state
from hutch.sdk.checks import configured_checks
from hutch.sdk.deletion import delete_checked, losses_of
from hutch.sdk.environment import connection_of
from hutch.sdk.file_pairs import FilePair, file_pairs, line_counts
from hutch.sdk.project import Project
from hutch.sdk.refusals import RefusedHost, refused_hosts

_STEPS_AT_ONCE = 200
_MOST_HOSTS = 20


class Session(Struct, frozen=True):
    project: str
    chosen: Sequence[str]
    settings: Settings


class Opened(Struct, frozen=True):
    id: str
    step: int
    commit: str
    files: list[FilePair]
    last_look: int | None = None
    """The step of the snapshot that was shown before this one."""


class Checks(Struct, frozen=True):
    commands: dict[str, str]
    step: int | None
    """The last that ran them. The fields below are from its record."""
    commit: str | None
    verdicts: dict[str, str]
    output: str


class StoppedAtConflict(Struct, frozen=True):
    """Unlike a refusal, this has changed the user's files."""

    conflicts: str
    advice: list[str]


class AtStake(Struct, frozen=True):
    checked_step: int
    losses: list[str]
    files: list[FilePair]
    """The pending ones."""


class Api:
    def __init__(
        self,
        project: Project,
        chosen: Sequence[str],
        board: Board,
        notes: NoteStore,
        colours: Colours,
    ) -> None:
        self._project, self._chosen, self._board = project, chosen, board
        self._notes, self._colours, self._views = notes, colours, Views()

    # The list and the reader's own notes

    def session(self) -> Session:
        return Session(path_text(self._project.root.name), self._chosen, self._notes.settings())

    def overview(self, after: int | None) -> Overview:
        return self._board.overview(after)

    def save_settings(self, settings: Settings) -> None:
        self._notes.save_settings(settings)

    def notes(self, env: str) -> Notes:
        return self._notes.read(self._board.summary(env))

    def save_notes(self, env: str, edits: Edits) -> None:
        with self._notes.editing(self._board.summary(env)) as notes:
            edits.make_in(notes)

    # Diffs

    def open_changes(self, env: str, step: int | None) -> Opened:
        """The pending work as it is now, or as it was after a step."""
        found, summary = self._board.environment(env), self._board.summary(env)
        if step is None:
            view = newest_view(found)
        else:
            view = View(found, changes := found.changes(step), step, changes)
        commit, looks = view.changes.commit, self._notes.read(summary).looks
        if step is None and view.files and not (looks and looks[-1].commit == commit):
            with self._notes.editing(summary) as notes:
                looks = notes.looks = [*notes.looks[-1:], Look(view.step, commit)]
        earlier = [look.step for look in looks if look.commit != commit and look.step < view.step]
        return replace(self._opened(view), last_look=max(earlier, default=None))

    def open_range(self, env: str, after: int, last: int) -> Opened:
        """What some steps changed."""
        found = self._board.environment(env)
        changes = found.changes(last)
        return self._opened(View(found, changes, last, found.changes(after).to(changes)))

    def open_since(self, view: str, after: int) -> Opened:
        """What is new in a snapshot since an earlier step, apart from the user's own commits."""
        found = self._views.get(view)
        diff = interdiff(found.env.changes(after), found.changes)
        return self._opened(View(found.env, found.changes, found.step, diff))

    def open_comparison(self, env: str, other: str) -> Opened:
        view = newest_view(self._board.environment(other))
        view.diff = self._board.environment(env).changes().to(view.changes)
        return self._opened(view)

    def line_counts(self, view: str) -> list[tuple[int, int] | None]:
        found = self._views.get(view)
        counts = line_counts(found.diff)
        return [counts.get(pair.path) for pair in found.files]

    def file(self, view: str, index: int, is_asked_for: bool) -> FileDiff:
        found = self._views.get(view)
        return file_diff(found.diff, found.file(index), self._colours, is_asked_for=is_asked_for)

    def whole_file(self, view: str, index: int) -> list[DrawnLine]:
        found = self._views.get(view)
        return whole_file(found.diff, found.file(index), self._colours)

    def blame(self, view: str, index: int, line: int) -> int | None:
        found = self._views.get(view)
        return dict(enumerate(found.changes.blame(found.file(index).path), 1)).get(line)

    # Records

    def steps(self, env: str, first: int, last: int) -> list[timeline.Entry]:
        """The newest of them, if there are many."""
        steps = self._board.environment(env).steps(max(first, last - _STEPS_AT_ONCE + 1), last)
        return [timeline.entry_of(step) for step in steps]

    def step(self, env: str, step: int) -> timeline.Detail:
        return timeline.detail_of(self._board.environment(env), step)

    def running_output(self, env: str) -> str:
        return timeline.readable(running_output(self._board.environment(env)))

    def spent(self, env: str) -> object:
        return self._board.environment(env).budget().spent

    def threads(self, env: str) -> list[timeline.Thread]:
        return timeline.threads_of(self._board.environment(env))

    def refused_hosts(self, env: str) -> list[RefusedHost]:
        return refused_hosts(self._board.environment(env))[:_MOST_HOSTS]

    def checks(self, env: str) -> Checks:
        found = self._board.environment(env)
        commands = dict(configured_checks(connection_of(found)))
        if not (step := timeline.last_check(found)):
            return Checks(commands, None, None, {}, "")
        commit, verdicts = step.details.get("commit"), step.details.get("checks", {})
        return Checks(commands, step.step, commit, verdicts, timeline.readable(step.output))

    # Acting on a snapshot

    def comment(self, view: str, drafts: dict[str, Draft], message: str) -> list[str]:
        """Returns notes, such as that no agent is there to read it."""
        found = self._views.get(view)
        comments = [Comment(**asdict(draft)) for draft in drafts.values()]
        step = found.changes.comment(comments, message) if comments else found.env.say(message)
        # The page removes them too, and a failure here must not make it send them again.
        with suppress(Error, OSError):
            self.save_notes(found.env.id, Edits(dict.fromkeys(drafts), message=""))
        return step.notes

    def apply(
        self, view: str, into: str, files: list[int] | None, hunks: list[str]
    ) -> MergeResult | StoppedAtConflict:
        """`into` is the branch that the page named. Without `files`, all of it."""
        found = self._views.get(view)
        changes = found.to_take()
        apply = partial(changes.apply, into=into)
        if files is None:
            return self._take(apply)
        pairs = [found.file(index) for index in files]
        paths = {path for pair in pairs for path in (pair.path, pair.old_path) if path}
        # Where a file and a folder replace each other, the path would choose both.
        folders = {it for p in found.files for it in accumulate(p.path.split("/")[:-1], join)}
        by_hunks = [hunk.id for path in paths & folders for hunk in changes.hunks(path)]
        return self._take(lambda: apply(sorted(paths - folders), hunks=[*hunks, *by_hunks]))

    def merge(
        self,
        view: str,
        into: str,
        how: Literal["merge", "squash", "rebase"],
        message: str,
        check: bool,
    ) -> MergeResult | StoppedAtConflict:
        changes = self._views.get(view).to_take()
        return self._take(
            lambda: changes.merge(
                squash=how == "squash",
                rebase=how == "rebase",
                message=message.strip() or None,
                check=check,
                into=into,
            )
        )

    def check(self, view: str) -> list[Check]:
        found = self._views.get(view)
        results = found.env.check(step=found.step)
        return [replace(each, output=timeline.readable(each.output)) for each in results]

    # Acting on an environment

    def pause(self, env: str, paused: bool) -> None:
        found = self._board.environment(env)
        (found.pause if paused else found.resume)()

    def allow(self, env: str, rule: str) -> None:
        self._board.environment(env).allow(rule)

    def say(self, env: str, text: str) -> list[str]:
        return self._board.environment(env).say(text).notes

    def fork(self, env: str, step: int, title: str) -> str:
        return self._board.environment(env).fork(step, title=title.strip() or None).id

    def rewind(self, env: str, step: int) -> list[str]:
        return self._board.environment(env).rewind(step).notes

    def losses(self, env: str) -> AtStake:
        found = self._board.environment(env)
        step, under_way, work = losses_of(connection_of(found))
        return AtStake(step, [*under_way, *work], file_pairs(found.changes()) if work else [])

    def discard(self, env: str, checked_step: int) -> None:
        """Refused if there is work that `losses` did not look at."""
        try:
            delete_checked(connection_of(self._board.environment(env)), checked_step)
        except UnmergedWork as error:
            error.hint = (
                "Cancel, and choose Discard again to see what it has now. "
                f"If it never rests, run `hutch delete {env} --force` in a terminal."
            )
            raise

    def _take(self, take: Callable[[], MergeResult]) -> MergeResult | StoppedAtConflict:
        before = checkout_state(self._project).unfinished
        try:
            return take()
        except Conflict as error:
            after = checkout_state(self._project).unfinished
            if after == before or not (after and after.conflicts):
                raise
            return StoppedAtConflict(after.conflicts, (error.hint or "").split("\n"))
        finally:
            self._board.refresh()

    def _opened(self, view: View) -> Opened:
        return Opened(self._views.add(view).id, view.step, view.changes.commit, view.files)
