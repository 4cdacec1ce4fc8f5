"""What adapters share: finding the environment that they were given, and paths inside it."""

import errno
import os
import posixpath
from typing import TypeAlias, TypeVar

import hutch
import hutch.aio
from hutch.core.records import Actor, Caller
from hutch.errors import FileNotFound, InvalidInput, NotAFolder, NotFound, OverBudget, Paused

Place: TypeAlias = hutch.Project | hutch.Environment | hutch.aio.Project | hutch.aio.Environment
"""An environment to work in, or a project to make environments in."""

OWN_USER = ""
"""For file operations: act with the permissions of whoever runs the environment's commands."""

MOST_LINKS = 40

HELD = (Paused, OverBudget)
"""The errors for a step that the user does not let an agent make now."""

E = TypeVar("E", hutch.Environment, hutch.aio.Environment)


def blocking(place: Place) -> hutch.Project | hutch.Environment:
    if isinstance(place, hutch.aio.Project | hutch.aio.Environment):
        return place.blocking
    if not isinstance(place, hutch.Project | hutch.Environment):
        raise InvalidInput(
            f"expected a project or an environment, not {type(place).__name__}",
            hint="Get one from `hutch.open()` or `hutch.scratch()`.",
        )
    return place


def as_agent(env: E, framework: str) -> E:
    """Its steps are recorded as an agent's, and are held to an agent's rules, such as `pause`."""
    return env.acting_as(Caller(Actor.AGENT, framework)) if env.caller.is_person else env


def find(place: hutch.Project | hutch.Environment, id: str) -> hutch.Environment:
    """The environment of exactly this id. A stored id must not lead to another by its prefix."""
    env = place if isinstance(place, hutch.Environment) else place.get(id)
    if env.id != id:
        raise NotFound(f"there is no environment {id!r} here")
    if env is place:
        env.inspect()  # It may have been deleted since it was passed in.
    return env


def is_lost(error: BaseException) -> bool:
    """Whether an operation on an environment failed because the environment was deleted."""
    return isinstance(error, NotFound) and not isinstance(error, FileNotFound)


def raise_if_deleted(env: hutch.Environment, result: hutch.Result) -> None:
    """Deleting an environment ends its commands, which alone looks like any other stop."""
    if result.step.ended_by and not result.timed_out:
        env.inspect()


def real_path(env: hutch.Environment, path: str) -> str:
    """Like `os.path.realpath` inside, for an absolute path. Missing parts stay as written."""
    resolved, rest, links = "/", path.split("/"), 0
    while rest:
        candidate = posixpath.normpath(posixpath.join(resolved, rest.pop(0)))
        target = None if candidate == resolved else _link_target(env, candidate)
        if not target:
            resolved = candidate
            continue
        if (links := links + 1) > MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        rest[:0] = target.split("/")
        if target.startswith("/"):
            resolved = "/"
    return resolved


def _link_target(env: hutch.Environment, path: str) -> str | None:
    try:
        return env.stat(path, follow_links=False).target
    except (FileNotFound, NotAFolder):
        return None
