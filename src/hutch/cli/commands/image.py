import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import inform, print_json, print_table, time_ago
from hutch.core.text import size_text
from hutch.sdk.config import ProjectConfig
from hutch.sdk.images import list_images, pull_image, remove_image

runner_option = click.option(
    "--on", "runner", metavar="RUNNER", help="Use this runner instead of the project's."
)


@click.group("image")
def command() -> None:
    """List, pull, pin and remove images."""


@command.command("list")
@runner_option
@json_option
def list_(runner: str | None, as_json: bool) -> None:
    """List the stored images, which can be used without a network."""
    images = list_images(current_project(), runner)
    if as_json:
        print_json(images)
        return
    rows = [
        (each.id[7:19], ", ".join(each.names) or "-", size_text(each.size), time_ago(each.added))
        for each in images
    ]
    print_table(("ID", "NAME", "SIZE", "ADDED"), rows)


@command.command()
@click.argument("image", required=False)
@runner_option
def pull(image: str | None, runner: str | None) -> None:
    """Fetch an image, or a newer one for its tag, and print its digest.

    Without IMAGE, it fetches the project's image and those of its services.
    """
    click.echo(pull_image(current_project(), runner, image))


@command.command()
def pin() -> None:
    """Pin the config's image, and those of its services, to the digests of their tags."""
    click.echo("\n".join(ProjectConfig(current_project()).pin_images()))


@command.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@runner_option
def remove(images: tuple[str, ...], runner: str | None) -> None:
    """Remove images that no environment uses, by name or id."""
    for image in images:
        click.echo(remove_image(current_project(), runner, image))
    inform("`hutch gc` gives the disk space back.")
