"""Running commands in the foreground."""

import shlex
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hutch.core.output import HeadAndTail
from hutch.core.records import Step
from hutch.errors import Error, InvalidInput
from hutch.sdk.environment.base import Handle
from hutch.wire.connection import Call
from hutch.wire.messages.base import Stream
from hutch.wire.messages.commands import Command, Run

KEPT_OUTPUT = 16 << 20


@dataclass(frozen=True)
class Result:
    """How a command ended. Of very long output, the head and the tail are kept."""

    exit_code: int
    """124 after a timeout; -1 while the command goes on in the background."""
    stdout: str
    stderr: str
    step: Step

    @property
    def timed_out(self) -> bool:
        return self.step.ended_by == "timeout"

    @property
    def process(self) -> str | None:
        """The name under which a command that outlasted `patience` goes on."""
        return self.step.details.get("name")


def make_command(
    command: str | Sequence[str],
    *,
    shell: str = "sh",
    use_entrypoint: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    timeout: float | None = None,
) -> Command:
    """Text is a script for `shell`; a list is a program and its arguments."""
    if isinstance(command, str):
        argv, text = [shell, "-c", command] if command else [], command
    elif isinstance(command, Sequence) and all(isinstance(word, str) for word in command):
        argv, text = list(command), shlex.join(command)
    else:
        raise InvalidInput("a command is a script as text, or a list of words")
    return Command(
        argv=argv,
        text=text,
        use_entrypoint=use_entrypoint,
        variables=dict(env or {}),
        cwd=cwd,
        timeout=timeout,
    )


class Commands(Handle):
    def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        explanation: str = "",
        input: str | bytes | Iterable[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        shell: str = "sh",
        use_entrypoint: bool = False,
        patience: float | None = None,
        shared: bool = False,
        on_output: Callable[[Stream, bytes], object] | None = None,
        on_start: Callable[[Call[Step]], object] | None = None,
    ) -> Result:
        """Run a command as one step. A failure is a result, and keeps what it wrote.

        After `patience` seconds the command goes on in the background. With `shared`, other steps
        may run meanwhile. `on_start` is given the call, whose `cancel` ends the command.
        """
        request = self.request(
            Run,
            command=make_command(
                command,
                shell=shell,
                use_entrypoint=use_entrypoint,
                env=env,
                cwd=cwd,
                timeout=timeout,
            ),
            explanation=explanation,
            has_input=input is not None,
            patience=patience,
            shared=shared,
            quiet_start=input is None,
        )
        chunks = _as_chunks(input)
        kept = {Stream.DATA: HeadAndTail(KEPT_OUTPUT), Stream.STDERR: HeadAndTail(KEPT_OUTPUT)}
        begun = False

        def talk(call: Call[Step]) -> Step:
            nonlocal begun
            if on_start:
                on_start(call)
            for stream, data in call:
                if stream is Stream.PROGRESS:
                    self.project.progress(data.decode(errors="replace"))
                elif stream is Stream.ITEM:
                    # Input is read only now, so that a call that is refused consumes none.
                    begun = True
                    if input is not None:
                        threading.Thread(target=_feed, args=(call, chunks), daemon=True).start()
                else:
                    begun = True
                    kept[stream].write(data)
                    if on_output:
                        on_output(stream, data)
            return call.result()

        step = self.exchange(request, talk, repeatable=lambda: not begun)
        exit_code = -1 if step.exit_code is None else step.exit_code
        return Result(exit_code, kept[Stream.DATA].text(), kept[Stream.STDERR].text(), step)


def _as_chunks(input: str | bytes | Iterable[bytes] | None) -> Iterable[bytes]:
    if isinstance(input, str):
        return [input.encode()]
    if isinstance(input, bytes):
        return [input]
    if input is None or isinstance(input, Iterable):
        return input or []
    raise InvalidInput("`input` is text, bytes, or an iterable of bytes")


def _feed(call: Call[Step], chunks: Iterable[bytes]) -> None:
    try:
        with suppress(Error):  # The command may end without reading it all.
            for chunk in chunks:
                call.send(chunk)
    finally:
        call.end()
