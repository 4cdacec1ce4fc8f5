import platform
import shutil
import subprocess

import click

from hutch.cli.arguments import json_option
from hutch.cli.output import print_json
from hutch.core.version import VERSION


@click.command("version")
@click.option(
    "-s",
    "--system",
    is_flag=True,
    help="Also print the versions of the system and of the programs that Hutch uses.",
)
@json_option
def command(system: bool, as_json: bool) -> None:
    """Print Hutch's version."""
    versions = {"version": VERSION}
    if system:
        versions |= {
            "os": f"{platform.system()}/{platform.machine()}",
            "python": platform.python_version(),
        }
        for name in ("git", "crun", "runc", "docker", "podman"):
            if program := shutil.which(name):
                printed = subprocess.run([program, "--version"], capture_output=True, text=True)
                versions[name] = printed.stdout.partition("\n")[0].rpartition("version ")[2]
    if as_json:
        print_json(versions)
        return
    click.echo(f"hutch {versions.pop('version')}")
    for name, value in versions.items():
        click.echo(f"{name}: {value}")
