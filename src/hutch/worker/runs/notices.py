"""What people said and changed in an environment, for the agent that works there."""

import os
import re
from functools import cache

from msgspec.structs import replace

from hutch.core.comments import Comment, comments_text, whereabouts
from hutch.core.hunks import line_of, split_lines
from hutch.core.notices import notice_texts
from hutch.core.records import Step
from hutch.core.text import path_from_text
from hutch.errors import Damaged
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.transaction import between_commits, flush

_MAX_COMPARED_SIZE = 4 << 20


def take_notices(env: Environment) -> list[str]:
    """Each is given once."""
    if env.live.has_terminal:
        flush(env)
    if not env.notices:
        return []
    with between_commits(env):
        # In this order, `require_message_read` finds a message in one place or the other.
        env.update_metadata(last_notified=env.state.step)
        numbers, env.notices = env.notices, []
    steps = (env.history.read_step(env.state.record, n) for n in numbers)
    return notice_texts([with_current_lines(env, step) for step in steps])


def with_current_lines(env: Environment, step: Step) -> Step:
    """A message whose comments say where their lines are now, if they have moved."""
    comments, shown = step.details.get("comments"), step.details.get("commit", "")
    if not (comments and re.fullmatch("[0-9a-f]+", shown)):
        return step
    store = env.history.store

    @cache
    def lines(commit: str, path: str) -> list[str] | None:
        entry = store.trees.find(store.objects.tree_of(commit), os.fsencode(path_from_text(path)))
        if not entry:
            return None
        if len(contents := store.objects.read(entry.oid)) > _MAX_COMPARED_SIZE:
            raise _TooLarge
        return [line_of("context", raw, None, None).text for raw in split_lines(contents)]

    def remark_on(comment: Comment) -> str:
        try:
            then, now = (lines(commit, comment.path) for commit in (shown, env.state.commit))
        except (Damaged, _TooLarge):  # The comment still has its line's text.
            return ""
        return whereabouts(comment, then or [], now)

    text = comments_text(comments, step.details.get("text", ""), remark_on)
    return replace(step, explanation=text)


class _TooLarge(Exception):
    pass
