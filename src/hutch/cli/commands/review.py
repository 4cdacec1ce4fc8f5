import click

from hutch.cli.arguments import complete_environment, current_project
from hutch.cli.output import inform


@click.command("review")
@click.argument("envs", nargs=-1, metavar="[ENV...]", shell_complete=complete_environment)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Listen on this port.")
@click.option("--no-open", is_flag=True, help="Print the address without opening a browser.")
def command(envs: tuple[str, ...], port: int, no_open: bool) -> None:
    """Review, comment on and merge work in a browser.

    The first line of output is the page's address. Whoever has it can act as you, until you stop
    this command. With ENV, the page lists only those environments at first.
    """
    from hutch.review.server import serve

    def announce(address: str) -> None:
        click.echo(address)
        inform("Press Ctrl-C to stop.")

    project = current_project()
    serve(project, [project.get(name).id for name in envs], port, announce, open_page=not no_open)
