import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import agrees, print_json, print_table, tell, warn
from hutch.core.text import counted
from hutch.errors import Error, NotFound, Untrusted


@click.command("migrate")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--image", help="The image, instead of each one's own.")
@click.option("--dry-run", is_flag=True, help="Only list what would be brought over.")
@click.option("-y", "--yes", is_flag=True, help="Grant their secrets without being asked.")
@json_option
def command(
    ids: tuple[str, ...], image: str | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Bring over container-use's environments, and print their ids.

    Each keeps its id, title, commits and config. Nothing of container-use's is changed.
    """
    from hutch.integrations.container_use import migrants

    project = current_project()
    found = migrants(project)
    for id in ids:
        if id not in found:
            raise NotFound(
                f"container-use has no environment {id!r} here",
                hint="`git fetch container-use` brings this repository up to date.",
            )
    present = {summary.id for summary in project.list()}
    wanted = [found[id] for id in dict.fromkeys(ids or found) if id not in present]
    if not wanted:
        tell("They are all here already." if found else "container-use has no environments here.")
    elif not dry_run:
        project.config()  # If it needs trust, that is said once.
    elif not as_json:
        print_table(("ID", "TITLE"), [(each.id, each.title) for each in wanted])
    failed = []
    for migrant in () if dry_run else wanted:
        try:
            asks = "".join(f"\n  {line}" for line in migrant.new_grants(image))
            if asks and not (yes or agrees(f"{migrant.id} asks for:{asks}\nTrust this?")):
                raise Untrusted(f"it needs your trust:{asks}", hint="If you agree, add --yes.")
            migrant.bring_over(image)
            if not as_json:
                click.echo(migrant.id)
        except Error as error:
            warn(f"{migrant.id}: {error}")
            failed.append(migrant.id)
    if as_json:
        print_json([{"id": m.id, "title": m.title} for m in wanted if m.id not in failed])
    if failed:
        raise Error(
            f"{counted(len(failed), 'environment')} not brought over: {', '.join(failed)}",
            hint="Running it again tries only those.",
        )
