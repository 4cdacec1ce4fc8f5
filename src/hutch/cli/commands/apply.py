import click

from hutch.cli.arguments import json_option, optional_env_argument
from hutch.cli.default_environment import environment_and_step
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
@delete_option
@hooks_option
@secrets_option
@json_option
def command(
    env: str | None,
    paths: tuple[str, ...],
    delete: bool,
    hooks: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Stage an environment's work, or some paths, without committing.

    \b
      hutch apply fancy-otter
      hutch apply fancy-otter@7
      hutch apply fancy-otter -- src/parser.py tests
    """
    chosen, step = environment_and_step(env)
    result = chosen.changes(step).apply(
        paths_from_root(chosen, paths), hooks=hooks, allow_secrets=allow_secrets
    )
    summary = f"{chosen.id} is already applied: there is nothing new."
    if result.files:
        files = counted(len(result.files), "file")
        summary = f"Applied {files} from {chosen.id}. `git diff --cached` shows what is staged."
    finish_merge(chosen, result, summary, delete=delete, as_json=as_json)
