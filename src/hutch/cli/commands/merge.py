import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.choosing import chosen_state
from hutch.cli.taking import conclude, delete_option, hooks_option, markers_option
from hutch.core.text import counted


@click.command("merge")
@optional_env_argument
@click.option("--squash", is_flag=True, help="Make one plain commit of all the work.")
@click.option("-m", "--message", help="The commit's message.")
@delete_option
@hooks_option
@markers_option
@json_option
def command(
    env: str | None,
    squash: bool,
    message: str | None,
    delete: bool,
    hooks: bool,
    allow_markers: bool,
    as_json: bool,
) -> None:
    """Merge an environment's work into the current branch.

    Your uncommitted edits stay as they are. A conflict is left as an ordinary git conflict.
    With ENV@N, the work as it was after step N.
    """
    chosen, step = chosen_state(env)
    taken = chosen.changes(step).merge(
        squash=squash, message=message, hooks=hooks, allow_markers=allow_markers
    )
    said = f"{chosen.id} is already merged: there is nothing new."
    if taken.commit:
        files = counted(len(taken.files), "file")
        said = f"Merged {chosen.id} as {taken.commit[:10]}: {files} changed."
    conclude(chosen, taken, said, delete=delete, as_json=as_json)
