import os
import re

import click

from hutch.cli.arguments import env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.output import inform, warn
from hutch.core.comments import Comment

_PLACE = re.compile(r"(.+):([0-9]{1,9})(?:-([0-9]{1,9}))?", re.DOTALL)


@click.command()
@env_argument
@click.argument("place", metavar="PATH:LINE")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@click.option("--old", is_flag=True, help="Count the lines of the file before the change.")
def command(env: str, place: str, words: tuple[str, ...], old: bool) -> None:
    """Comment on a line, for the agent to read with its next result.

    \b
      hutch comment fancy-otter src/parser.py:42 "This fails on empty input"
      hutch comment fancy-otter src/parser.py:10-18 "Move this into a function"
      hutch comment fancy-otter src/parser.py:7 --old "Why was this removed?"
    """
    if not (found := _PLACE.fullmatch(place)):
        raise click.BadParameter("give a file and a line, as in app.py:12", param_hint="PATH:LINE")
    chosen, step = environment_and_step(env)
    path = os.path.relpath(found[1], chosen.project.root)
    end_line = int(found[3]) if found[3] else None
    comment = Comment(path, int(found[2]), " ".join(words), end_line, "old" if old else "new")
    sent = chosen.changes(step).comment([comment])
    for note in sent.notes:
        warn(note)
    if not sent.notes:
        inform("The agent gets this with its next result.")
