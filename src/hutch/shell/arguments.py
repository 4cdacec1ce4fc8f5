"""From the words of a call to typed arguments: required ones by position, others as flags."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from hutch.errors import InvalidInput
from hutch.functions.function import Function
from hutch.functions.objects import File
from hutch.functions.rendering import as_text, preview
from hutch.functions.types import Parameter, TypeMismatch
from hutch.sdk.environment import Environment
from hutch.shell.help import flag, usage
from hutch.shell.syntax import Text, Word
from hutch.shell.words import WordExpander


class HelpRequested(Exception):
    """The call has `--help`."""


def takes_command(parameter: Parameter) -> bool:
    """Such a parameter gets the rest of the line, flags and all."""
    return parameter.name == "command" and parameter.required and parameter.type.accepts("list")


class ArgumentParser:
    """Parses one call."""

    def __init__(
        self, function: Function, words: WordExpander, env: Callable[[], Environment]
    ) -> None:
        self._function = function
        self._words = words
        self._env = env
        self._flags = {flag(each): each for each in function.parameters}
        self._given: dict[str, Any] = {}

    def pipe(self, value: object) -> None:
        """Plain data that is piped in is the last required argument."""
        required = [each for each in self._function.parameters if each.required]
        if not required:
            raise self._usage_error(f"takes nothing from a pipe, but got {preview(value)}")
        self._set(required[-1], value)

    def read(self, words: Sequence[Word]) -> dict[str, Any]:
        remaining, flags_ended = deque(words), False
        while remaining:
            word = remaining.popleft()
            if word.bare == "--" and not flags_ended:
                flags_ended = True
            elif _flag_name(word) and not flags_ended:
                self._read_flag(word, remaining)
            elif not takes_command(parameter := self._next_positional(word)):
                self._set(parameter, self._words.value(word))
            elif not remaining or (not word.bare and _flag_name(remaining[0]) in self._flags):
                self._set(parameter, self._words.value(word))  # A whole script as one word.
            else:
                self._set(parameter, " ".join(map(self._words.for_sh, (word, *remaining))))
                break
        required = [each.name for each in self._function.parameters if each.required]
        if missing := [name.upper() for name in required if name not in self._given]:
            raise self._usage_error(f"needs {' and '.join(missing)}")
        return self._given

    def _next_positional(self, word: Word) -> Parameter:
        parameters = self._function.parameters
        # With nothing required, the first flag may go unnamed, as in `create "A title"`.
        places = [each for each in parameters if each.required] or list(parameters[:1])
        for each in places:
            if each.name not in self._given:
                return each
        if places and places[-1].type.accepts("list") and not takes_command(places[-1]):
            return places[-1]
        raise self._usage_error(f"has no place for the argument {self._words.text(word)!r}")

    def _read_flag(self, word: Word, remaining: deque[Word]) -> None:
        name = _flag_name(word)
        first, *rest = word.parts
        _, equals, inline = first.text.partition("=") if isinstance(first, Text) else ("", "", "")
        negated = self._flags.get(name.replace("--no-", "--", 1))
        if name not in self._flags:
            if negated and negated.type.accepts("bool") and not equals:
                return self._set(negated, False)
            if name == "--help":
                raise HelpRequested
            near = "".join(f"; did you mean {n}?" for n in get_close_matches(name, self._flags, 1))
            raise self._usage_error(f"has no flag {name}{near}")
        parameter = self._flags[name]
        if equals:
            parts = (Text(inline), *rest) if inline else tuple(rest)
            return self._set(parameter, self._words.value(Word(parts)))
        if parameter.type.accepts("bool"):
            return self._set(parameter, True)
        if not remaining:
            raise self._usage_error(f"needs a value after {name}")
        return self._set(parameter, self._words.value(remaining.popleft()))

    def _set(self, parameter: Parameter, value: object) -> None:
        typed, earlier = self._convert(parameter, value), self._given.get(parameter.name)
        if isinstance(typed, list) and isinstance(earlier, list):
            typed = earlier + typed
        elif isinstance(typed, dict) and isinstance(earlier, dict):
            typed = earlier | typed
        elif parameter.name in self._given:
            raise self._usage_error(f"was given `{parameter.name}` twice")
        self._given[parameter.name] = typed

    def _convert(self, parameter: Parameter, value: object) -> Any:
        kind = parameter.type
        with suppress(TypeMismatch):
            return kind.parse(value) if isinstance(value, str) else kind.check(value)
        with suppress(TypeMismatch):
            return kind.check([value])
        with suppress(TypeMismatch):
            if isinstance(value, int | float | Environment):
                return kind.parse(as_text(value))
        if isinstance(value, str) and any(each.label == "File" for each in kind.members):
            return File(self._env(), value)
        raise self._usage_error(f"takes {kind} for `{parameter.name}`, but got {preview(value)}")

    def _usage_error(self, problem: str) -> InvalidInput:
        function = self._function
        return InvalidInput(f"`{function.name}` {problem}", hint=f"Usage: {usage(function)}")


def _flag_name(word: Word) -> str:
    first = word.parts[0] if word.parts else None
    if isinstance(first, Text) and not first.quoted and first.text.startswith("--"):
        return first.text.partition("=")[0].replace("_", "-")
    return ""
