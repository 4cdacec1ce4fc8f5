"""The `hutch` command. A command's module is imported only when it is called."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from hutch.cli.output import report_error
from hutch.core.version import VERSION
from hutch.errors import Error
from hutch.util.garbage import collect_less_often

SECTIONS = {
    "Work": "create install exec cp run shell functions stdio acp",
    "Review": "list review inspect log diff comment why report watch wait compare check",
    "Merge and share": "checkout merge apply delete pr push pull",
    "Control": "terminal ssh open pause resume say assign sync fork rewind ps logs attach stop "
    "ports",
    "Bounds": "allow network budget trust",
    "Reproduce": "replay promote checkpoint",
    "Set up": "init config setup image runner migrate completion",
    "Maintenance": "doctor du gc fsck prune worker version",
}
ALIASES = {"discard": "delete"}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names.split()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"hutch.cli.commands.{ALIASES.get(cmd_name, cmd_name)}"
        if not cmd_name.isalpha():
            return None
        try:
            command: click.Command = import_module(module).command
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
            return None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section, names in SECTIONS.items():
            found = {name: self.get_command(ctx, name) for name in names.split()}
            with formatter.section(section):
                formatter.write_dl(
                    [(name, each.get_short_help_str(66)) for name, each in found.items() if each]
                )


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="hutch", message="%(prog)s %(version)s")
def hutch() -> None:
    """Give every coding agent its own container and git branch.

    ENV is an environment's id or a prefix of it. ENV@N is that environment after step N.
    """


def _open_closed_streams() -> None:
    """Otherwise the next file or socket would get a standard stream's number, and its data."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)


def main() -> NoReturn:
    _open_closed_streams()
    # If the caller ignored it, neither this program nor git could learn how a child ended.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    collect_less_often()
    try:
        hutch(prog_name="hutch")
    except Error as error:
        report_error(error)
    except OSError as error:
        where = f": {os.fsdecode(error.filename)}" if error.filename else ""
        report_error(Error(f"{error.strerror or error}{where}"))
    sys.exit(1)
