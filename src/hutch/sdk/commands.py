"""Running a command in the foreground, with its input and output."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy, Step
from hutch.core.streams import OnOutput, Stream
from hutch.errors import Error, InvalidInput
from hutch.sdk.arguments import check_size
from hutch.sdk.origin import share_refs
from hutch.util.threads import start_thread
from hutch.wire.connection import Call
from hutch.wire.messages.commands import Command, Run, WindowSize

KEPT_OUTPUT = 16 << 20
TERMINAL_SIZE = WindowSize(rows=40, columns=120)
"""Of a background command, until someone attaches to it."""


@dataclass(frozen=True)
class Result:
    """How a command ended. Of very long output, the head and the tail are kept."""

    exit_code: int
    """124 after a timeout; -1 while the command goes on in the background."""
    stdout: str
    stderr: str
    step: Step
    stdout_bytes: bytes = field(default=b"", repr=False)
    """Exactly what was printed, unless `truncated` is true. `stdout` is this as UTF-8."""
    stderr_bytes: bytes = field(default=b"", repr=False)
    truncated: bool = False
    """Whether a stream was longer than `max_output`. A line in its middle says how much is gone."""

    @property
    def timed_out(self) -> bool:
        return self.step.ended_by == EndedBy.TIMEOUT

    @property
    def process(self) -> str | None:
        """The name under which a command that outlasted `patience` goes on."""
        return self.step.details.get("name")

    @property
    def folder(self) -> str | None:
        """After a persistent command: where the next one starts, unless that is the workspace."""
        return self.step.details.get("folder")

    @property
    def left_running(self) -> list[str]:
        """The names of the processes that the command started and that live on."""
        return list(self.step.details.get("left_running", ()))


class Cancellable(Protocol):
    """A call to a worker that is under way. Leaving its `with` block cancels it."""

    @property
    def closed(self) -> bool: ...

    def cancel(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


def make_command(
    command: str | Sequence[str],
    *,
    shell: str | None = None,
    use_entrypoint: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    user: str | None = None,
    persistent: bool = False,
    timeout: float | None = None,
) -> Command:
    """Text is a script, for `shell` or the environment's; a list is a program and its arguments."""
    script = None
    if isinstance(command, str):
        argv, text = [shell, "-c", command] if command and shell else [], command
        script = None if argv else command or None
    elif isinstance(command, Sequence) and all(isinstance(word, str) for word in command):
        argv, text = list(command), shlex.join(command)
    else:
        raise InvalidInput("a command is a script as text, or a list of words")
    return Command(
        argv=argv,
        script=script,
        text=text,
        use_entrypoint=use_entrypoint,
        variables=dict(env or {}),
        cwd=cwd,
        user=user,
        persistent=persistent,
        timeout=timeout,
    )


class CommandRun:
    """One run of a command. `Environment.run` describes the arguments."""

    def __init__(
        self,
        env: EnvironmentConnection,
        command: Command,
        *,
        input: str | bytes | Iterable[bytes] | None,
        explanation: str,
        patience: float | None,
        shared: bool,
        max_output: int,
        on_output: Callable[[Stream, bytes], object] | None,
        on_start: Callable[[Call[Step]], object] | None,
    ) -> None:
        check_size("max_output", max_output)
        self._env, self._on_output, self._on_start = env, on_output, on_start
        self._stdin = None if input is None else _Input(input)
        self._output = {each: HeadAndTail(max_output) for each in (Stream.DATA, Stream.STDERR)}
        self.request = env.request(
            Run,
            command=command,
            explanation=explanation,
            has_input=input is not None,
            patience=patience,
            shared=shared,
            quiet_start=input is None,
        )

    def result(self, opened: Call[Step] | None = None) -> Result:
        """Run the command. `opened` is its call, if `request` has been sent already."""
        step = _exchange(self._env, self.request, self._stdin, self._keep, self._on_start, opened)
        exit_code = -1 if step.exit_code is None else step.exit_code
        stdout, stderr = (each.getvalue() for each in self._output.values())
        return Result(
            exit_code,
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
            step,
            stdout,
            stderr,
            truncated=any(each.dropped for each in self._output.values()),
        )

    def _keep(self, stream: Stream, data: bytes) -> None:
        self._output[stream].write(data)
        if self._on_output:
            self._on_output(stream, data)


def run_stream(
    env: EnvironmentConnection,
    command: Command,
    input: Iterable[bytes],
    on_output: OnOutput,
    *,
    explanation: str = "",
    is_agent: bool = False,
    on_start: Callable[[Cancellable], object] | None = None,
) -> Step:
    """Connect to a command that speaks a protocol on its standard streams, until it ends.

    Other steps run meanwhile, and only its standard error is recorded. `input` is read in a thread
    of its own. If the call is cancelled or the caller dies, the command gets SIGHUP, and what it
    has written is kept.
    """
    options = {"has_input": True, "shared": True, "is_stream": True, "is_agent": is_agent}
    request = env.request(Run, command=command, explanation=explanation, **options)
    return _exchange(env, request, _Input(input), on_output, on_start)


def _exchange(
    env: EnvironmentConnection,
    request: Run,
    stdin: "_Input | None",
    on_output: OnOutput,
    on_start: Callable[[Call[Step]], object] | None,
    opened: Call[Step] | None = None,
) -> Step:
    share_refs(env)
    started = False

    def handle(call: Call[Step]) -> Step:
        nonlocal started
        if on_start:
            on_start(call)
        for stream, data in call:
            if stream is Stream.ITEM:
                # Input is read only now, so that a call that is refused consumes none.
                started = True
                if stdin:
                    start_thread(stdin.send, call)
            else:
                started = True
                on_output(stream, data)
        return call.result()

    try:
        step = env.exchange(request, handle, repeatable=lambda: not started, opened=opened)
    except Error:
        # A command that is cancelled before it starts is answered with an error, not a step.
        if not (stdin and stdin.error):
            raise
    if stdin and stdin.error:
        raise stdin.error
    return step


class _Input:
    """A command's standard input, which a thread of its own sends."""

    def __init__(self, input: str | bytes | Iterable[bytes]) -> None:
        self.error: BaseException | None = None
        """What reading the input raised, for the caller's thread to raise again."""
        self._chunks: Iterable[object]
        if isinstance(input, str):
            self._chunks = [encoded_input(input)]
        elif isinstance(input, bytes | bytearray | memoryview):
            self._chunks = [input]
        elif isinstance(input, list | tuple):
            self._chunks = [_as_bytes(chunk) for chunk in input]
        elif isinstance(input, Iterable):
            self._chunks = input
        else:
            raise InvalidInput("`input` is text, bytes, or an iterable of bytes")

    def send(self, call: Call[Step]) -> None:
        try:
            for chunk in map(_as_bytes, self._chunks):
                try:
                    call.send(chunk)
                except Error:
                    return  # The command may end without reading it all.
        except BaseException as error:
            # Ending the input instead would let the command take a part of it for the whole.
            self.error = error
            call.cancel()
        else:
            call.end()


def encoded_input(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidInput("`input` is not valid Unicode", hint="Give it as bytes.") from None


def _as_bytes(chunk: object) -> bytes:
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise InvalidInput(
            f"the pieces of `input` are bytes, not {type(chunk).__name__}",
            hint="Encode each piece, or open the file in binary mode.",
        )
    return bytes(chunk)
