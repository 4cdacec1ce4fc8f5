"""The shell at a terminal."""

import os
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.search import accept_search

from hutch.core.text import one_line
from hutch.errors import Error
from hutch.shell.completion import complete
from hutch.shell.interpreter import Interpreter
from hutch.shell.session import Session
from hutch.shell.syntax import Unfinished, parse


def interact(session: Session) -> None:
    interpreter, console = Interpreter(session), session.console
    reader = PromptSession[str](
        history=_history(session),
        completer=ThreadedCompleter(_Completer(session)),
        complete_while_typing=False,
        auto_suggest=AutoSuggestFromHistory(),
        key_bindings=_keys(session),
        prompt_continuation="… ",
        multiline=True,
    )
    console.print_notice("Type .help for help, > to talk to the model, and Ctrl-D to leave.")
    while True:
        try:
            text = reader.prompt(_prompt(session))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            interpreter.run(text)
        except KeyboardInterrupt:
            console.print_notice("\nInterrupted.")
        except Error as error:
            console.report(error)
        console.end_line()


def _prompt(session: Session) -> StyleAndTextTuples:
    env = session.state.env
    mark = ("ansimagenta bold", " > ") if session.prompt_mode else ("ansigreen bold", " $ ")
    return [("ansicyan", one_line(env.id) if env else "hutch"), mark]


def _history(session: Session) -> History:
    project = session.state.project
    file = project.home / "shell" / f"{project.id}.history"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError:
        return InMemoryHistory()
    return FileHistory(file)


def _keys(session: Session) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def run_if_finished(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if event.app.layout.is_searching:
            accept_search()
            return
        with suppress(Error):  # Any other error is reported when the line is run.
            try:
                parse(buffer.text, prompt_mode=session.prompt_mode)
            except Unfinished:
                buffer.insert_text("\n")
                return
        buffer.validate_and_handle()

    return keys


class _Completer(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        typed, words = complete(self._session, document.text_before_cursor)
        for word, description in words:
            yield Completion(word, -len(typed), display_meta=one_line(description))
