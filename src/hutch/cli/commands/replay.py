import sys

import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import confirm, inform, print_json, warn
from hutch.core.names import split_step
from hutch.core.text import counted, one_line, without_escapes
from hutch.records.replay.replayer import ReplayedStep


@click.command("replay")
@env_argument
@click.option("--on-ref", metavar="REF", help="Try the same work on another commit.")
@click.option("--keep", is_flag=True, help="Keep the new environment.")
@click.option("--name", metavar="ID", help="Keep the new environment under this id.")
@click.option("-k", "--keep-going", is_flag=True, help="Continue after a step that differs.")
@click.option("--fresh", is_flag=True, help="Run the set-up again even if it is cached.")
@click.option("-y", "--yes", is_flag=True, help="Also repeat steps with external side effects.")
@json_option
def command(
    env: str,
    on_ref: str | None,
    keep: bool,
    name: str | None,
    keep_going: bool,
    fresh: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Run the recorded steps again in a clean environment.

    It exits with 1 at the first step whose status or files differ. ENV@N stops after step N. A step
    with side effects outside the environment runs again only if you confirm. Otherwise its recorded
    file changes are applied.
    """
    source, last = split_step(env)
    declined = []

    def ask(question: str) -> bool:
        if not (agreed := yes or confirm(one_line(question, 600))):
            declined.append(question)
        return agreed

    result = environment(source).replay(
        last=last,
        on_ref=on_ref,
        keep=keep,
        name=name,
        keep_going=keep_going,
        fresh=fresh,
        confirm=ask,
        on_step=None if as_json else _print_step,
    )
    if as_json:
        print_json(result)
    else:
        for note in result.notes:
            warn(note)
        click.secho(_summary(result.first_difference, result.steps), bold=True)
        if declined:
            inform("With --yes, what may write to the outside is repeated too.")
        if result.environment:
            inform(f"Kept as {result.environment}.")
    if result.first_difference is not None:
        sys.exit(1)


def _print_step(step: ReplayedStep) -> None:
    if step.how == "skipped" and not step.differences:
        return
    word = "differs" if step.differences else "same" if step.how == "ran" else step.how
    status = f"  (exit code {step.exit_code})" if step.exit_code else ""
    mark = click.style(f"{word:<8}", fg="red" if step.differences else "green")
    click.echo(f"{step.step:>3}  {mark}{one_line(step.command, 100)}{status}")
    output = [f"| {line}" for line in without_escapes(step.output).splitlines()[-10:]]
    for line in (*map(one_line, (*step.notes, *step.differences)), *output):
        click.echo(" " * 13 + line)


def _summary(first_difference: int | None, steps: list[ReplayedStep]) -> str:
    if first_difference is not None:
        return f"Step {first_difference} is the first that differs."
    ran, applied = (sum(step.how == how for step in steps) for how in ("ran", "applied"))
    return f"No difference: {counted(ran, 'step')} ran again, {applied:,} applied as file changes."
