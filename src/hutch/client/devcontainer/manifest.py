"""`devcontainer-feature.json`: what a feature says of itself."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from hutch.client.config.devcontainer.file import read_options
from hutch.client.config.documents import Document
from hutch.client.config.readers import (
    Table,
    any_table,
    at,
    list_of,
    map_of,
    text,
    variable_name,
    variable_value,
)
from hutch.core.variables import REFERENCE

FILE = "devcontainer-feature.json"


@dataclass(frozen=True)
class Manifest:
    document: Document
    values: Table
    ids: list[str]
    """Its id, and those that it had before."""
    defaults: dict[str, str]
    env: dict[str, str]
    depends_on: dict[str, dict[str, str]]
    installs_after: list[str]

    def arguments(self, options: dict[str, str]) -> dict[str, str]:
        """The options as the variables that `install.sh` gets."""
        return {_variable(name): value for name, value in (self.defaults | options).items()}

    def mistakes_in(self, options: dict[str, str]) -> Iterator[str]:
        """No value is repeated, since it may be a credential."""
        declared = self.values.get("options") or {}
        by_variable = {_variable(name): each for name, each in declared.items()}
        for name, value in options.items():
            if (option := by_variable.get(_variable(name))) is None:
                near = difflib.get_close_matches(name, declared, 1)
                if (name, value) != ("version", "latest"):  # A way to give no option at all.
                    yield f"has no option `{name}`." + "".join(
                        f" Did you mean `{it}`?" for it in near
                    )
                continue
            allowed = ["true", "false"] if option.get("type") == "boolean" else option.get("enum")
            words = list(map(str, allowed)) if isinstance(allowed, list) else []
            if words and value not in words:
                yield f"was given a value for `{name}` that is none of: {', '.join(words)}."


def read_manifest(document: Document) -> Manifest:
    with document.locating_errors():
        values = any_table(document.values())
        readers = {
            "id": text,
            "legacyIds": list_of(text),
            "options": map_of(variable_name, _default),
            "containerEnv": map_of(variable_name, _as_in_dockerfile),
            "dependsOn": map_of(text, lambda given: read_options(given, variable_value)),
            "installsAfter": list_of(text),
        }
        found: Table = {}
        for key, read in readers.items():
            with at(key):
                found |= {} if values.get(key) is None else {key: read(values[key])}
    return Manifest(
        document,
        values,
        [found.get("id", ""), *found.get("legacyIds", ())],
        {name: it for name, it in found.get("options", {}).items() if it is not None},
        found.get("containerEnv", {}),
        found.get("dependsOn", {}),
        found.get("installsAfter", []),
    )


def _variable(option: str) -> str:
    return re.sub(r"^[\d_]+", "_", re.sub(r"\W", "_", option, flags=re.ASCII)).upper()


def _default(option: object) -> str | None:
    default = any_table(option).get("default")
    with at("default"):
        return None if default is None else variable_value(default)


def _as_in_dockerfile(value: object) -> str:
    """There, a variable that is not set is empty. In `env`, its name would stay."""

    def with_default(found: re.Match[str]) -> str:
        name = found[1] or found[3]
        return f"${{{name}:-{found[2] or ''}}}" if name else found[0]

    return REFERENCE.sub(with_default, variable_value(value))
