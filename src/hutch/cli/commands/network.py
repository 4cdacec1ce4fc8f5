import click
from msgspec.structs import asdict

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table
from hutch.core.network.addresses import endpoint
from hutch.core.text import counted


@click.group("network")
def command() -> None:
    """Show an environment's connections, or make an allow list of them."""


@command.command("log")
@env_argument
@click.option("--refused", is_flag=True, help="Show only what was refused.")
@json_option
def log(env: str, refused: bool, as_json: bool) -> None:
    """List every connection that an environment tried."""
    entries = [each for each in environment(env).network_log() if not (refused and each[1].allowed)]
    if as_json:
        print_json([{"step": step, **asdict(attempt)} for step, attempt in entries])
    elif not entries:
        inform("Nothing was refused." if refused else "No connection was tried.")
    else:
        print_table(
            ["STEP", "HOST", "REQUEST", "TIMES", "OUTCOME"],
            (
                (
                    "now" if step is None else step,
                    endpoint(each.host, each.port),
                    f"{each.method} {each.path}" if each.method else "",
                    each.count,
                    f"{'failed' if each.allowed else 'refused'}: {each.reason}"
                    if each.reason
                    else "allowed",
                )
                for step, each in entries
            ),
        )


@command.command("lock")
@env_argument
@click.option("-n", "--dry-run", is_flag=True, help="Print the list without writing it.")
@json_option
def lock(env: str, dry_run: bool, as_json: bool) -> None:
    """Restrict new environments to the hosts that this one reached.

    This replaces `network.allow` in .hutch/config.toml.
    """
    rules = environment(env).lock_network(write=not dry_run)
    if as_json:
        print_json(rules)
    elif rules:
        click.echo("\n".join(rules))
    if not dry_run:
        inform(f"The allow list in the config now has {counted(len(rules), 'rule')}.")
