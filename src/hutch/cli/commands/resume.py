import click

from hutch.cli.arguments import env_argument, environment
from hutch.cli.output import inform


@click.command()
@env_argument
def command(env: str) -> None:
    """Let a paused agent or an interrupted run continue."""
    from hutch.agent.detach import resume_run

    chosen = environment(env)
    chosen.resume()
    inform(f"Resumed {chosen.id}{' and its detached run' if resume_run(chosen) else ''}.")
