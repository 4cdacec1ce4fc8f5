import shutil
import sys

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import inform
from hutch.core.text import printable


@click.command()
@click.argument("agent", required=False)
@click.option(
    "--host-tools/--strict",
    help="Leave the agent's own shell and edit tools on, or turn them off, which is the default.",
)
@click.option("--remove", is_flag=True, help="Undo the set-up.")
def command(agent: str | None, host_tools: bool, remove: bool) -> None:
    """Set up a coding agent to work through Hutch.

    It registers the MCP server, writes the rules, connects the hooks, and turns off the agent's own
    shell and edit tools. The rest of each file is kept, and running it again is safe.

    AGENT is claude, codex, cursor, goose, gemini, opencode, copilot, amazonq, vscode or zed.
    """
    from hutch.integrations.agents.setup import set_up

    root = current_project().root
    outcome = set_up(root, agent or _ask_for_agent(), host_tools=host_tools, remove=remove)
    for path in outcome.changed:
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        click.echo(printable(f"{'wrote' if path.exists() else 'removed'} {shown}"))
    if remove:
        done = "The set-up of {} is undone." if outcome.changed else "{} does not use Hutch here."
        inform(done.format(outcome.title))
    elif outcome.changed:
        inform(f"{outcome.title} is set up. Restart it to load the tools.")
    else:
        inform(f"{outcome.title} is set up already.")
    for note in outcome.notes:
        inform(note)


def _ask_for_agent() -> str:
    from hutch.integrations.agents.catalogue import AGENTS

    if not sys.stdin.isatty():
        raise click.UsageError(f"Name an agent: {', '.join(AGENTS)}.")
    installed = [name for name, agent in AGENTS.items() if shutil.which(agent.program)]
    names = list(dict.fromkeys([*installed, *AGENTS]))
    for number, name in enumerate(names, 1):
        inform(f"{number:2}. {AGENTS[name].title}{' (installed)' if name in installed else ''}")
    number = click.prompt("Which agent", type=click.IntRange(1, len(names)), default=1, err=True)
    return names[number - 1]
