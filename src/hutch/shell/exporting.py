"""`.export`: the person's own review and write, outside any scope."""

import click

from hutch.core.text import counted
from hutch.errors import InvalidInput, Refused
from hutch.functions.types import type_name
from hutch.sdk.environment import Environment
from hutch.shell.session import Session

_YES = ("--yes", "-y")


def export(session: Session, piped: object, words: list[str]) -> None:
    """Show the changes, and stage them in your checkout if you agree. Takes --yes, and paths."""
    from hutch.sdk.changes import Changes

    console, paths = session.console, [word for word in words if word not in _YES] or None
    subject = session.registry.env if piped is None else piped
    changes = subject.changes() if isinstance(subject, Environment) else subject
    if not isinstance(changes, Changes):
        raise InvalidInput(
            f"`.export` takes changes or an environment, not {type_name(subject)}",
            hint="Write $e | changes | .export.",
        )
    if not (diff := changes.diff(paths, color=True)):
        console.tell(f"{changes.env.id} has nothing to export.")
        return
    console.end_line()
    click.echo(diff, nl=False)
    if not session.agreed and not set(words).intersection(_YES):
        if not console.can_ask:
            raise Refused(
                "nothing was exported: there is no terminal to ask on",
                hint="Agree beforehand with `.export --yes`, or `hutch shell --yes`.",
            )
        if not console.agrees(f"Stage these changes in {changes.env.project.repository.root}?"):
            raise Refused("nothing was exported", hint=f"The work stays in {changes.env.id}.")
    taken = changes.apply(paths)
    console.tell("\n".join([f"Staged {counted(len(taken.files), 'file')}.", *taken.notes]))
