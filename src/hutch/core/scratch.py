"""The ids of scratch projects. No repository's id has two hyphens in a row."""

import os

from hutch.core.names import check_name
from hutch.errors import InvalidInput, Unavailable

_ANY = "scratch--"
_NAMED = f"{_ANY}named-"
UNNAMED = f"{_ANY}run-"
_LONGEST_NAME = 48


def scratch_id(name: str | None) -> str:
    if name is None:
        return UNNAMED + os.urandom(8).hex()
    if not isinstance(name, str) or len(name) > _LONGEST_NAME:
        raise InvalidInput(f"a scratch project's name is text of up to {_LONGEST_NAME} characters")
    return _NAMED + check_name(name, "a scratch project")


def is_scratch(project: str) -> bool:
    """Whether its workspaces are as the image has them, with no checkout."""
    return project.startswith(_ANY)


def needs_owner(project: str) -> bool:
    """Whether it lasts only as long as the process that made it is connected."""
    return project.startswith(UNNAMED)


def require_repository(project: str, action: str) -> None:
    """A scratch project has one only to work out diffs. What is put there reaches nobody."""
    if is_scratch(project):
        raise Unavailable(
            f"{action} needs a repository, and a scratch project has none",
            hint="Get the files with `copy_out`. To work on a repository, use `hutch.open(path)`.",
        )


def resume_hint(project: str, env: str) -> str:
    """The command line cannot open a scratch project."""
    how = "resume it" if is_scratch(project) else f"run `hutch resume {env}`"
    return f"Wait, or ask them to {how}."
