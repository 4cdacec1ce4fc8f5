import sys

import click

from hutch.cli.arguments import explanation_option, json_option, optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import inform, print_json, warn
from hutch.core.text import counted


@click.command("sync")
@optional_env_argument
@click.option("--from", "ref", metavar="REF", help="Take the commits from this ref.")
@explanation_option
@json_option
def command(env: str | None, ref: str | None, explanation: str, as_json: bool) -> None:
    """Bring your newer commits into an environment.

    They come from the branch that it started from, and from a branch that `hutch checkout` made.
    A conflict stays in the environment's files as markers, for you or the agent to resolve, and
    the exit status is then 1.
    """
    chosen = environment_or_default(env, or_behind=True)
    steps = chosen.sync(ref, explanation=explanation)
    if as_json:
        print_json(steps)
    elif not steps:
        inform(f"{chosen.id} is already up to date.")
    for step in () if as_json else steps:
        files = counted(len(step.files) + step.omitted.get("files", 0), "file")
        inform(f"Step {step.step} brought {step.details['ref']} into {chosen.id}: {files} changed.")
        for note in step.notes:
            warn(note)
    if any(step.details["conflicts"] for step in steps):
        sys.exit(1)
