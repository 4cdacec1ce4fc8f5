"""Tools that show an environment's work."""

from collections.abc import Sequence
from typing import Annotated

from hutch.tools.change_pages import Format, pages_of
from hutch.tools.definition import about, tool
from hutch.tools.descriptions import as_json
from hutch.tools.session import ToolContext


@tool("log", subject="visit", read_only=True)
def log(
    use: ToolContext, patch: Annotated[bool, about("Show each step's diff too.")] = False
) -> str:
    """The environment's numbered steps: who did what and why, with output."""
    return use.env.log_text(patch=patch)


@tool("diff", subject="visit", read_only=True)
def diff(use: ToolContext) -> str:
    """The environment's changes that the user has not taken yet, as a unified diff."""
    return use.env.diff() or "No changes."


@tool("changes", subject="visit", read_only=True)
def changes(
    use: ToolContext,
    format: Annotated[
        Format, about("whole files (the default), a unified diff, edits, or only names.")
    ] = "whole",
    paths: Annotated[Sequence[str], about("Only these files or folders.")] = (),
    cursor: Annotated[str, about("The `next` of the page before.")] = "",
) -> str:
    """Get the changes as JSON, if the user wants you to write them into their checkout with your
    own tools. Each of `files` is deleted or has `contents`, `base64` or search-and-replace `edits`
    to make in order. An entry with `continued` adds to the one before, as does each page's `diff`.
    With `link`, the contents are its target. Ask before writing over a file with
    `changed_by_user`. Call again while there is a `next`.
    """
    books = use.session.books
    return as_json(books.turn(cursor or books.open(pages_of(use.env.changes(), format, paths))))
