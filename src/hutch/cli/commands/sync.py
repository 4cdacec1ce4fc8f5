import click

from hutch.cli.arguments import json_option, optional_env_argument, why_option
from hutch.cli.choosing import chosen_environment
from hutch.cli.output import print_json, tell, warn
from hutch.core.text import counted


@click.command("sync")
@optional_env_argument
@click.option("--from", "ref", metavar="REF", help="Take the commits from here.")
@why_option
@json_option
def command(env: str | None, ref: str | None, why: str, as_json: bool) -> None:
    """Bring your newer commits into an environment.

    They come from the branch that it started from, and from a branch that `hutch checkout` made.
    A conflict stays in the environment's files as markers, for you or the agent to resolve, and
    the status is then 1.
    """
    chosen = chosen_environment(env, or_behind=True)
    steps = chosen.sync(ref, explanation=why)
    if as_json:
        print_json(steps)
    elif not steps:
        tell(f"{chosen.id} is already up to date.")
    for step in () if as_json else steps:
        files = counted(len(step.files) + step.omitted.get("files", 0), "file")
        tell(f"Step {step.step} brought {step.details['ref']} into {chosen.id}: {files} changed.")
        for note in step.notes:
            warn(note)
    if any(step.details["conflicts"] for step in steps):
        raise SystemExit(1)
