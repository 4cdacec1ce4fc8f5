import sys

import click

from hutch.cli.arguments import current_project
from hutch.cli.output import inform, warn
from hutch.sdk.config import ProjectConfig


@click.command("init")
@click.option("--image", help="Use this image instead of the proposed one.")
@click.option("--no-pin", is_flag=True, help="Do not ask the registry for the image's digest.")
@click.option("--dry-run", is_flag=True, help="Print the proposal without writing it.")
@click.option("--force", is_flag=True, help="Replace the project's existing config.")
@click.option("-y", "--yes", is_flag=True, help="Write the config without asking.")
def command(image: str | None, no_pin: bool, dry_run: bool, force: bool, yes: bool) -> None:
    """Propose a config from the files in the repository.

    It recognises Python, Node, Go and Rust projects, a compose file and a Dockerfile. In a folder
    with a project of its own, the config is that folder's. It also allows your agents' MCP servers
    to open this repository.
    """
    from hutch.integrations.agents.allowed_repositories import register
    from hutch.sdk.trust import TrustReview

    project = current_project()
    config = ProjectConfig.for_init(project)
    if not dry_run:
        register(project.root)
    if not (force or dry_run) and (existing := config.file_in_folder()):
        if image:
            config.set_image(image)
            inform(f"The image is now {image}. The other settings of {existing} still apply.")
        else:
            inform(f"Hutch uses {existing} as it is. --force replaces it with a proposal.")
    else:
        text = config.propose(image=image, pin=not no_pin, warn=warn)
        click.echo(text, nl=False)
        should_ask = sys.stdin.isatty() and not yes
        if dry_run or (should_ask and not click.confirm("Write it?", default=True, err=True)):
            return
        # The proposal does not show what the files that these keys name will do.
        name = config.replace(text, untrusted=["compose"] if image else ["compose", "image"])
        first = "`hutch trust`, then " if TrustReview(project).has_pending() else ""
        inform(f"Wrote {name}. Next: {first}`hutch setup AGENT`, or `hutch create`.")
    if warning := config.warning():
        warn(warning)
