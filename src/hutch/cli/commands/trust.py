import sys

import click

from hutch.cli.arguments import current_project, json_option
from hutch.cli.output import confirm, inform, print_json
from hutch.core.text import printable
from hutch.errors import Untrusted
from hutch.sdk.trust import TrustReview


@click.command("trust")
@click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")
@click.option("--revoke", is_flag=True, help="Revoke the access that you granted.")
@json_option
def command(yes: bool, revoke: bool, as_json: bool) -> None:
    """Let the project's config access this machine or loosen a bound.

    It shows each new secret, mount, database, local path and loosened bound, and asks you to agree.
    It does the same for each environment that was pulled. With --json it never asks: it lists what
    needs trust, and agrees only with --yes.
    """
    review = TrustReview(current_project())
    if revoke:
        review.revoke_config()
        inform("Nothing is trusted now. Existing environments keep what they have.")
        if as_json:
            print_json(review.report(accept=False))
    elif as_json:
        print_json(report := review.report(accept=yes))
        if not report.trusted:
            sys.exit(1)
    else:
        _ask_about_config(review, yes)
        _ask_about_pulled(review, yes)


def _ask_about_config(review: TrustReview, yes: bool) -> None:
    if requests := review.config_requests():
        subject = review.file_name or "The removal of the project's config"
        click.echo(f"{subject} asks for:" + "".join(f"\n  {line}" for line in requests))
        if not (yes or confirm("Trust this?")):
            raise _not_trusted("the config")
    review.accept_config()
    inform("The config is trusted." if requests else "Nothing in the config waits for trust.")


def _ask_about_pulled(review: TrustReview, yes: bool) -> None:
    refused = []
    for pulled in review.pulled_environments():
        click.echo(printable(pulled.describe()))
        if yes or confirm(f"Trust {pulled.id}, and build it?"):
            pulled.trust()
            inform(f"{pulled.id} is trusted.")
        else:
            refused.append(pulled.id)
    if refused:
        raise _not_trusted(", ".join(refused))


def _not_trusted(what: str) -> Untrusted:
    return Untrusted(f"not trusted: {what}", hint="To agree without a terminal, add --yes.")
