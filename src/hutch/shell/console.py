"""The user's terminal. Results go to standard output, all else to standard error."""

import codecs
import sys
import termios
import threading

import click

from hutch.core.streams import Stream
from hutch.core.text import printable
from hutch.errors import Error


class Console:
    """A terminal gets only printable text. A file or a pipe gets the bytes as they are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder("replace") for stream in (Stream.DATA, Stream.STDERR)}
        self._mid_line = False

    def stream(self, stream: Stream, data: bytes) -> None:
        file = sys.stderr if stream is Stream.STDERR else sys.stdout
        with self._lock:
            if data and file.isatty():
                data = printable(self._decoders[stream].decode(data)).encode()
                self._mid_line = not data.endswith(b"\n")
            file.buffer.write(data)
            file.flush()

    def write(self, text: str) -> None:
        self.stream(Stream.DATA, text.encode(errors="replace"))

    def write_stderr(self, text: str) -> None:
        self.stream(Stream.STDERR, text.encode(errors="replace"))

    def show(self, text: str) -> None:
        """As whole lines."""
        self.end_line()
        if text:
            self.write(text if text.endswith("\n") else text + "\n")

    def print_notice(self, text: str) -> None:
        self.end_line()
        if text:
            click.secho(printable(text).rstrip("\n"), err=True, dim=True)

    def report(self, error: Error, where: str = "") -> None:
        self.end_line()
        label = click.style("hutch: ", fg="red", bold=True)
        click.echo(label + printable(f"{where}{error}"), err=True)

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            click.echo(err=not sys.stdout.isatty())

    @property
    def can_ask(self) -> bool:
        return sys.stdin.isatty() and sys.stdout.isatty()

    def confirm(self, question: str) -> bool:
        # What was typed ahead, or pasted, was not an answer to this question.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        try:
            return click.confirm(printable(question), err=True)
        except click.Abort:
            click.echo(err=True)
            return False
