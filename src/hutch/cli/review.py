"""What the commands that show or merge an environment's work have in common."""

import os
from collections.abc import Sequence

import click

from hutch.cli.output import inform, print_json, warn
from hutch.core.checks import Check, result_lines
from hutch.core.text import printable
from hutch.sdk.changes import MergeResult
from hutch.sdk.environment import Environment

WORDS_BEFORE_DASHES = "hutch.words_before_dashes"
"""In the context's `meta`: how many of the paths came before `--`."""
EXIT_STATUS = {"passed": 0, "failed": 1, "not run": 3}
"""For each verdict of the checks. A usage error has 2."""

_COLORS = {"passed": "green", "failed": "red", "not run": "yellow"}

hooks_option = click.option(
    "--hooks", is_flag=True, help="Run git's hooks. The agent may have edited tracked ones."
)
markers_option = click.option(
    "--allow-markers", is_flag=True, help="Commit the conflict markers that a sync left."
)
secrets_option = click.option(
    "--allow-secrets", is_flag=True, help="Hand over files that seem to hold a secret."
)
delete_option = click.option(
    "-d", "--delete", is_flag=True, help="Delete the environment afterwards."
)
paths_argument = click.argument("paths", nargs=-1, metavar="[-- PATH...]", type=click.Path())


class CommandWithPaths(click.Command):
    """Every argument after `--` is a path, even if ENV is left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args and not ctx.resilient_parsing else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.meta[WORDS_BEFORE_DASHES] = len(ctx.params["paths"] or ())
        ctx.params["paths"] = (*(ctx.params["paths"] or ()), *args[cut + 1 :])
        return rest


def paths_from_root(env: Environment, paths: tuple[str, ...]) -> list[str] | None:
    """Turns paths relative to the current folder into paths relative to the repository's top."""
    return [os.path.relpath(path or ".", env.project.root) for path in paths] or None


def print_checks(results: Sequence[Check], *, err: bool = False) -> None:
    for status, line in result_lines(results):
        label = f"{click.style(status, _COLORS[status])}  " if status else ""
        click.echo(label + printable(line), err=err)


def finish_merge(
    env: Environment, result: MergeResult, summary: str, *, delete: bool, as_json: bool
) -> None:
    """Report the result of `merge` or `apply`, and delete the environment if that was asked."""
    if as_json:
        print_json(result)
    else:
        print_checks(result.checks, err=True)
        inform(summary)
        for note in result.notes:
            warn(note)
    if delete:
        env.delete()
        inform(f"Deleted {env.id}.")
