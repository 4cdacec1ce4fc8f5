"""The diffs that pages are showing. Each holds its snapshot, so what is taken is what was shown."""

import secrets
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cached_property

from hutch.core.summaries import short_list
from hutch.errors import InvalidInput, NotFound, Refused
from hutch.sdk.changes import Changes
from hutch.sdk.diffs import Diff
from hutch.sdk.environment import Environment
from hutch.sdk.file_pairs import FilePair, file_pairs, unshown_files

_MOST_VIEWS = 100


@dataclass
class View:
    env: Environment
    changes: Changes
    step: int
    """The last step that `changes` is known to hold."""
    diff: Diff
    """`changes` itself, or a difference that leads to its files."""
    id: str = field(default_factory=secrets.token_urlsafe)

    @cached_property
    def files(self) -> list[FilePair]:
        return file_pairs(self.diff)

    def file(self, index: int) -> FilePair:
        if not 0 <= index < len(self.files):
            raise NotFound(f"the diff has no file number {index}")
        return self.files[index]

    def to_take(self) -> Changes:
        """Work that the user took and then undid is pending again, but is not on the page."""
        if self.diff is not self.changes:
            raise InvalidInput("a comparison cannot be taken", hint="Show all changes first.")
        if unshown := unshown_files(self.env.changes(self.step), self.changes):
            raise Refused(
                f"your checkout changed, so the diff of {short_list(unshown, 5)} is out of date",
                hint="Reload the page, and look again.",
            )
        return self.changes


def newest_view(env: Environment) -> View:
    changes, details = env.changes(), env.inspect()
    step = details.step
    if details.commit != changes.commit:  # The agent was quicker.
        step = max((it.step for it in env.steps() if it.commit == changes.commit), default=0)
    return View(env, changes, step, changes)


class Views:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._views = OrderedDict[str, View]()

    def add(self, view: View) -> View:
        with self._lock:
            self._views[view.id] = view
            if len(self._views) > _MOST_VIEWS:
                self._views.popitem(last=False)
        return view

    def get(self, id: str) -> View:
        with self._lock:
            if id not in self._views:
                raise NotFound("this diff is no longer held", hint="Reload the page.")
            self._views.move_to_end(id)
            return self._views[id]
