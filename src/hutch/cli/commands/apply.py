import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
from hutch.cli.hunk_prompt import choose_hunks
from hutch.cli.review import (
    CommandWithPaths,
    delete_option,
    finish_merge,
    hooks_option,
    paths_argument,
    paths_from_root,
    secrets_option,
)
from hutch.core.text import counted


@click.command("apply", cls=CommandWithPaths)
@optional_env_argument
@paths_argument
@click.option("-p", "--patch", is_flag=True, help="Choose hunks, as with `git add -p`.")
@delete_option
@hooks_option
@secrets_option
@json_option
def command(
    env: str | None,
    paths: tuple[str, ...],
    patch: bool,
    delete: bool,
    hooks: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Stage an environment's work, or some paths or hunks, without committing.

    \b
      hutch apply fancy-otter
      hutch apply fancy-otter@7
      hutch apply fancy-otter -- src/parser.py tests
      hutch apply fancy-otter -p
    """
    chosen, step = environment_and_step(env)
    changes, wanted, hunks = chosen.changes(step), paths_from_root(chosen, paths), None
    if patch and (files := changes.files_in(wanted)):
        wanted, hunks = None, choose_hunks(changes, files)
    result = changes.apply(wanted, hunks=hunks, hooks=hooks, allow_secrets=allow_secrets)
    summary = f"{chosen.id} is already applied: there is nothing new."
    if hunks == []:
        summary = "No hunk was chosen, so nothing was changed."
    elif result.files:
        taken = counted(len(result.files), "file")
        taken = f"{counted(len(hunks), 'hunk')} in {taken}" if hunks else taken
        summary = f"Applied {taken} from {chosen.id}. `git diff --cached` shows what is staged."
    finish_merge(chosen, result, summary, delete=delete, as_json=as_json)
