"""Tools that show an environment's work, and bring the user's into it."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated

from hutch.core.checks import results_text, select_checks
from hutch.core.conflicts import sync_summary
from hutch.core.scratch import is_scratch
from hutch.functions.invocation import Invocation
from hutch.sdk.environment import connection_of
from hutch.tools.change_pages import Format, pages_of
from hutch.tools.definition import about, tool
from hutch.tools.descriptions import as_json
from hutch.tools.session import ToolContext


@tool("log", subject="review", read_only=True)
def log(
    context: ToolContext, patch: Annotated[bool, about("Show each step's diff too.")] = False
) -> str:
    """The environment's numbered steps: who did what and why, with output."""
    return context.env.log_text(patch=patch)


@tool("diff", subject="review", read_only=True)
def diff(
    context: ToolContext,
    paths: Annotated[Sequence[str], about("Only these files, folders or globs.")] = (),
    stat: Annotated[bool, about("Only count the changed lines of each file.")] = False,
) -> str:
    """The environment's changes that the user has not taken yet, as a unified diff."""
    return context.env.changes().diff(paths or None, stat=stat) or "No changes."


@tool("sync")
def sync(
    context: ToolContext,
    rebase: Annotated[bool, about("Rebase your commits onto theirs instead of merging.")] = False,
) -> str:
    """Bring the user's newer commits in, as a git merge. Uncommitted work is committed first.
    Resolve any conflict as you would in git: the user cannot take the work until then.
    """
    lines = []
    for step in context.env.sync(rebase=rebase, explanation=context.explanation):
        lines += [sync_summary(step, context.env.id), *step.notes]
    return "\n".join(lines) or "Already up to date."


@tool("check")
def check(
    context: ToolContext,
    names: Annotated[Sequence[str], about("Only these checks. The default is all.")] = (),
) -> str:
    """Run the project's checks as the user will: on your work merged onto their branch, in a clean
    environment. Ignored files, and what you installed by hand, are not there.
    """
    from hutch.sdk import checks

    env = connection_of(context.env)
    chosen = select_checks(
        checks.configured_checks(env), names, in_scratch=is_scratch(env.project.id)
    )

    def run(invocation: Invocation) -> str:
        with ExitStack() as stack:
            results = checks.check(
                env,
                chosen,
                on_start=lambda call: stack.enter_context(invocation.on_cancel(call.cancel)),
            )
        return results_text(results)

    return context.opened.calls.run("check", run, context.invocation)


@tool("changes", subject="review", read_only=True)
def changes(
    context: ToolContext,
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
    cursors = context.session.cursors
    return as_json(
        cursors.page(cursor or cursors.open(pages_of(context.env.changes(), format, paths)))
    )
