import click

from hutch.cli.arguments import env_argument, environment, json_option, remote_option
from hutch.cli.output import inform, print_json


@click.command("push")
@env_argument
@remote_option
@click.option("--checkpoint", metavar="DEST", help="Also save the file system as an image at DEST.")
@click.option("--force", is_flag=True, help="Overwrite the remote's different steps for this id.")
@click.option("--hooks", is_flag=True, help="Run git's pre-push hook.")
@json_option
def command(
    env: str, remote: str | None, checkpoint: str | None, force: bool, hooks: bool, as_json: bool
) -> None:
    """Share an environment through a git remote.

    Its branch, records and config are pushed, and its secrets are not. Whoever pulls it gets the
    file system from the checkpoint, or by replaying the steps if there is none.
    """
    source = environment(env)
    pushed = source.push(remote, checkpoint=checkpoint, force=force, hooks=hooks)
    if as_json:
        print_json(pushed)
    else:
        inform(f"Pushed {pushed.branch} to {pushed.remote}. `hutch pull {source.id}` gets it.")
