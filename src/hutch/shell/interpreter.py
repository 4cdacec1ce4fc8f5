"""Running statements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import Struct
from msgspec.structs import asdict

from hutch.core.streams import Stream
from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions.function import Function
from hutch.functions.invocation import Invocation
from hutch.functions.rendering import as_text, status_text
from hutch.functions.types import object_type
from hutch.sdk.commands import Result
from hutch.sdk.environment import Environment
from hutch.shell import help
from hutch.shell.arguments import ArgumentParser, HelpRequested
from hutch.shell.commands import COMMANDS, NAMESPACES, run_command
from hutch.shell.session import Session
from hutch.shell.syntax import Assignment, Pipeline, Prompt, Stage, Statement, parse
from hutch.shell.words import WordExpander


@dataclass(frozen=True)
class PipeValue:
    """What a pipe carries."""

    value: object = None
    env: Environment | None = None
    """The last environment in the pipe, for a function that is given plain data."""
    prefix: str = ""
    """Where the next name is looked up, after `.deps`, `.stdlib` or a module's name."""
    streamed: bool = False
    """Whether its output has been shown already."""

    def with_value(self, value: object, *, streamed: bool = False) -> "PipeValue":
        return PipeValue(
            value, value if isinstance(value, Environment) else self.env, streamed=streamed
        )


class Interpreter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._registry = session.registry
        self._console = session.console
        self._words = WordExpander(session.variables, lambda stages: self._pipeline(stages).value)

    def run(self, text: str) -> int:
        """Stops at the first failure that no `||` deals with, and returns its status."""
        script = parse(text, prompt_mode=self._session.prompt_mode)
        self._session.prompt_mode = script.prompt_mode
        status = 0
        for statement in script.statements:
            if status and not statement.after:
                break
            if statement.after != ("&&" if status else "||"):
                where = f"line {statement.line}: " if "\n" in text.strip() else ""
                status = self._run_statement(statement, where)
        return status

    def _run_statement(self, statement: Statement, where: str) -> int:
        try:
            match statement.action:
                case Prompt(text):
                    self._session.send_prompt(text)
                case Assignment(name, word):
                    self._session.variables[name] = self._words.value(word)
                case tuple(stages):
                    return self._show(self._pipeline(stages, live=True))
        except Error as error:
            self._console.report(error, where)
            return 1
        except BrokenPipeError:
            raise
        except OSError as error:
            self._console.report(Error(str(error)), where)
            return 1
        return 0

    def _show(self, piped: PipeValue) -> int:
        value = piped.value
        if isinstance(value, Result):
            if not piped.streamed:
                self._console.write(value.stdout)
                self._console.write_stderr(value.stderr)
            self._console.print_notice(status_text(value))
            return value.exit_code
        if isinstance(value, bytes):
            self._console.stream(Stream.DATA, value)
        else:
            self._console.show(as_text(value))
        return 0

    def _pipeline(self, stages: Pipeline, *, live: bool = False) -> PipeValue:
        piped = PipeValue()
        for number, stage in enumerate(stages):
            if number and piped.value is None and not piped.prefix:
                raise InvalidInput(
                    f"`{stages[number - 1][0].bare or '$...'}` gives nothing to pipe"
                )
            piped = self._stage(stage, piped, live=live and number == len(stages) - 1)
        return PipeValue(self._listing(piped.prefix)) if piped.prefix else piped

    def _stage(self, stage: Stage, piped: PipeValue, *, live: bool) -> PipeValue:
        name, rest = stage[0].bare, stage[1:]
        if name is None:
            if rest or piped.value is not None or piped.prefix:
                raise InvalidInput(
                    "a value stands where a function's name belongs",
                    hint="Pipe a value into a function: $e | run ls.",
                )
            return piped.with_value(self._words.value(stage[0]))
        if name.startswith(".") and name not in NAMESPACES:
            texts = [self._words.text(word) for word in rest]
            return piped.with_value(run_command(self._session, name, piped.value, texts))
        if not rest and not piped.prefix and (field := _field(piped.value, name)):
            return piped.with_value(field[0])
        if function := self._find(name, piped):
            return self._call(function, rest, piped, live=live)
        piped = replace(piped, prefix=f"{piped.prefix}{name.removeprefix('.')}.")
        return self._stage(rest, piped, live=live) if rest else piped

    def _find(self, name: str, piped: PipeValue) -> Function | None:
        """None if it names a layer or a module."""
        if name in NAMESPACES:
            self._session.scope.require(NAMESPACES[name], f"`{name}`")
            return None
        subject = piped.value if object_type(piped.value) else None
        try:
            return self._registry.find(piped.prefix + name, subject)
        except NotFound as error:
            if self._registry.functions_under(f"{piped.prefix}{name}."):
                return None
            error.hint = "\n".join(filter(None, (error.hint, _not_found_hint(name, piped.value))))
            raise

    def _call(self, function: Function, words: Stage, piped: PipeValue, *, live: bool) -> PipeValue:
        arguments = ArgumentParser(
            function, self._words, lambda: piped.env or self._session.state.environment()
        )
        subject = piped.value if object_type(piped.value) else piped.env
        if piped.value is not None and not object_type(piped.value):
            arguments.pipe(piped.value)
        try:
            given = arguments.read(words)
        except HelpRequested:
            return PipeValue(help.function_help(function))
        streamed = False

        def stream(kind: Stream, data: bytes) -> None:
            nonlocal streamed
            streamed = True
            self._console.stream(kind, data)

        live = live and function.description.returns.label == "Result"
        invocation = Invocation(
            on_output=stream if live else None, on_print=self._console.write_stderr
        )
        value = self._registry.call(function, given, on=subject, invocation=invocation)
        if isinstance(value, Environment) and not function.receiver:
            self._session.use_unless_pinned(value)
        return piped.with_value(value, streamed=streamed)

    def _listing(self, prefix: str) -> str:
        for problem in self._registry.problems():
            self._console.report(problem)
        return (
            help.listing(self._registry.functions_under(prefix)) or "There are no functions here."
        )


def _not_found_hint(name: str, piped: object) -> str:
    """For a name that no function has."""
    if f".{name}" in COMMANDS:
        return f"The shell's own command is .{name}."
    if isinstance(piped, Result):
        return "For a pipe inside the container, quote it: run 'ls | wc -l'."
    if fields := _fields(piped):
        return f"The fields are: {', '.join(map(str, fields))}."
    return f"`.help` lists the functions. For a program, write: run {name}."


def _fields(value: object) -> Mapping[str, object]:
    if isinstance(value, Struct) and not object_type(value):
        return asdict(value)
    return value if isinstance(value, dict) else {}


def _field(value: object, name: str) -> tuple[object] | None:
    """A record's field, or that of each record in a list."""
    if isinstance(value, list) and value:
        found = [_field(item, name) for item in value]
        return ([each[0] for each in found if each],) if all(found) else None
    fields = {help.dashed(str(key)): item for key, item in _fields(value).items()}
    return (fields[help.dashed(name)],) if help.dashed(name) in fields else None
