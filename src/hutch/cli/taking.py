"""What the commands that take work have in common."""

import os
from typing import TYPE_CHECKING

import click

from hutch.cli.output import print_json, tell, warn
from hutch.errors import UnmergedWork

if TYPE_CHECKING:
    from hutch.client.git.merge import Taken
    from hutch.sdk.environment import Environment

hooks_option = click.option(
    "--hooks", is_flag=True, help="Run git's hooks. A tracked one may be the agent's."
)
markers_option = click.option(
    "--allow-markers", is_flag=True, help="Commit the conflict markers that a sync left."
)
delete_option = click.option(
    "-d", "--delete", is_flag=True, help="Delete the environment afterwards."
)
paths_argument = click.argument("paths", nargs=-1, metavar="[-- PATH...]", type=click.Path())


class CommandWithPaths(click.Command):
    """All after `--` is a path, even if ENV is left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args and not ctx.resilient_parsing else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["paths"] = (*(ctx.params["paths"] or ()), *args[cut + 1 :])
        return rest


def from_root(env: "Environment", paths: tuple[str, ...]) -> list[str] | None:
    """Paths as typed, relative to the current folder, as the SDK takes them."""
    return [os.path.relpath(path or ".", env.project.repository.root) for path in paths] or None


def conclude(env: "Environment", taken: "Taken", said: str, *, delete: bool, as_json: bool) -> None:
    if as_json:
        print_json(taken)
    else:
        tell(said)
        for note in taken.notes:
            warn(note)
    if delete:
        try:
            env.delete()
        except UnmergedWork:
            raise UnmergedWork(
                f"{env.id} was not deleted, since it has work that you have not taken",
                hint=f"`hutch delete {env.id} --force` gives that up.",
            ) from None
        tell(f"Deleted {env.id}.")
