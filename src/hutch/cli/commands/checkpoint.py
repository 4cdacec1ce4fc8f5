import click

from hutch.cli.arguments import env_argument, environment


@click.command("checkpoint")
@env_argument
@click.argument("destination", metavar="DEST")
def command(env: str, destination: str) -> None:
    """Save an environment as an OCI image, without its secrets.

    DEST is REGISTRY/NAME:TAG, FILE.tar (for `docker load`) or oci:DIR. The command prints the
    image's name.
    """
    click.echo(environment(env).checkpoint(destination))
