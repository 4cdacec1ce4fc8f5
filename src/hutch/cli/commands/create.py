import click

from hutch.cli.arguments import current_project, json_option, runner_option
from hutch.cli.output import print_json, warn
from hutch.core.text import counted
from hutch.errors import SetupFailed
from hutch.integrations.agents.own_files import uncommitted_work
from hutch.sdk.project import context_of

_MAX_LISTED = 20


@click.command("create")
@click.argument("title", default="")
@click.option("--name", metavar="ID", help="Use this id instead of a random one.")
@click.option("--from", "from_ref", default="HEAD", metavar="REF", help="Start from this commit.")
@click.option("--dirty", is_flag=True, help="Include your uncommitted changes.")
@click.option("--image", help="Use this image instead of the config's.")
@click.option("--fresh", is_flag=True, help="Run `setup` and `install`, and reuse no result.")
@click.option("--no-install", is_flag=True, help="Leave `install` for `hutch install` to run.")
@click.option("--keep-failed", is_flag=True, help="Keep the environment if `install` fails.")
@runner_option
@json_option
def command(
    title: str,
    name: str | None,
    from_ref: str,
    dirty: bool,
    image: str | None,
    fresh: bool,
    no_install: bool,
    keep_failed: bool,
    runner: str | None,
    as_json: bool,
) -> None:
    """Create an environment and print its id.

    \b
      env=$(hutch create "Fix the parser")
      hutch exec $env -- pytest -q
    """
    project = current_project()
    env = project.create(
        title,
        name=name,
        from_ref=from_ref,
        dirty=dirty,
        image=image,
        runner=runner,
        fresh=fresh,
        install=not no_install,
        keep_failed=keep_failed,
    )
    if (
        not dirty
        and from_ref == "HEAD"
        and (uncommitted := uncommitted_work(context_of(project).repository))
    ):
        changes = counted(len(uncommitted), "uncommitted change")
        lines = [f"left out {changes} (--dirty brings them along):"]
        lines += uncommitted[:_MAX_LISTED] + ["..."] * (len(uncommitted) > _MAX_LISTED)
        warn("\n  ".join(lines))
    if as_json:
        print_json(env.inspect())
    else:
        click.echo(env.id)
    if keep_failed and (failure := env.inspect().install_failure):
        raise SetupFailed(
            failure,
            hint=f"{env.id} was kept as the failure left it: `hutch terminal {env.id}` opens it. "
            f"Once it is fixed, run `hutch install {env.id}`, "
            f"or `hutch config apply {env.id}` if you have changed the config.",
        )
