"""Syntax colours, worked out in another process.

Some text takes a lexer's regular expressions hours. Only a signal can interrupt them, and only in
a process's main thread.
"""

import json
import subprocess
import sys
import threading
from contextlib import suppress


class Colours:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = _start()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()

    def letters(self, path: str, texts: list[str]) -> list[str]:
        """For each text, a letter for the kind of each character. The end may be missing."""
        with self._lock:
            assert self._process.stdin and self._process.stdout
            try:
                self._process.stdin.write(json.dumps([path, texts]) + "\n")
                self._process.stdin.flush()
                found: list[str] = json.loads(self._process.stdout.readline())
            except (OSError, ValueError):
                self.close()
                self._process = _start()
                return [""] * len(texts)
            return found


def _start() -> subprocess.Popen[str]:
    argv = [sys.executable, "-P", "-m", "hutch.review.lexing"]
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
