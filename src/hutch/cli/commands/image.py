import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import ago, print_json, print_table, tell
from hutch.core.text import size_text
from hutch.errors import InvalidInput

runner_option = click.option("--on", "runner", metavar="RUNNER", help="Whose images.")


@click.group("image")
def command() -> None:
    """List, fetch, pin and remove images."""


@command.command("list")
@runner_option
@json_option
def list_(runner: str | None, as_json: bool) -> None:
    """Show the images that are held, and need no network."""
    from hutch.sdk.images import list_images

    images = list_images(current_project(), _place(runner))
    if as_json:
        print_json(images)
        return
    rows = [
        (each.id[7:19], ", ".join(each.names) or "-", size_text(each.size), ago(each.added))
        for each in images
    ]
    print_table(("ID", "NAME", "SIZE", "ADDED"), rows)


@command.command()
@click.argument("image", required=False)
@runner_option
def pull(image: str | None, runner: str | None) -> None:
    """Fetch an image, or a newer one for its tag, and print its digest.

    Without IMAGE, the project's own.
    """
    from hutch.client.images.resolve import provide_image

    project = current_project()
    click.echo(provide_image(project, _place(runner), image or project.config().image, latest=True))


@command.command()
def pin() -> None:
    """Write into the config the digest that its image's tag has now."""
    from hutch.client.config.editing import change_config
    from hutch.sdk import images as managing

    project = current_project()
    if not (image := project.config().image):
        raise InvalidInput("the config names no image", hint="Use `hutch config base-image set`.")
    change_config(project, {"image": (pinned := managing.pin(image))})
    click.echo(pinned)


@command.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@runner_option
def remove(images: tuple[str, ...], runner: str | None) -> None:
    """Remove images that no environment uses, by name or id."""
    from hutch.sdk.images import remove_image

    for image in images:
        click.echo(remove_image(current_project(), _place(runner), image))
    tell("`hutch gc` gives the disk space back.")


def _place(runner: str | None) -> str:
    project = current_project()
    return project.workers.place(runner or project.config().runner)
