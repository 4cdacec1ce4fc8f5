"""Running statements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import Struct
from msgspec.structs import asdict

from hutch.errors import Error, InvalidInput, NotFound
from hutch.functions.function import Function
from hutch.functions.rendering import as_text, ending
from hutch.functions.types import object_type
from hutch.sdk.environment import Environment
from hutch.sdk.environment.commands import Result
from hutch.shell import help
from hutch.shell.arguments import Arguments, WantsHelp
from hutch.shell.commands import COMMANDS, NAMESPACES, run_command
from hutch.shell.session import Session
from hutch.shell.syntax import Assignment, Pipeline, Prompt, Stage, Statement, parse
from hutch.shell.words import Words
from hutch.util.cancellation import Control
from hutch.wire.messages.base import Stream


@dataclass(frozen=True)
class Flow:
    """What a pipe carries."""

    value: object = None
    env: Environment | None = None
    """The last environment that went by, for a function that is given plain data."""
    prefix: str = ""
    """Where the next name is looked up, after `.deps`, `.stdlib` or a module's name."""
    shown: bool = False
    """Its output has been streamed."""

    def carrying(self, value: object, *, shown: bool = False) -> "Flow":
        return Flow(value, value if isinstance(value, Environment) else self.env, shown=shown)


class Interpreter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._registry = session.registry
        self._console = session.console
        self._words = Words(session.variables, lambda stages: self._pipeline(stages).value)

    def run(self, text: str) -> int:
        """Stops at the first failure that no `||` deals with, and returns its status."""
        script = parse(text, talking=self._session.talking)
        self._session.talking = script.talking
        status = 0
        for statement in script.statements:
            if status and not statement.after:
                break
            if statement.after != ("&&" if status else "||"):
                where = f"line {statement.line}: " if "\n" in text.strip() else ""
                status = self._attempt(statement, where)
        return status

    def _attempt(self, statement: Statement, where: str) -> int:
        try:
            match statement.action:
                case Prompt(text):
                    self._session.talk(text)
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

    def _show(self, flow: Flow) -> int:
        value = flow.value
        if isinstance(value, Result):
            if not flow.shown:
                self._console.write(value.stdout)
                self._console.aside(value.stderr)
            self._console.tell(ending(value))
            return value.exit_code
        if isinstance(value, bytes):
            self._console.stream(Stream.DATA, value)
        else:
            self._console.show(as_text(value))
        return 0

    def _pipeline(self, stages: Pipeline, *, live: bool = False) -> Flow:
        flow = Flow()
        for number, stage in enumerate(stages):
            if number and flow.value is None and not flow.prefix:
                raise InvalidInput(
                    f"`{stages[number - 1][0].bare or '$...'}` gives nothing to pipe"
                )
            flow = self._stage(stage, flow, live=live and number == len(stages) - 1)
        return Flow(self._contents(flow.prefix)) if flow.prefix else flow

    def _stage(self, stage: Stage, flow: Flow, *, live: bool) -> Flow:
        name, rest = stage[0].bare, stage[1:]
        if name is None:
            if rest or flow.value is not None or flow.prefix:
                raise InvalidInput(
                    "a value stands where a function's name belongs",
                    hint="Pipe a value into a function: $e | run ls.",
                )
            return flow.carrying(self._words.value(stage[0]))
        if name.startswith(".") and name not in NAMESPACES:
            texts = [self._words.text(word) for word in rest]
            return flow.carrying(run_command(self._session, name, flow.value, texts))
        if not rest and not flow.prefix and (field := _field(flow.value, name)):
            return flow.carrying(field[0])
        if function := self._find(name, flow):
            return self._call(function, rest, flow, live=live)
        flow = replace(flow, prefix=f"{flow.prefix}{name.removeprefix('.')}.")
        return self._stage(rest, flow, live=live) if rest else flow

    def _find(self, name: str, flow: Flow) -> Function | None:
        """None if it names a layer or a module."""
        if name in NAMESPACES:
            self._session.scope.require(NAMESPACES[name], f"`{name}`")
            return None
        subject = flow.value if object_type(flow.value) else None
        try:
            return self._registry.find(flow.prefix + name, subject)
        except NotFound as error:
            if self._registry.within(f"{flow.prefix}{name}."):
                return None
            error.hint = "\n".join(filter(None, (error.hint, _advice(name, flow.value))))
            raise

    def _call(self, function: Function, words: Stage, flow: Flow, *, live: bool) -> Flow:
        arguments = Arguments(
            function, self._words, lambda: flow.env or self._registry.environment()
        )
        subject = flow.value if object_type(flow.value) else flow.env
        if flow.value is not None and not object_type(flow.value):
            arguments.pipe(flow.value)
        try:
            given = arguments.read(words)
        except WantsHelp:
            return Flow(help.about(function))
        streamed = False

        def stream(kind: Stream, data: bytes) -> None:
            nonlocal streamed
            streamed = True
            self._console.stream(kind, data)

        live = live and function.description.returns.label == "Result"
        control = Control(stream if live else None, self._console.aside, self._session.listener)
        value = self._registry.call(function, given, on=subject, control=control)
        if isinstance(value, Environment) and not function.receiver:
            self._session.notice(value)
        return flow.carrying(value, shown=streamed)

    def _contents(self, prefix: str) -> str:
        for problem in self._registry.problems():
            self._console.report(problem)
        return help.listing(self._registry.within(prefix)) or "There are no functions here."


def _advice(name: str, piped: object) -> str:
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
    fields = {help.spelled(str(key)): item for key, item in _fields(value).items()}
    return (fields[help.spelled(name)],) if help.spelled(name) in fields else None
