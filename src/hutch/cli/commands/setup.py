import shutil
import sys

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import tell
from hutch.core.text import printable


@click.command()
@click.argument("agent", required=False)
@click.option("--strict", is_flag=True, help="Also turn off the agent's own shell and edit tools.")
@click.option("--remove", is_flag=True, help="Undo the set-up.")
def command(agent: str | None, strict: bool, remove: bool) -> None:
    """Make an agent work through Hutch.

    Registers the MCP server, writes the rules and connects the hooks. The rest of each file is
    kept, and running it again is safe.

    AGENT is claude, codex, cursor, goose, gemini, opencode, copilot, amazonq, vscode or zed.
    """
    from hutch.integrations.agents.setup import set_up

    repository = current_project().repository
    outcome = set_up(repository, agent or _ask(), strict=strict, remove=remove)
    for path in outcome.changed:
        shown = path.relative_to(repository.root) if path.is_relative_to(repository.root) else path
        click.echo(printable(f"{'wrote' if path.exists() else 'removed'} {shown}"))
    if remove:
        tell(f"{outcome.title} does not use Hutch {'any more' if outcome.changed else 'here'}.")
    elif outcome.changed:
        tell(f"{outcome.title} is set up. Restart it to load the tools.")
    else:
        tell(f"{outcome.title} is set up already.")
    for note in outcome.notes:
        tell(note)


def _ask() -> str:
    from hutch.integrations.agents.catalogue import AGENTS

    if not sys.stdin.isatty():
        raise click.UsageError(f"Name an agent: {', '.join(AGENTS)}.")
    installed = [name for name, agent in AGENTS.items() if shutil.which(agent.program)]
    names = list(dict.fromkeys([*installed, *AGENTS]))
    for number, name in enumerate(names, 1):
        tell(f"{number:2}. {AGENTS[name].title}{' (installed)' if name in installed else ''}")
    number = click.prompt("Which agent", type=click.IntRange(1, len(names)), default=1, err=True)
    return names[number - 1]
