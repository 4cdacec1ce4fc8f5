import sys

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import show_progress, tell, warn
from hutch.errors import Error


@click.command("init")
@click.option("--image", help="The image, instead of the proposed one.")
@click.option("--no-pin", is_flag=True, help="Do not ask the registry for the image's digest.")
@click.option("--dry-run", is_flag=True, help="Only print the proposal.")
@click.option("--force", is_flag=True, help="Replace the config that the project has.")
@click.option("-y", "--yes", is_flag=True, help="Write it without being asked.")
def command(image: str | None, no_pin: bool, dry_run: bool, force: bool, yes: bool) -> None:
    """Propose a config from what the repository holds.

    Knows Python, Node, Go and Rust. It also opens the repository to your agents' MCP servers.
    """
    from hutch.client.config import schema, sources
    from hutch.client.config.editing import start_config
    from hutch.client.config.proposal import propose
    from hutch.integrations.agents.allowed_repositories import register

    project = current_project()
    root = project.repository.root
    if not dry_run:
        register(project.repository)
    if not (force or dry_run) and (source := sources.project_source(root)).name:
        tell(f"Hutch uses {source.name} as it is. --force replaces it with a proposal.")
        if source.warning:
            warn(source.warning)
        return
    proposal = propose(root)
    proposal.image = schema.image(image) if image else proposal.image
    if proposal.image and not no_pin:
        proposal.image = _pinned(proposal.image)
    click.echo(text := proposal.as_toml(), nl=False)
    is_asked = sys.stdin.isatty() and not yes
    if dry_run or (is_asked and not click.confirm("Write it?", default=True, err=True)):
        return
    start_config(project, text)
    tell(f"Wrote {sources.OWN_FILE}. Next: `hutch setup AGENT`, or `hutch create`.")


def _pinned(image: str) -> str:
    from hutch.core.image_names import HOST, RegistryName, parse_image
    from hutch.sdk.images import pin

    if image == HOST or not isinstance(parse_image(image), RegistryName) or "@" in image:
        return image
    show_progress(f"Looking up the digest of {image}")
    try:
        return pin(image)
    except Error as error:
        warn(
            f"{image} is pinned by its tag alone: {error.message}.\n"
            '`hutch image pin` tries again, and image = "host" needs no registry.'
        )
        return image
