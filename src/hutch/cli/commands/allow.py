"""`hutch allow`."""

import click

from hutch.cli.arguments import env_argument, environment, why_option
from hutch.cli.output import tell


@click.command("allow")
@env_argument
@click.argument("rules", nargs=-1, required=True, metavar="HOST[:PORT]...")
@why_option
def command(env: str, rules: tuple[str, ...], why: str) -> None:
    """Let an environment reach a host, at once.

    Any network rule works. It holds for this environment and its later forks;
    `hutch network lock` writes a list for the project.

    \b
      hutch allow calm-otter api.example.com:443
      hutch allow calm-otter 'GET *.example.com/v1/*'
      hutch allow calm-otter host.hutch.internal:3000   # a server on this machine
    """
    from hutch.core.network.addresses import MACHINE, is_loopback
    from hutch.core.network.rules import parse_rule

    chosen = environment(env)
    chosen.allow(*rules, explanation=why)
    tell(f"{chosen.id} can now reach {', '.join(rules)}.")
    hosts = [rule.name or str(rule.addresses).partition("/")[0] for rule in map(parse_rule, rules)]
    if all(map(is_loopback, hosts)):
        tell(f"Inside, localhost is the environment. For this machine, allow and use {MACHINE}.")
