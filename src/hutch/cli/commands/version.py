import platform
import shutil
import subprocess

import click

from hutch.cli.arguments import json_option
from hutch.cli.output import print_json
from hutch.core.version import VERSION


@click.command("version")
@click.option(
    "-s", "--system", is_flag=True, help="Add the system and the programs that Hutch uses."
)
@json_option
def command(system: bool, as_json: bool) -> None:
    """Print Hutch's version."""
    facts = {"version": VERSION}
    if system:
        facts |= {
            "os": f"{platform.system()}/{platform.machine()}",
            "python": platform.python_version(),
        }
        for name in ("git", "crun", "runc", "docker", "podman"):
            if program := shutil.which(name):
                said = subprocess.run([program, "--version"], capture_output=True, text=True)
                facts[name] = said.stdout.partition("\n")[0].rpartition("version ")[2]
    if as_json:
        print_json(facts)
        return
    click.echo(f"hutch {facts.pop('version')}")
    for name, value in facts.items():
        click.echo(f"{name}: {value}")
