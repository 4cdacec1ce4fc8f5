"""Expanding the variables and substitutions in a word."""

import shlex
from collections.abc import Callable, Mapping
from difflib import get_close_matches

from hutch.errors import NotFound
from hutch.functions.rendering import as_text
from hutch.shell.syntax import Part, Pipeline, Substitution, Text, Variable, Word


class WordExpander:
    def __init__(self, variables: Mapping[str, object], run: Callable[[Pipeline], object]) -> None:
        self._variables = variables
        self._run = run

    def value(self, word: Word) -> object:
        """`$name` or `$(...)` alone keeps its type. All else is text."""
        parts = [part for part in word.parts if part != Text("", quoted=True)]
        if len(parts) != 1:
            return "".join(self._inline(part) for part in parts)
        value = self._part(parts[0])
        return as_text(value) if parts[0].quoted else value

    def text(self, word: Word) -> str:
        return as_text(self.value(word))

    def for_sh(self, word: Word) -> str:
        """As a word of a command line: what was typed bare stays so, and the rest is quoted."""
        pieces = []
        for part in word.parts:
            if isinstance(part, Text) and not part.quoted:
                pieces.append(part.text)
            elif isinstance(part, Variable) and self._is_container_variable(part):
                pieces.append(f'"{part.written}"')
            elif text := self._inline(part):
                pieces.append(shlex.quote(text))
        return "".join(pieces) or "''"

    def _is_container_variable(self, part: Variable) -> bool:
        return part.name not in self._variables and (part.quoted or part.name.isupper())

    def _inline(self, part: Part) -> str:
        text = as_text(self._part(part))
        return text if isinstance(part, Text) else text.rstrip("\n")

    def _part(self, part: Part) -> object:
        match part:
            case Text():
                return part.text
            case Substitution():
                return self._run(part.pipeline)
            case Variable() if part.name in self._variables:
                return self._variables[part.name]
        if part.quoted:
            return part.written  # Such as the $HOME of a script for the container.
        near = get_close_matches(part.name, list(self._variables), n=1)
        raise NotFound(
            f"there is no variable `{part.name}`",
            hint=f"Did you mean ${near[0]}?" if near else f"Set it with {part.name}=$(...).",
        )
