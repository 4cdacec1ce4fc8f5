import sys

import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.output import inform, report_error
from hutch.cli.review import (
    EXIT_STATUS,
    delete_option,
    finish_merge,
    hooks_option,
    markers_option,
    secrets_option,
)
from hutch.core.text import counted
from hutch.errors import ChecksNotRun


@click.command("merge")
@optional_env_argument
@click.option("--squash", is_flag=True, help="Make one ordinary commit of all the work.")
@click.option("--rebase", is_flag=True, help="Keep the agent's own commits, on top of yours.")
@click.option("--check", is_flag=True, help="Merge only if the checks pass on the merged files.")
@click.option("-m", "--message", help="Use this commit message.")
@delete_option
@hooks_option
@markers_option
@secrets_option
@json_option
def command(
    env: str | None,
    squash: bool,
    rebase: bool,
    check: bool,
    message: str | None,
    delete: bool,
    hooks: bool,
    allow_markers: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Merge an environment's work into the current branch.

    Your uncommitted edits stay as they are. A conflict is left as an ordinary git conflict.
    ENV@N merges the work as it was after step N. With --check, the exit status is 1 if a check
    fails and 3 if one could not run, and nothing is merged.
    """
    if squash and rebase:
        raise click.UsageError("give either --squash or --rebase")
    chosen, step = environment_and_step(env)
    try:
        result = chosen.changes(step).merge(
            squash=squash,
            rebase=rebase,
            check=check,
            message=message,
            hooks=hooks,
            allow_markers=allow_markers,
            allow_secrets=allow_secrets,
        )
    except ChecksNotRun as error:
        report_error(error)
        sys.exit(EXIT_STATUS["not run"])
    except KeyboardInterrupt as interrupt:
        inform(" ".join(["\nStopped.", *getattr(interrupt, "__notes__", ())]))
        sys.exit(130)
    summary = f"{chosen.id} is already merged: there is nothing new."
    if result.commit:
        files = counted(len(result.files), "file")
        summary = f"Merged {chosen.id} as {result.commit[:10]}: {files} changed."
    finish_merge(chosen, result, summary, delete=delete, as_json=as_json)
