import click

from hutch.cli.arguments import current_project, json_option, remote_option
from hutch.cli.output import inform, print_json
from hutch.sdk.records import awaiting_trust


@click.command("pull")
@click.argument("id")
@remote_option
@click.option("--name", metavar="ID", help="Give the environment this id locally.")
@click.option("--on", "runner", metavar="RUNNER", help="Put the environment on this runner.")
@json_option
def command(
    id: str, remote: str | None, name: str | None, runner: str | None, as_json: bool
) -> None:
    """Fetch an environment that was pushed to a git remote.

    You can read and merge it at once. Nothing in it runs until you run `hutch trust`, which shows
    its config and commands, and then builds its file system. If you have the environment already,
    it moves forward by the new steps, and those need your trust too.
    """
    project = current_project()
    env = project.pull(id, remote=remote, name=name, runner=runner)
    if as_json:
        print_json(env.inspect())
    else:
        click.echo(env.id)
    if any(each.id == env.id for each in awaiting_trust(project)):
        inform(f"Look at it with `hutch log {env.id}`. To work in it, run `hutch trust`.")
