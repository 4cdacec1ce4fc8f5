import os
import signal
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import click

from hutch.cli.arguments import environment, optional_env_argument
from hutch.cli.output import inform, show_progress, warn


@click.command("ssh")
@optional_env_argument
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGV...]")
@click.option("--install", is_flag=True, help="Make ENV.hutch a host in your ssh config.")
@click.option("--uninstall", is_flag=True, help="Undo --install.")
@click.option("--print-config", is_flag=True, help="Print the entry that --install adds.")
@click.option("--stdio", is_flag=True, help="Serve one connection, as ssh's ProxyCommand.")
def command(
    env: str | None,
    argv: tuple[str, ...],
    install: bool,
    uninstall: bool,
    print_config: bool,
    stdio: bool,
) -> None:
    """Log in to an environment, or make all of them SSH hosts.

    After --install, ssh, scp, sftp, rsync and editors reach ENV.hutch. The image needs no server.
    What you change becomes steps under your name, and the agent keeps working.

    \b
      hutch ssh ENV -- uname -a
      hutch ssh --install
      rsync -a data/ ENV.hutch:data/
    """
    from hutch.ssh import client_config

    is_about_config = install or uninstall or print_config
    if install + uninstall + print_config + stdio > 1:
        raise click.UsageError("Give only one option.")
    if (is_about_config and env) or (stdio and (argv or not env)):
        raise click.UsageError("--stdio takes ENV alone, and the other options take no argument.")
    if print_config:
        click.echo(client_config.entry(), nl=False)
    elif install:
        _report(client_config.install())
        inform("Each environment is now the SSH host ENV.hutch.")
    elif uninstall:
        _report(client_config.uninstall())
    elif stdio and env:
        _serve(env)
    else:
        from hutch.cli.default_environment import environment_or_default
        from hutch.sdk.host_names import full_host_name

        host = full_host_name(environment_or_default(env))
        line = client_config.ssh_command(host, argv, terminal=os.isatty(0) and os.isatty(1))
        os.execv(line[0], line)


def _report(changed: Iterable[Path]) -> None:
    inform("\n".join(f"Changed {path}." for path in changed) or "Nothing had to change.")


def _serve(name: str) -> None:
    from hutch.sdk.host_names import SUFFIX, open_host
    from hutch.ssh.server import serve

    if sys.stdin.isatty():
        raise click.UsageError("--stdio is for ssh to start. Try `hutch ssh ENV`.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for ssh or sftp, which may go on.
    is_host = name.lower().endswith(SUFFIX)
    with open_host(name, show_progress) if is_host else nullcontext(environment(name)) as env:
        serve(env, warn)
