"""Following a conversation as it happens."""

from collections.abc import Callable, Mapping

from hutch.core.text import one_line, printable

_SUMMARY_ARGUMENTS = (
    "command",
    "target_file",
    "function",
    "name",
    "pattern",
    "path",
    "explanation",
)


class Listener:
    """Override the events that you want. Calls come in the thread that called `send`."""

    def asking(self) -> None:
        """A request to the model is about to be made."""

    def text(self, piece: str) -> None:
        """The model has written some more."""

    def calling(self, name: str, arguments: Mapping[str, object]) -> None:
        """A tool is about to run."""

    def answered(self, name: str, text: str, is_error: bool) -> None:
        """The tool's result, as the model gets it."""

    def notice(self, line: str) -> None:
        """The loop waits, tries again or shortens the history."""

    def done(self) -> None:
        """`send` is about to return or raise."""


class Transcript(Listener):
    """Writes the model's text to `write`, and a line for each other event to `write_notice`.

    Both get only printable text.
    """

    def __init__(
        self, write: Callable[[str], object], write_notice: Callable[[str], object] | None = None
    ) -> None:
        self._write = write
        self._write_notice = write_notice or write
        self._mid_line = False

    def text(self, piece: str) -> None:
        if piece:
            self._write(printable(piece))
            self._mid_line = not piece.endswith("\n")

    def calling(self, name: str, arguments: Mapping[str, object]) -> None:
        subject = next((arguments[key] for key in _SUMMARY_ARGUMENTS if arguments.get(key)), "")
        self.notice(one_line(f"> {name.removeprefix('environment_')} {subject}", 100))

    def answered(self, name: str, text: str, is_error: bool) -> None:
        if is_error:
            self.notice("  " + one_line(text, 98))

    def notice(self, line: str) -> None:
        self.done()
        self._write_notice(printable(line) + "\n")

    def done(self) -> None:
        if self._mid_line:
            self.text("\n")
