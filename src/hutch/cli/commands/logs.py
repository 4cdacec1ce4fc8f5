import codecs
from collections.abc import Iterable

import click
import msgspec

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import print_json
from hutch.core.text import without_escapes


@click.command("logs")
@env_argument
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the process ends.")
@click.option("--screen", is_flag=True, help="Print what its terminal shows now.")
@json_option
def command(env: str, name: str, follow: bool, screen: bool, as_json: bool) -> None:
    """Print the output of a background command or a service."""
    if follow and screen:
        raise click.UsageError("--screen prints once. To keep watching, use `hutch attach`.")
    chosen = environment(env)
    texts: Iterable[str] = (
        [f"{chosen.screen(name)}\n"]
        if screen
        else codecs.iterdecode(chosen.stream_logs(name, follow=follow), "utf-8", errors="replace")
    )
    if as_json:
        output = "".join(texts)
        process = next(each for each in chosen.processes() if each.name == name)
        print_json(msgspec.to_builtins(process) | {"output": output})
        return
    for text in texts:
        click.echo(without_escapes(text), nl=False)
