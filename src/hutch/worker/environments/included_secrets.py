"""The credentials in the files that `files.include` copied in."""

import stat
from collections.abc import Callable, Iterable, Iterator

from hutch.core.config import Config
from hutch.core.credentials import credentials_in
from hutch.core.patterns import Patterns
from hutch.core.text import path_text
from hutch.worker.layers.view import Found, View

_LARGEST_FILE = 1 << 20
LIBRARY_FOLDERS = frozenset(("node_modules", "site-packages", "vendor"))
"""Libraries are large, and full of example keys."""
_SKIPPED_FOLDERS = LIBRARY_FOLDERS | {".git"}


def included_secrets(view: View, config: Config) -> dict[str, str]:
    """Each value, with where it comes from."""
    patterns = Patterns(config.files.include)
    files = _files(view, config.workdir.strip("/")) if patterns else ()
    return _credentials((path, file) for path, file in files if patterns.matches(path))


def changed_secrets(
    view: View, config: Config, paths: Iterable[str], is_tracked: Callable[[str], bool]
) -> dict[str, str]:
    """The same for the files that a step wrote. A pattern includes no file that git tracks."""
    patterns, top = Patterns(config.files.include), config.workdir.strip("/") + "/"
    inside = (path.removeprefix(top) for path in paths if path.startswith(top))
    return _credentials(
        (path, file)
        for path in inside
        if _SKIPPED_FOLDERS.isdisjoint(path.split("/")[:-1])
        and patterns.matches(path)
        and not is_tracked(path)
        and (file := view.find(top + path))
        and stat.S_ISREG(file.status.st_mode)
    )


def _credentials(files: Iterable[tuple[str, Found]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path, file in files:
        if file.status.st_size <= _LARGEST_FILE:
            with file.open() as opened:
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
