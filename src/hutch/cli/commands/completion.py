import re

import click
from click.shell_completion import get_completion_class

_POWERSHELL = """\
Register-ArgumentCompleter -Native -CommandName NAME -ScriptBlock {
    param($word, $line, $cursor)
    $env:_HUTCH_COMPLETE = 'fish_complete'; $env:COMP_WORDS = "$line"; $env:COMP_CWORD = $word
    if (-not $word) { $env:COMP_WORDS += " ''"; $env:COMP_CWORD = "''" }
    NAME | ForEach-Object { (($_ -split ',', 2)[1] -split "`t")[0] }
    Remove-Item Env:_HUTCH_COMPLETE, Env:COMP_WORDS, Env:COMP_CWORD
}"""


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@click.option("--command-name", default="hutch", help="Complete this name, if you use an alias.")
def command(shell: str, command_name: str) -> None:
    """Print a shell script that completes commands and ids.

    \b
      eval "$(hutch completion bash)"
    """
    if not re.fullmatch(r"[\w.-]+", command_name):
        raise click.BadParameter("that cannot name a command", param_hint="--command-name")
    if completer := get_completion_class(shell):
        root = click.get_current_context().find_root().command
        click.echo(completer(root, {}, command_name, "_HUTCH_COMPLETE").source())
    else:
        click.echo(_POWERSHELL.replace("NAME", command_name))
