import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.review import (
    delete_option,
    finish_merge,
    hooks_option,
    markers_option,
    secrets_option,
)
from hutch.core.text import counted


@click.command("merge")
@optional_env_argument
@click.option("--squash", is_flag=True, help="Make one ordinary commit of all the work.")
@click.option("--rebase", is_flag=True, help="Keep the agent's own commits, on top of yours.")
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
    message: str | None,
    delete: bool,
    hooks: bool,
    allow_markers: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Merge an environment's work into the current branch.

    Your uncommitted edits stay as they are. A conflict is left as an ordinary git conflict.
    ENV@N merges the work as it was after step N.
    """
    if squash and rebase:
        raise click.UsageError("give either --squash or --rebase")
    chosen, step = environment_and_step(env)
    result = chosen.changes(step).merge(
        squash=squash,
        rebase=rebase,
        message=message,
        hooks=hooks,
        allow_markers=allow_markers,
        allow_secrets=allow_secrets,
    )
    summary = f"{chosen.id} is already merged: there is nothing new."
    if result.commit:
        files = counted(len(result.files), "file")
        summary = f"Merged {chosen.id} as {result.commit[:10]}: {files} changed."
    finish_merge(chosen, result, summary, delete=delete, as_json=as_json)
