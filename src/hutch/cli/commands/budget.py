from typing import Any

import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table

_METERING_NOTE = (
    "Tokens and money are counted for `hutch run` and for model calls from inside. They are not "
    "enforced for an agent that calls its model from outside, as one on MCP does."
)


def _parse_request_limits(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, int]:
    limits = {}
    for pair in pairs:
        host, _mark, limit = pair.rpartition("=")
        if not (host and limit.isascii() and limit.isdigit()):
            raise click.BadParameter(f"{pair!r} is not of the form HOST=N")
        limits[host] = int(limit)
    return limits


@click.command("budget")
@env_argument
@click.option("--steps", type=click.IntRange(0), metavar="N", help="Set the limit on steps.")
@click.option("--minutes", type=click.FloatRange(0), metavar="N", help="Set the limit on minutes.")
@click.option("--tokens", type=click.IntRange(0), metavar="N", help="Set the limit on tokens.")
@click.option("--usd", type=click.FloatRange(0), metavar="N", help="Set the limit on model cost.")
@click.option(
    "--requests",
    multiple=True,
    metavar="HOST=N",
    callback=_parse_request_limits,
    help="Set the limit on requests to HOST.",
)
@json_option
def command(env: str, as_json: bool, **new_limits: Any) -> None:
    """Show what an environment has spent, or raise its budget.

    Each limit is a total, which the environment shares with its forks. Minutes are the time that
    steps take, tokens count input and output, and cost is in US dollars.
    """
    chosen = environment(env)
    is_change = any(limit not in (None, {}) for limit in new_limits.values())
    balance = chosen.set_budget(**new_limits) if is_change else chosen.budget()
    if as_json:
        print_json(balance)
    else:
        limits, spent = balance.limits, balance.spent
        rows = [
            _row("steps", "{:,}", spent.steps, limits.steps),
            _row("minutes", "{:,.2f}", spent.seconds / 60, limits.minutes),
            _row("tokens", "{:,}", spent.tokens, limits.tokens),
            _row("usd", "${:,.4f}", spent.usd, limits.usd),
        ]
        for host, limit in limits.requests.items():
            rows.append(_row(f"requests to {host}", "{:,}", spent.requests.get(host, 0), limit))
        print_table(["BUDGET", "SPENT", "LIMIT", ""], rows)
    if balance.limits.tokens is not None or balance.limits.usd is not None:
        inform(_METERING_NOTE)


def _row(name: str, template: str, spent: float, limit: float | None) -> tuple[str, ...]:
    if limit is None:
        return name, template.format(spent), "none", ""
    return name, template.format(spent), template.format(limit), "spent" if spent >= limit else ""
