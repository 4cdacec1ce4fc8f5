import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import confirm, inform, print_json, print_table, warn
from hutch.core.text import counted
from hutch.errors import Error, NotFound, Untrusted


@click.command("migrate")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--image", help="Use this image instead of each environment's own.")
@click.option("--dry-run", is_flag=True, help="List the environments without migrating them.")
@click.option("-y", "--yes", is_flag=True, help="Grant their secrets without being asked.")
@json_option
def command(
    ids: tuple[str, ...], image: str | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Import container-use's environments and print their ids.

    Each keeps its id, title, commits and config. Nothing of container-use's is changed.
    """
    from hutch.integrations.container_use import find_environments

    project = current_project()
    found = find_environments(project)
    for id in ids:
        if id not in found:
            raise NotFound(
                f"container-use has no environment {id!r} here",
                hint="`git fetch container-use` brings this repository up to date.",
            )
    present = {summary.id for summary in project.list()}
    wanted = [found[id] for id in dict.fromkeys(ids or found) if id not in present]
    if not wanted:
        inform("They are all here already." if found else "container-use has no environments here.")
    elif not dry_run:
        project.config()  # If the config needs trust, fail once and not for each one.
    elif not as_json:
        print_table(("ID", "TITLE"), [(each.id, each.title) for each in wanted])
    failed = []
    for source in () if dry_run else wanted:
        try:
            requests = "".join(f"\n  {line}" for line in source.untrusted_access(image))
            if requests and not (yes or confirm(f"{source.id} asks for:{requests}\nTrust this?")):
                raise Untrusted(f"it needs your trust:{requests}", hint="If you agree, add --yes.")
            source.migrate(image)
            if not as_json:
                click.echo(source.id)
        except Error as error:
            warn(f"{source.id}: {error}")
            failed.append(source.id)
    if as_json:
        print_json(
            [{"id": each.id, "title": each.title} for each in wanted if each.id not in failed]
        )
    if failed:
        raise Error(
            f"{counted(len(failed), 'environment')} not brought over: {', '.join(failed)}",
            hint="Running it again tries only those.",
        )
