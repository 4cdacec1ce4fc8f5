"""`.export`: the user reviews changes and stages them, whatever the scope."""

import click

from hutch.core.text import counted
from hutch.errors import InvalidInput, Refused
from hutch.functions.types import type_name
from hutch.sdk.changes import Changes
from hutch.sdk.environment import Environment
from hutch.shell.session import Session

_YES = ("--yes", "-y")


def export(session: Session, piped: object, words: list[str]) -> None:
    """Show the changes, and stage them in your checkout if you agree. Takes --yes, and paths."""
    console, paths = session.console, [word for word in words if word not in _YES] or None
    subject = session.state.env if piped is None else piped
    changes = subject.changes() if isinstance(subject, Environment) else subject
    if not isinstance(changes, Changes):
        raise InvalidInput(
            f"`.export` takes changes or an environment, not {type_name(subject)}",
            hint="Write $e | changes | .export.",
        )
    if not (diff := changes.diff(paths, color=True)):
        console.print_notice(f"{changes.env_id} has nothing to export.")
        return
    console.end_line()
    click.echo(diff, nl=False)
    if not session.agreed and not set(words).intersection(_YES):
        if not console.can_ask:
            raise Refused(
                "nothing was exported: there is no terminal to ask on",
                hint="Agree beforehand with `.export --yes`, or `hutch shell --yes`.",
            )
        if not console.confirm(f"Stage these changes in {changes.root}?"):
            raise Refused("nothing was exported", hint=f"The work stays in {changes.env_id}.")
    applied = changes.apply(paths)
    console.print_notice(
        "\n".join([f"Staged {counted(len(applied.files), 'file')}.", *applied.notes])
    )
