from typing import TYPE_CHECKING

import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import agrees, print_json, tell
from hutch.core.text import printable
from hutch.errors import Untrusted

if TYPE_CHECKING:
    from hutch.client.config.trust import Trust
    from hutch.sharing.pull import Pulled


@click.command("trust")
@click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")
@click.option("--revoke", is_flag=True, help="Take back what was granted.")
@json_option
def command(yes: bool, revoke: bool, as_json: bool) -> None:
    """Let the project's config reach this machine, or loosen a bound.

    Shows each secret, mount, database, local path and loosened bound that is new, and asks.
    It does the same for each environment that was pulled. With --json it never asks: it lists
    what waits, and agrees only with --yes.
    """
    from hutch.client.config.sources import project_source
    from hutch.client.config.trust import Trust
    from hutch.sharing.pull import awaiting_trust

    project = current_project()
    trust = Trust(project.repository, project.home, project_source(project.repository.root))
    if revoke:
        trust.revoke()
        tell("Nothing is trusted now. Existing environments keep what they have.")
        if as_json:
            _report(trust, awaiting_trust(project), agree=False)
    elif as_json:
        if not _report(trust, awaiting_trust(project), agree=yes):
            raise SystemExit(1)
    else:
        _ask_about_config(trust, yes)
        _ask_about_pulled(awaiting_trust(project), yes)


def _report(trust: "Trust", pulled: list["Pulled"], *, agree: bool) -> bool:
    """True if nothing waits afterwards."""
    asks = trust.pending()
    described = [{"id": each.id, "description": each.describe()} for each in pulled]
    if agree:
        trust.accept()
        for each in pulled:
            each.trust()
    trusted = agree or not (asks or pulled)
    print_json({"trusted": trusted, "file": trust.source.name, "asks": asks, "pulled": described})
    return trusted


def _ask_about_config(trust: "Trust", yes: bool) -> None:
    if pending := trust.pending():
        subject = trust.source.name or "The removal of the project's config"
        click.echo(f"{subject} asks for:" + "".join(f"\n  {line}" for line in pending))
        if not (yes or agrees("Trust this?")):
            raise _not_trusted("the config")
    trust.accept()
    tell("The config is trusted." if pending else "Nothing in the config waits for trust.")


def _ask_about_pulled(waiting: list["Pulled"], yes: bool) -> None:
    refused = []
    for pulled in waiting:
        click.echo(printable(pulled.describe()))
        if yes or agrees(f"Trust {pulled.id}, and build it?"):
            pulled.trust()
            tell(f"{pulled.id} is trusted.")
        else:
            refused.append(pulled.id)
    if refused:
        raise _not_trusted(", ".join(refused))


def _not_trusted(what: str) -> Untrusted:
    return Untrusted(f"not trusted: {what}", hint="To agree without a terminal, add --yes.")
