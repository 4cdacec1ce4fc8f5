import click

from hutch.cli.arguments import env_argument, environment, explanation_option
from hutch.cli.output import inform
from hutch.core.names import split_step


@click.command("rewind")
@env_argument
@click.argument("step", metavar="N", type=int, required=False)
@explanation_option
def command(env: str, step: int | None, explanation: str) -> None:
    """Restore an environment to its state after step N.

    Installed packages, ignored files and the data of services are restored too. You can also
    write ENV@N.
    """
    name, attached = split_step(env)
    if step is None:
        step, attached = attached, None
    if step is None or attached is not None:
        raise click.UsageError("Name one step: ENV N, or ENV@N.")
    chosen = environment(name)
    done = chosen.rewind(step, explanation=explanation)
    for note in done.notes:
        inform(note)
    inform(f"{chosen.id} is back at step {step}. To undo: hutch rewind {chosen.id} {done.step - 1}")
