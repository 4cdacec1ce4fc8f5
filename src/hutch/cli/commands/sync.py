import sys

import click

from hutch.cli.arguments import explanation_option, json_option, optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import inform, print_json, warn
from hutch.core.conflicts import sync_summary


@click.command("sync")
@optional_env_argument
@click.option("--from", "ref", metavar="REF", help="Take the commits from this ref.")
@click.option("--rebase", is_flag=True, help="Rebase the environment's commits instead of merging.")
@explanation_option
@json_option
def command(
    env: str | None, ref: str | None, rebase: bool, explanation: str, as_json: bool
) -> None:
    """Bring your newer commits into an environment.

    They come from the branch that it started from, and from a branch that `hutch checkout` made.
    It is a git merge or rebase inside. A conflict stops it there, for you or the agent to resolve,
    and the exit status is then 1. If the inputs of `install` changed, it runs again.
    """
    chosen = environment_or_default(env, or_behind=True)
    steps = chosen.sync(ref, rebase=rebase, explanation=explanation)
    if as_json:
        print_json(steps)
    elif not steps:
        inform(f"{chosen.id} is already up to date.")
    for step in () if as_json else steps:
        inform(sync_summary(step, chosen.id))
        for note in step.notes:
            warn(note)
    if any(step.details["conflicts"] for step in steps):
        sys.exit(1)
