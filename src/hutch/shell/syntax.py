"""The shell's language, from text to statements."""

import re
from dataclasses import dataclass

from hutch.errors import InvalidInput

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
MAX_NESTING = 40

_ASSIGNMENT = re.compile(rf"({NAME.pattern})=")
_VARIABLE = re.compile(rf"\$(?:({NAME.pattern})|\{{({NAME.pattern})\}})")
_BLANKS = re.compile(r"(?:[ \t\r]|\\\n|#[^\n]*)*")
_WORD_END = re.compile(r"[ \t\r\n;|)]|&&|\Z")
_ESCAPES = {'"': '"', "\\": "\\", "$": "$", "\n": ""}


class BadSyntax(InvalidInput):
    """The text is not in the language."""


class Unfinished(BadSyntax):
    """More lines may complete it."""


@dataclass(frozen=True)
class Text:
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Variable:
    name: str
    written: str
    quoted: bool = False


@dataclass(frozen=True)
class Substitution:
    pipeline: "Pipeline"
    quoted: bool = False


Part = Text | Variable | Substitution


@dataclass(frozen=True)
class Word:
    parts: tuple[Part, ...]

    @property
    def bare(self) -> str | None:
        """Its text, if it has no quotes and no `$`. Only such a word can name a function."""
        match self.parts:
            case [Text(text, quoted=False)]:
                return text
        return None


Stage = tuple[Word, ...]
Pipeline = tuple[Stage, ...]


@dataclass(frozen=True)
class Assignment:
    name: str
    value: Word


@dataclass(frozen=True)
class Prompt:
    text: str


@dataclass(frozen=True)
class Statement:
    action: Pipeline | Assignment | Prompt
    line: int
    after: str = ""
    """`&&` or `||`, if it depends on how the statement before it went."""


@dataclass(frozen=True)
class Script:
    statements: list[Statement]
    prompt_mode: bool
    """Whether the lines that follow go to the model."""


def parse(text: str, *, prompt_mode: bool = False) -> Script:
    return _Parser(text).script(prompt_mode)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._depth = 0

    def script(self, prompt_mode: bool) -> Script:
        statements: list[Statement] = []
        while self._skip_lines():
            line = self._line()
            if self._accept("!"):
                if self._at_line_end():
                    prompt_mode = False
                else:
                    statements += self._chains()
            elif prompt_mode or self._text.startswith(">", self._position):
                self._accept(">")
                if text := self._rest_of_line():
                    statements.append(Statement(Prompt(text), line))
                else:
                    prompt_mode = True
            else:
                statements += self._chains()
        return Script(statements, prompt_mode)

    def _chains(self) -> list[Statement]:
        """Up to the end of the line."""
        statements = [self._statement("")]
        while not self._at_line_end():
            if operator := self._accept("&&") or self._accept("||"):
                self._expect_more(operator)
                statements.append(self._statement(operator))
            elif not self._accept(";"):
                raise self._syntax_error(f"unexpected `{self._text[self._position]}`")
            elif not self._at_line_end():
                statements.append(self._statement(""))
        return statements

    def _statement(self, after: str) -> Statement:
        line = self._line()
        if self._accept(">"):
            return Statement(Prompt(self._rest_of_line()), line, after)
        if not (found := _ASSIGNMENT.match(self._text, self._position)):
            return Statement(self._pipeline(), line, after)
        self._position = found.end()
        value = self._word()
        if not self._at_line_end() and not self._text.startswith((";", "&&", "||"), self._position):
            raise self._syntax_error(
                f"`{found[1]}=` is followed by more than one word",
                f"To keep what a function returns, write {found[1]}=$(...).",
            )
        return Statement(Assignment(found[1], value), line, after)

    def _pipeline(self) -> Pipeline:
        stages = [self._stage()]
        while not self._text.startswith("||", self._position) and self._accept("|"):
            self._expect_more("|")
            stages.append(self._stage())
        return tuple(stages)

    def _stage(self) -> Stage:
        words = []
        while not self._at_line_end() and not _WORD_END.match(self._text, self._position):
            words.append(self._word())
        if not words:
            raise self._syntax_error(
                f"a function is missing before `{self._text[self._position :][:1]}`"
            )
        return tuple(words)

    def _word(self) -> Word:
        parts: list[Part] = []
        while not _WORD_END.match(self._text, self._position):
            if self._accept("'"):
                end = self._text.find("'", self._position)
                if end < 0:
                    raise self._syntax_error("a `'` is not closed", kind=Unfinished)
                parts.append(Text(self._text[self._position : end], quoted=True))
                self._position = end + 1
            elif self._accept('"'):
                parts += self._double_quoted()
            elif self._accept("\\"):
                if (escaped := self._next("a `\\` ends the input")) != "\n":
                    parts.append(Text(escaped, quoted=True))
            else:
                _append(parts, self._dollar(quoted=False) or Text(self._next("")))
        return Word(tuple(parts))

    def _double_quoted(self) -> list[Part]:
        parts: list[Part] = [Text("", quoted=True)]
        while not self._accept('"'):
            if not (part := self._dollar(quoted=True)):
                text = self._next('a `"` is not closed')
                if text == "\\" and self._text[self._position :][:1] in _ESCAPES:
                    text = _ESCAPES[self._next("")]
                part = Text(text, quoted=True)
            _append(parts, part)
        return parts

    def _dollar(self, *, quoted: bool) -> Part | None:
        if found := _VARIABLE.match(self._text, self._position):
            self._position = found.end()
            return Variable(found[1] or found[2], found[0], quoted)
        if self._text.startswith("$((", self._position) or not self._accept("$("):
            return None
        if (depth := self._depth) >= MAX_NESTING:
            raise self._syntax_error("`$(` is nested too deeply")
        self._depth = depth + 1
        self._expect_more("$(")
        pipeline = self._pipeline()
        self._depth = depth
        if not self._skip_lines():
            raise self._syntax_error("a `$(` is not closed", kind=Unfinished)
        if not self._accept(")"):
            raise self._syntax_error("`$(...)` holds one pipeline")
        return Substitution(pipeline, quoted)

    def _accept(self, token: str) -> str:
        if not self._text.startswith(token, self._position):
            return ""
        self._position += len(token)
        return token

    def _next(self, error_at_end: str) -> str:
        if self._position >= len(self._text):
            raise self._syntax_error(error_at_end, kind=Unfinished)
        self._position += 1
        return self._text[self._position - 1]

    def _at_line_end(self) -> bool:
        """Skips blanks and comments."""
        if blanks := _BLANKS.match(self._text, self._position):
            self._position = blanks.end()
        return self._position == len(self._text) or self._text[self._position] == "\n"

    def _skip_lines(self) -> bool:
        """Whether anything follows."""
        while self._at_line_end():
            if not self._accept("\n"):
                return False
        return True

    def _expect_more(self, token: str) -> None:
        if not self._skip_lines():
            raise self._syntax_error(f"nothing follows `{token}`", kind=Unfinished)

    def _rest_of_line(self) -> str:
        """A prompt is taken as it stands. A `\\` at the end carries it on to the next line."""
        lines = []
        while True:
            end = self._text.find("\n", self._position)
            end = len(self._text) if end < 0 else end
            line, self._position = self._text[self._position : end].strip(), end
            lines.append(line.removesuffix("\\").rstrip())
            if not line.endswith("\\"):
                return "\n".join(lines)
            self._next("a `\\` ends the input")

    def _line(self) -> int:
        return self._text.count("\n", 0, self._position) + 1

    def _syntax_error(
        self, what: str, hint: str | None = None, kind: type[BadSyntax] = BadSyntax
    ) -> BadSyntax:
        where = f"line {self._line()}: " if "\n" in self._text.rstrip() else ""
        return kind(where + what, hint=hint)


def _append(parts: list[Part], part: Part) -> None:
    last = parts[-1] if parts else None
    if isinstance(part, Text) and isinstance(last, Text) and last.quoted == part.quoted:
        parts[-1] = Text(last.text + part.text, last.quoted)
    else:
        parts.append(part)
