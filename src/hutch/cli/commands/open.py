import os

import click

from hutch.cli.arguments import optional_env_argument
from hutch.cli.default_environment import environment_or_default
from hutch.cli.output import confirm, inform
from hutch.errors import Unavailable


@click.command("open")
@optional_env_argument
@click.option(
    "--editor",
    metavar="NAME",
    help="code, cursor, zed, code-insiders or windsurf, or the path of one of them.",
)
def command(env: str | None, editor: str | None) -> None:
    """Open an environment in VS Code, Cursor or Zed, over SSH.

    Without --editor, it is the one in VISUAL or EDITOR, or else the first that is installed.
    What you save becomes steps under your name, and the agent keeps working.
    """
    from hutch.sdk.host_names import host_name
    from hutch.ssh import client_config
    from hutch.ssh.editors import editor_command, find_editor

    program, chosen = find_editor(editor), environment_or_default(env)
    host = host_name(chosen)
    if not client_config.is_known_to_ssh(host):
        if not confirm("The editor needs one line in ~/.ssh/config. Add it?"):
            raise Unavailable(f"ssh does not know {host}", hint="Run `hutch ssh --install` once.")
        client_config.install()
    line = editor_command(program, host, chosen.inspect().config.start_folder)
    inform(f"Opening {host} in {os.path.basename(program)}.")
    os.execv(program, line)
