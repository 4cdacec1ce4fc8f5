import os
import re
import sys

import click

from hutch.cli.arguments import current_project, json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.output import print_json, warn
from hutch.cli.review import WORDS_BEFORE_DASHES, CommandWithPaths, paths_argument, paths_from_root
from hutch.core.names import split_step
from hutch.core.text import printable
from hutch.errors import InvalidInput, NotFound
from hutch.sdk.changes import Changes
from hutch.sdk.diffs import Diff

# A terminal at the end of a pipe would act on these. Line endings and encodings are not touched.
_CONTROL_CHARACTERS = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")


@click.command("diff", cls=CommandWithPaths)
@optional_env_argument
@paths_argument
@click.option("--stat", is_flag=True, help="List only the files and the size of each change.")
@click.option("--binary", is_flag=True, help="Print the exact patch, for `git apply`.")
@json_option
def command(
    env: str | None, paths: tuple[str, ...], stat: bool, binary: bool, as_json: bool
) -> None:
    """Show an environment's work that you have not merged or applied.

    ENV@N shows the work as it was after step N. `hutch diff A B` compares two environments;
    put a path after `--` if an environment has the same name.
    """
    chosen, step = environment_and_step(env)
    changes: Diff = (own := chosen.changes(step))
    if click.get_current_context().meta[WORDS_BEFORE_DASHES] and (other := _changes_of(paths[0])):
        changes, paths = own.to(other), paths[1:]
    wanted = paths_from_root(chosen, paths)
    if as_json:
        print_json(changes.files_in(wanted))
    elif sys.stdout.isatty():
        if text := changes.diff(wanted, stat=stat, color=True):
            os.environ.setdefault("LESS", "FRX")
            click.echo_via_pager(text.removesuffix("\n"))
    elif stat:
        click.echo(printable(changes.diff(wanted, stat=True)), nl=False)
    elif binary:
        click.echo(changes.patch(wanted), nl=False)
    else:
        patch = changes.patch(wanted, binary=False)
        patch, count = _CONTROL_CHARACTERS.subn(lambda found: rb"\x%02x" % found[0][-1], patch)
        click.echo(patch, nl=False)
        if count:
            warn("control characters are spelled out; --binary gives the exact patch")


def _changes_of(word: str) -> Changes | None:
    """None unless the word names an environment, in full."""
    try:
        name, step = split_step(word)
        env = current_project().get(name)
    except (InvalidInput, NotFound):
        return None
    return env.changes(step) if env.id == name else None
