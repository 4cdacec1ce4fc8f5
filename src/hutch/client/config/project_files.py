"""Reading a repository's files, to propose a config from them."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hutch.client.git.command import run_git


class ProjectFiles:
    """One folder of the repository. A malformed file counts as empty, and so gives no error."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.names = {path.name for path in root.iterdir()}
        self.names |= {f"requirements/{path.name}" for path in root.glob("requirements/*.txt")}
        # An ignored lock file never reaches an environment, so no command may insist on it.
        if locks := [name for name in self.names if re.fullmatch(r"[\w.-]*lock[\w.]*", name)]:
            ignored = run_git("check-ignore", "--", *locks, folder=root, check=False).stdout
            self.names -= set(os.fsdecode(ignored).splitlines())

    def has(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def exists(self, path: str) -> bool:
        return os.path.exists(self._root / path)

    def text(self, name: str) -> str:
        file = self._root / name
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""

    def parsed(self, name: str) -> dict[str, Any]:
        """A JSON or TOML file."""
        parse: Callable[[str], object] = json.loads if name.endswith(".json") else tomllib.loads
        with suppress(ValueError, RecursionError):
            if isinstance(values := parse(self.text(name)), dict):
                return values
        return {}


def string_at(values: object, *keys: str) -> str:
    """The text under these nested keys, or "" if there is none."""
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, str) else ""
