"""A container that is started before its command is known, while the model thinks."""

import shlex
from dataclasses import replace

from hutch.core.records import EndedBy
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Isolation, Program, Runtime

_MAX_LINE_BYTES = 4096
"""What a pipe is sure to take at once."""


class WarmContainer:
    """The image's shell waits for one line, and replaces itself with the command in it."""

    def __init__(self, runtime: Runtime, template: Program, isolation: Isolation) -> None:
        self._template = replace(template, argv=[])
        self._sink: Sink = lambda *_: None
        shell = replace(template, argv=["/bin/sh", "-s"], has_input=True)
        started = runtime.run(runtime.under_init(shell), isolation, wrappers=2)
        self.job = Job(
            started, lambda *piece: self._sink(*piece), lambda: runtime.delete(started.container)
        )

    def begin(self, program: Program, sink: Sink) -> Job | None:
        """None if the command would not run here just as in a container of its own."""
        line = f"{{ exec {shlex.join(program.argv)} </dev/null; }}\n".encode(
            errors="surrogateescape"
        )
        matches = (
            replace(program, argv=[]) == self._template
            # A shell drops variables whose names it cannot use.
            and all(name.isascii() and name.isidentifier() for name in program.variables)
            and not program.argv[0].startswith("-")
            and len(line) <= _MAX_LINE_BYTES
            and b"\0" not in line
        )
        if not matches or self.job.exit_code is not None:
            self.discard()
            return None
        self._sink = sink
        self.job.feed([line])
        return self.job

    def discard(self) -> None:
        """It has touched no file, so nobody need wait for its end."""
        self.job.kill(EndedBy.STOP)
        self.job.feed([])
