"""One interface for editing JSON, TOML and YAML settings files, keeping their comments."""

import io
import json
from pathlib import Path
from typing import Any, Protocol

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from hutch.core.text import one_line
from hutch.errors import ConfigError
from hutch.integrations.agents.json_editor import JsonDocument, Keys


class Document(Protocol):
    def value(self) -> Any:
        """The contents, as mappings and lists."""

    def put(self, keys: Keys, value: Any) -> None:
        """Set a member of a parent that exists. An index past the end adds to a list."""

    def delete(self, keys: Keys) -> None: ...

    def text(self) -> str: ...


def parse(path: Path, text: str) -> Document:
    try:
        document = _FORMATS.get(path.suffix, JsonDocument)(text)
        contents = document.value()
    except json.JSONDecodeError as error:
        raise cannot_change(path, f"line {error.lineno}: {error.msg}") from None
    except MarkedYAMLError as error:
        raise cannot_change(path, f"line {error.problem_mark.line + 1}: {error.problem}") from None
    except (ValueError, YAMLError, tomlkit.exceptions.TOMLKitError, RecursionError) as error:
        raise cannot_change(path, one_line(str(error))) from None
    if not isinstance(contents, dict):
        raise cannot_change(path, "it does not hold settings by name")
    return document


def cannot_change(path: Path, reason: str) -> ConfigError:
    return ConfigError(
        f"cannot change {path}: {reason}", hint="Fix the file and try again. Nothing was changed."
    )


class _RoundTripDocument:
    """A format whose library keeps comments in the values that it loads."""

    root: Any

    def value(self) -> Any:
        return self.root

    def put(self, keys: Keys, value: Any) -> None:
        parent = self._parent(keys)
        if isinstance(parent, list) and keys[-1] == len(parent):
            parent.append(value)
        else:
            parent[keys[-1]] = value

    def delete(self, keys: Keys) -> None:
        del self._parent(keys)[keys[-1]]

    def _parent(self, keys: Keys) -> Any:
        node = self.root
        for key in keys[:-1]:
            node = node[key]
        return node


class _Toml(_RoundTripDocument):
    def __init__(self, text: str) -> None:
        self.root = tomlkit.parse(text)
        self._leading_newlines = text[: len(text) - len(text.lstrip("\n"))]
        self._trailing_newlines = text[len(text.rstrip("\n")) :] or "\n"

    def text(self) -> str:
        # tomlkit would leave behind the blank line that separated a deleted table.
        return (
            self._leading_newlines + tomlkit.dumps(self.root).strip("\n") + self._trailing_newlines
        )


class _Yaml(_RoundTripDocument):
    def __init__(self, text: str) -> None:
        self._yaml = YAML()
        self._yaml.preserve_quotes = True
        self._yaml.width = 1 << 20
        self.root = self._yaml.load(text)
        self._comments = text if self.root is None else ""
        if self.root is None:
            self.root = {}
            return
        self._yaml.explicit_start = text.startswith("---")
        _, indent, offset = load_yaml_guess_indent(text)
        margins = (len(line) - len(line.lstrip()) for line in text.splitlines() if ":" in line)
        mapping = next(filter(None, margins), 2)
        self._yaml.indent(
            mapping=mapping, sequence=max(indent or 0, (offset or 0) + 2), offset=offset
        )

    def text(self) -> str:
        output = io.StringIO()
        self._yaml.dump(self.root, output)
        return self._comments + output.getvalue()


_FORMATS: dict[str, type[_Toml | _Yaml | JsonDocument]] = {".toml": _Toml, ".yaml": _Yaml}
