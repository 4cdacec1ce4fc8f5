"""Asking which hunks to apply, with the keys of `git add -p`. Answers are lines of the input."""

import sys
from collections.abc import Sequence

import click

from hutch.core.diffs import coloured
from hutch.core.hunks import Hunk
from hutch.core.text import one_line, shortened
from hutch.sdk.changes import ChangedFile, Changes

_WIDEST = 2000
_KEYS = {
    "y": "apply this hunk",
    "n": "leave this hunk pending",
    "q": "stop here, and apply the hunks chosen so far",
    "a": "apply this hunk and the file's later undecided ones",
    "d": "leave this hunk and the file's later undecided ones",
    "j": "go to the next undecided hunk",
    "J": "go to the next hunk",
    "k": "go to the previous undecided hunk",
    "K": "go to the previous hunk",
    "s": "split this hunk into smaller ones",
    "p": "show this hunk again",
    "?": "show this help",
}


def choose_hunks(changes: Changes, files: Sequence[ChangedFile]) -> list[Hunk]:
    chosen: list[Hunk] = []
    for file in files:
        click.secho(f"{one_line(file.path)} ({file.change})", bold=True, err=True)
        prompt = _FilePrompt(changes.hunks(file.path))
        goes_on = prompt.ask()
        chosen += [hunk for hunk in prompt.hunks if prompt.answers.get(hunk.id)]
        if not goes_on:
            break
    return chosen


class _FilePrompt:
    def __init__(self, hunks: list[Hunk]) -> None:
        self.hunks = hunks
        self.answers: dict[str, bool] = {}

    def ask(self) -> bool:
        """False if the user wants to see no more files."""
        at = 0
        while self._undecided():
            hunk, moves = self.hunks[at], self._moves(at)
            _show(hunk)
            keys = [*"ynqad", *moves, *"s" * hunk.can_split, *"p?"]
            key = _read_key(f"({at + 1}/{len(self.hunks)}) Apply this hunk", keys)
            if key == "q":
                return False
            if key == "s":
                self.hunks[at : at + 1] = hunk.split()
            elif key in moves:
                at = moves[key]
            elif key != "p":
                later = [n for n in self._undecided() if n > at and key in "ad"]
                self.answers |= {self.hunks[n].id: key in "ya" for n in (at, *later)}
                at = self._moves(at).get("j", min(self._undecided(), default=at))
        return True

    def _undecided(self) -> list[int]:
        return [at for at, hunk in enumerate(self.hunks) if hunk.id not in self.answers]

    def _moves(self, at: int) -> dict[str, int]:
        undecided = self._undecided()
        targets = {
            "j": min((n for n in undecided if n > at), default=-1),
            "J": at + 1,
            "k": max((n for n in undecided if n < at), default=-1),
            "K": at - 1,
        }
        return {key: n for key, n in targets.items() if 0 <= n < len(self.hunks)}


def _show(hunk: Hunk) -> None:
    lines = hunk.text().replace("\r\n", "\n").split("\n")
    text = "\n".join(shortened(line, _WIDEST) for line in lines)
    click.echo(coloured(text) if hunk.lines else one_line(text) + "\n", nl=False, err=True)


def _read_key(question: str, keys: Sequence[str]) -> str:
    """As in git, the end of the input means `q`."""
    while True:
        click.secho(f"{question} [{','.join(keys)}]? ", fg="blue", bold=True, nl=False, err=True)
        answer = sys.stdin.buffer.readline().decode(errors="replace")
        if not (answer and sys.stdin.isatty()):
            click.echo(one_line(answer, 20), err=True)
        key = answer.strip()[:1] if answer else "q"
        key = key if key in _KEYS else key.lower()
        if key in keys and key != "?":
            return key
        click.echo("\n".join(f"{each} - {_KEYS[each]}" for each in keys), err=True)
