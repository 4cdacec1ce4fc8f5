"""`hutch budget`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import print_json, print_table, tell

if TYPE_CHECKING:
    from hutch.wire.messages.network import Balance

_UNSEEN = (
    "Tokens and money are counted for `hutch run` and for model calls from inside. They are not "
    "enforced for an agent that calls its model from outside, as one on MCP does."
)


def _read_requests(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    limits = {}
    for pair in pairs:
        host, _mark, limit = pair.rpartition("=")
        if not (host and limit.isascii() and limit.isdigit()):
            raise click.BadParameter(f"{pair!r} is not of the form HOST=N")
        limits[host] = int(limit)
    return limits


@click.command("budget")
@env_argument
@click.option("--steps", type=click.IntRange(0), metavar="N", help="Steps in all.")
@click.option("--minutes", type=click.FloatRange(0), metavar="N", help="Minutes that steps take.")
@click.option("--tokens", type=click.IntRange(0), metavar="N", help="Tokens, in and out.")
@click.option("--usd", type=click.FloatRange(0), metavar="N", help="Dollars spent on models.")
@click.option(
    "--requests", multiple=True, metavar="HOST=N", callback=_read_requests, help="Requests to HOST."
)
@json_option
def command(env: str, as_json: bool, **limits: Any) -> None:
    """Show what an environment has spent, or raise its budget.

    A limit is a total, which the environment shares with its forks.
    """
    chosen = environment(env)
    is_change = any(limit not in (None, {}) for limit in limits.values())
    balance = chosen.set_budget(**limits) if is_change else chosen.budget()
    if as_json:
        print_json(balance)
    else:
        print_table(["BUDGET", "SPENT", "LIMIT", ""], _rows(balance))
    if balance.limits.tokens is not None or balance.limits.usd is not None:
        tell(_UNSEEN)


def _rows(balance: "Balance") -> Iterator[tuple[str, ...]]:
    limits, spent = balance.limits, balance.spent
    for name, form, used, limit in (
        ("steps", "{:,}", spent.steps, limits.steps),
        ("minutes", "{:,.2f}", spent.seconds / 60, limits.minutes),
        ("tokens", "{:,}", spent.tokens, limits.tokens),
        ("usd", "${:,.4f}", spent.usd, limits.usd),
        *(
            (f"requests to {host}", "{:,}", spent.requests.get(host, 0), limit)
            for host, limit in limits.requests.items()
        ),
    ):
        if limit is None:
            yield name, form.format(used), "none", ""
        else:
            yield name, form.format(used), form.format(limit), "spent" if used >= limit else ""
