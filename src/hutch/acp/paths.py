"""Translating paths between the editor's checkout and the workspace inside."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from hutch.core.paths import is_within

Json = dict[str, Any]


class PathMap:
    def __init__(self, root: Path, cwd: str, workdir: str, env_id: str) -> None:
        """`cwd` is the session's folder as the editor names it, perhaps by way of a link."""
        below = os.path.relpath(os.path.realpath(cwd), root)
        named = os.path.normpath(os.path.join(cwd, os.path.relpath(root, root / below)))
        self.root = named if os.path.realpath(named) == str(root) else str(root)
        self.cwd = posixpath.normpath(posixpath.join(workdir, below))
        """The session's folder inside."""
        self._workdir = workdir
        self._elsewhere = f"/{env_id}.hutch"
        self._outside = {str(root): workdir, self.root: workdir, os.path.normpath(cwd): self.cwd}
        names = "|".join(map(re.escape, sorted(self._outside, key=len, reverse=True)))
        self._in_text = re.compile(rf"(?<![\w.~-])({names})(?![\w-]|\.\w)")

    def prompt_inside(self, block: Json) -> Json:
        """The contents of attached files are left as they are."""
        if block.get("type") == "text":
            return block | {"text": self._in_text.sub(self._replacement, block["text"])}
        if isinstance(block.get("resource"), dict):
            return block | {"resource": self.prompt_inside(block["resource"])}
        if (path := _path_of(block.get("uri"))) and (found := self._in_text.match(path)):
            moved = self._replacement(found) + path[found.end() :]
            return block | {"uri": _with_path(block["uri"], moved)}
        return block

    def update_outside(self, value: Any) -> Any:
        """A session update or a tool call. It can name none of the user's other files."""
        if isinstance(value, list):
            # A terminal would be one of the editor's.
            kept = (each for each in value if not _has_type(each, "terminal"))
            return [self.update_outside(each) for each in kept]
        if not isinstance(value, dict):
            return value
        result = dict(value)
        for key in value.keys() & {"content", "resource", "toolCall", "update"}:
            result[key] = self.update_outside(value[key])
        if isinstance(value.get("path"), str):
            result["path"] = self._path_outside(value["path"])
        if path := _path_of(value.get("uri")):
            result["uri"] = _with_path(value["uri"], self._path_outside(path))
        if isinstance(locations := self.update_outside(value.get("locations")), list):
            result["locations"] = [each for each in locations if self._is_in_checkout(each)]
        return result

    def _replacement(self, found: re.Match[str]) -> str:
        return self._outside[found[1]]

    def _path_outside(self, path: str) -> str:
        path = "/" + posixpath.normpath(posixpath.join(self.cwd, path)).lstrip("/")
        if not is_within(path, self._workdir):
            return self._elsewhere + path
        return posixpath.normpath(posixpath.join(self.root, posixpath.relpath(path, self._workdir)))

    def _is_in_checkout(self, location: Any) -> bool:
        path = location.get("path") if isinstance(location, dict) else None
        return isinstance(path, str) and is_within(path, self.root)


def _has_type(value: Any, kind: str) -> bool:
    return isinstance(value, dict) and value.get("type") == kind


def _path_of(uri: Any) -> str | None:
    is_file = isinstance(uri, str) and uri.lstrip().lower().startswith("file:")
    return unquote(urlsplit(uri).path) if is_file else None


def _with_path(uri: str, path: str) -> str:
    return urlsplit(uri)._replace(netloc="", path=quote(path)).geturl()
