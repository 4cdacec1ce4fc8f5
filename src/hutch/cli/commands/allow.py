import click

from hutch.cli.arguments import env_argument, environment, explanation_option
from hutch.cli.output import inform
from hutch.core.network.addresses import MACHINE, is_loopback
from hutch.core.network.rules import parse_rule


@click.command("allow")
@env_argument
@click.argument("rules", nargs=-1, required=True, metavar="HOST[:PORT]...")
@explanation_option
def command(env: str, rules: tuple[str, ...], explanation: str) -> None:
    """Let an environment reach a host, starting now.

    Any network rule works. It applies to this environment and to its later forks.
    `hutch network lock` writes an allow list for the whole project.

    \b
      hutch allow calm-otter api.example.com:443
      hutch allow calm-otter 'GET *.example.com/v1/*'
      hutch allow calm-otter host.hutch.internal:3000   # a server on this machine
    """
    chosen = environment(env)
    chosen.allow(*rules, explanation=explanation)
    inform(f"{chosen.id} can now reach {', '.join(rules)}.")
    hosts = [rule.name or str(rule.addresses).partition("/")[0] for rule in map(parse_rule, rules)]
    if all(map(is_loopback, hosts)):
        inform(f"Inside, localhost is the environment. For this machine, allow and use {MACHINE}.")
