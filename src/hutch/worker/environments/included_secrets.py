"""The credentials in the files that `files.include` copied in."""

import stat
from collections.abc import Iterator

from hutch.core.config import Config
from hutch.core.credentials import credentials_in
from hutch.core.patterns import Patterns
from hutch.core.text import path_text
from hutch.worker.layers.view import Found, View

_LARGEST_FILE = 1 << 20
_SKIPPED_FOLDERS = (".git", "node_modules", "site-packages", "vendor")
"""Libraries are full of example keys."""


def included_secrets(view: View, config: Config) -> dict[str, str]:
    """Each value, with where it comes from."""
    patterns, found = Patterns(config.files.include), dict[str, str]()
    for path, file in _files(view, config.workdir.strip("/")) if patterns else ():
        if file.status.st_size <= _LARGEST_FILE and patterns.matches(path):
            with open(file.source, "rb") as opened:
                data = opened.read()
            text = "" if b"\0" in data else data.decode(errors="replace")
            for value, name in credentials_in(path, text).items():
                found[value] = f"{name or 'a credential'} from {path_text(path)}"
    return found


def _files(view: View, top: str) -> Iterator[tuple[str, Found]]:
    pending = [""]
    while pending:
        folder = pending.pop()
        for name, found in view.list(f"{top}/{folder}".rstrip("/")).items():
            if stat.S_ISREG(found.status.st_mode):
                yield folder + name, found
            elif stat.S_ISDIR(found.status.st_mode) and name not in _SKIPPED_FOLDERS:
                pending.append(f"{folder}{name}/")
