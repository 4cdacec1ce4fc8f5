"""Which environments a command can mean when the user names none."""

from hutch.core.environments import Summary
from hutch.core.text import one_line
from hutch.errors import NotFound
from hutch.sdk.project import Project, context_of


def default_candidates(project: Project, *, or_behind: bool = False) -> list[Summary]:
    """The environments whose work builds on HEAD. Raises `NotFound` if there are none.

    With `or_behind`, those that started earlier in HEAD's history are the fallback.
    """
    if not (summaries := project.list()):
        raise NotFound("this repository has no environments", hint="`hutch create` makes one.")
    repository = context_of(project).repository
    head = repository.resolve("HEAD")
    candidates = [
        each
        for each in summaries
        if head is None or head == each.base_commit or repository.is_ancestor(head, each.commit)
    ]
    if or_behind and head and not candidates:
        candidates = [each for each in summaries if repository.is_ancestor(each.base_commit, head)]
    if not candidates:
        raise NotFound("no environment builds on the current commit", hint=naming_hint(summaries))
    return candidates


def naming_hint(summaries: list[Summary]) -> str:
    return "Name one: " + one_line(", ".join(each.id for each in summaries), 300)
