import click

from hutch.cli.arguments import env_argument, environment, json_option, remote_option
from hutch.cli.output import inform, print_json, warn
from hutch.cli.review import markers_option, secrets_option
from hutch.core.text import printable


@click.command("pr")
@env_argument
@click.option("--title", help="Use this title instead of the environment's.")
@click.option("--body", metavar="TEXT", help="Use this description instead of the summary.")
@click.option("--commits", is_flag=True, help="Push the agent's own commits instead of one.")
@click.option(
    "--base",
    metavar="BRANCH",
    help="Merge into this branch. The default is the one that the environment started from.",
)
@click.option("--branch", metavar="BRANCH", help="Push to this branch instead of hutch-ID.")
@remote_option
@click.option(
    "--with",
    "program",
    type=click.Choice(["gh", "glab"]),
    help="Open the request with this program.",
)
@click.option("--draft", is_flag=True, help="Open the request as a draft.")
@click.option("--no-checks", is_flag=True, help="Do not run the project's checks first.")
@click.option("-n", "--dry-run", is_flag=True, help="Print the description and send nothing.")
@click.option("--hooks", is_flag=True, help="Run git's pre-push hook.")
@markers_option
@secrets_option
@json_option
def command(
    env: str,
    title: str | None,
    body: str | None,
    commits: bool,
    base: str | None,
    branch: str | None,
    remote: str | None,
    program: str | None,
    draft: bool,
    no_checks: bool,
    dry_run: bool,
    hooks: bool,
    allow_markers: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Push the work to a branch, and open a pull request with gh or glab.

    The description says what was done, how the checks went and which hosts were contacted. Running
    it again updates the branch and the description, or opens a new request if the last is closed.
    """
    request = environment(env).pull_request(
        title=title,
        body=body,
        commits=commits,
        base=base,
        branch=branch,
        remote=remote,
        program=program,
        draft=draft,
        checks=not no_checks,
        dry_run=dry_run,
        hooks=hooks,
        allow_markers=allow_markers,
        allow_secrets=allow_secrets,
    )
    for note in request.notes:
        warn(note)
    if as_json:
        print_json(request)
    elif dry_run:
        inform(f"{request.title} ({request.branch})\n")
        click.echo(request.description, nl=False)
    else:
        click.echo(printable(request.url or ""))
