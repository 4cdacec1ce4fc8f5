import click

from hutch.cli.arguments import env_argument, environment, json_option, remote_option
from hutch.cli.output import confirm, inform, print_json, warn
from hutch.cli.review import secrets_option


@click.command("push")
@env_argument
@remote_option
@click.option("--checkpoint", metavar="DEST", help="Also save the file system as an image at DEST.")
@click.option("--force", is_flag=True, help="Overwrite the remote's different steps for this id.")
@click.option("--hooks", is_flag=True, help="Run git's pre-push hook.")
@click.option("-y", "--yes", is_flag=True, help="Send your prompts and uncommitted files unasked.")
@secrets_option
@json_option
def command(
    env: str,
    remote: str | None,
    checkpoint: str | None,
    force: bool,
    hooks: bool,
    yes: bool,
    allow_secrets: bool,
    as_json: bool,
) -> None:
    """Share an environment through a git remote.

    Its branch, records and config are pushed, and its secrets are not. Whoever pulls it gets the
    file system from the checkpoint, or by replaying the steps if there is none. You must
    confirm if it would send your prompts, or uncommitted files from --dirty.
    """

    def ask(question: str) -> bool:
        if yes:
            inform(question.rpartition("\n")[0])
        return yes or confirm(question)

    source = environment(env)
    pushed = source.push(
        remote,
        checkpoint=checkpoint,
        force=force,
        hooks=hooks,
        allow_secrets=allow_secrets,
        confirm=ask,
    )
    for note in pushed.notes:
        warn(note)
    if as_json:
        print_json(pushed)
    else:
        inform(f"Pushed {pushed.branch} to {pushed.remote}. `hutch pull {source.id}` gets it.")
