import click

from hutch.cli.arguments import json_option, runner_option
from hutch.cli.output import print_json, print_table
from hutch.core.text import size_text
from hutch.sdk.store import Store, configured_runner

_HOLDS = {
    ("cache", "account"): "the entries of users in images",
    ("cache", "caches"): "the folders that `caches` names",
    ("cache", "checkout"): "the repository's files at a commit",
    ("cache", "docker"): "Docker's programs, lent to environments",
    ("cache", "feature"): "installed features",
    ("cache", "install"): "results of `install`",
    ("cache", "modules"): "what modules run on",
    ("cache", "scaffold"): "what Hutch adds to every image",
    ("cache", "setup"): "results of `setup`",
    ("cache", "volume"): "what new volumes start with",
    ("other", "cache"): "the list of caches",
    ("other", "gateway"): "certificates and settings for the network",
    ("other", "images"): "the list of images",
    ("other", "lost"): "damaged data that was set aside",
    ("other", "programs"): "agents' programs",
    ("other", "scratch"): "working files of running environments and their Docker engines",
    ("other", "whole"): "whole copies of large files that are in use",
}


@click.command("du")
@runner_option
@json_option
def command(runner: str | None, as_json: bool) -> None:
    """Show Hutch's disk usage for all repositories."""
    uses = Store(runner or configured_runner()).usage()
    if as_json:
        print_json(uses)
    else:
        names = {key: f"{key[1]} ({holds})" for key, holds in _HOLDS.items()}
        rows = [
            (size_text(it.size), it.kind, names.get((it.kind, it.name), it.name)) for it in uses
        ]
        total = size_text(sum(use.size for use in uses))
        print_table(("SIZE", "KIND", "NAME"), [*rows, (total, "total", "")])
