import click

from hutch.cli.arguments import complete_environment, runner_option
from hutch.cli.output import inform


@click.command()
@click.option(
    "--agent",
    required=True,
    metavar="NAME",
    help="Run this agent: gemini, opencode, goose, or a command line that speaks the protocol.",
)
@click.option("--model", metavar="[PROVIDER:]NAME", help="Use this model instead of the config's.")
@click.option(
    "--env",
    metavar="ENV",
    shell_complete=complete_environment,
    help="Work in this environment instead of a new one for each conversation.",
)
@click.option("--dirty", is_flag=True, help="Include your uncommitted changes.")
@click.option("--image", help="Use this image instead of the config's.")
@runner_option
def command(
    agent: str,
    model: str | None,
    env: str | None,
    dirty: bool,
    image: str | None,
    runner: str | None,
) -> None:
    """Run an editor's agent in an environment, over ACP.

    The editor starts this command, and speaks the Agent Client Protocol on its standard streams.

    \b
      hutch acp --agent gemini
      hutch acp --agent opencode --model anthropic:claude-sonnet-5-5 --env fancy-otter
    """
    import asyncio
    import logging

    from hutch.acp.server import Options, serve_stdio
    from hutch.agent.profiles import require_acp

    if env and (dirty or image or runner):
        raise click.UsageError(
            "--dirty, --image and --on are for a new environment, not for --env."
        )
    require_acp(agent)
    logging.basicConfig(format="%(message)s")  # Editors keep standard error as the agent's log.
    asyncio.run(serve_stdio(Options(agent, model, env, dirty, image, runner, inform)))
