"""Compose files as one project: overrides, `extends` and `include`.

A service is worked out only when it is asked for. So a variable or a file that only an unused
service needs is neither required nor a reason to ask for trust.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from hutch.client.config.compose import syntax
from hutch.client.config.compose.inputs import Inputs, Value, Variables, layered
from hutch.client.config.compose.nodes import (
    Map,
    Place,
    Text,
    expect,
    listed,
    read,
    required,
    section,
    texts,
)
from hutch.client.config.compose.spelling import unknown_keys
from hutch.client.config.compose.syntax import Location, merged

_MOST_LEVELS = 20
_TOP_KEYS = ("services", "volumes", "networks", "configs", "secrets", "models", "include", "name")

KeyFilter = Callable[[str], bool]


class Project:
    def __init__(
        self,
        inputs: Inputs,
        files: Sequence[tuple[Path, Place | None]],
        variables: Variables,
        *,
        folder: Path | None = None,
        env_files: Sequence[tuple[Path, Place | None]] = (),
        within: tuple[Path, ...] = (),
    ) -> None:
        """Each file comes with the place that names it. `within` are the files that include it."""
        self._inputs = inputs
        self.folder = folder or files[0][0].parent
        self._documents = [each for file in files for each in _checked(inputs.yaml(*file))]
        if not env_files:
            inputs.files[default := self.folder / ".env"] = None
            env_files = [(default, None)] if os.path.isfile(default) else []
        own: dict[str, Value] = {}
        for path, place in env_files:
            own |= inputs.env_file(path, place, layered(variables, own))
        last: dict[str, Value] = {}
        self.variables = layered(variables, own, last)
        names = [each["name"] for each in self._documents if each.get("name")]
        name = read(self._interpolated(names[-1])) if names else self.folder.name
        last["COMPOSE_PROJECT_NAME"] = Value(re.sub("[^a-z0-9_-]", "", name.lower()).lstrip("_-"))

        self._includes = [
            self._included(each, (*within, files[0][0]))
            for document in self._documents
            for each in listed(self._interpolated(document.get("include")))
        ]
        self.names: dict[str, Project] = {}
        """Each service's name, with the project that its paths and variables belong to."""
        for included in self._includes:
            self.names |= included.names
        for document in self._documents:
            services = section(document, "services")
            for name in services.replaced - services.keys():
                self.names.pop(name, None)
            self.names |= {name: self for name in services if name not in self.names}

    def service(self, name: str, wanted: KeyFilter) -> Map:
        """The `wanted` keys of a service, in the forms of `syntax`."""
        layers = [each.service(name, wanted) for each in self._includes if name in each.names]
        for document in self._documents:
            services = section(document, "services")
            if name in services.replaced:
                layers.clear()
            if name in services:
                layers.append(self._extended([document], name, self.folder, wanted, 0))
        result: Map = reduce(merged, layers)
        return result

    def resource(self, kind: str, name: str) -> Map | None:
        """A volume, network, config or secret. None if no file declares it."""
        layers = [it for each in self._includes if (it := each.resource(kind, name)) is not None]
        for document in self._documents:
            declared = section(document, kind)
            if name in declared.replaced:
                layers.clear()
            if name in declared:
                layers.append(found := self._interpolated(section(declared, name)))
                self._check_keys(found, kind)
                if found.get("file") is not None:
                    found["file"] = syntax.location(found["file"], self.folder)
        return reduce(merged, layers) if layers else None

    def variables_in(self, assignments: Map) -> dict[Any, Text | None]:
        """A name with no value takes that of the project's variable, if there is one."""
        found: dict[Any, Text | None] = {}
        for name, given in assignments.items():
            if isinstance(given, Text):
                found[name] = given
            else:
                value = self.variables.get(name)
                found[name] = value and self._inputs.use(value, expect(name, Text))
        return found

    def _check_keys(self, node: Map, kind: str) -> None:
        self._inputs.unknown_keys |= dict.fromkeys(unknown_keys(node, kind))

    def _interpolated(self, node: Any) -> Any:
        return self._inputs.interpolated(node, self.variables)

    def _extended(
        self, documents: list[Map], name: str, folder: Path, wanted: KeyFilter, level: int
    ) -> Map:
        """A service of one file, on top of the one that it extends."""
        layers = []
        for services in (section(each, "services") for each in documents):
            if name not in services:
                continue
            given = section(services, name)
            self._inputs.spend(len(given) + 20, given.place)
            own = Map(given.place, (it for it in given.items() if wanted(it[0])), given.replaced)
            self._check_keys(own, "services")
            own.pop("extends", None)
            if (extends := self._interpolated(given.get("extends"))) is not None:
                layers.append(self._base(documents, extends, folder, wanted, level + 1))
            layers.append(syntax.normalised(self._interpolated(own), folder))
        result: Map = reduce(merged, layers)
        return result

    def _base(
        self, documents: list[Map], extends: Any, folder: Path, wanted: KeyFilter, level: int
    ) -> Map:
        if level > _MOST_LEVELS:
            raise extends.place.error(
                f"it leads in a circle, or through over {_MOST_LEVELS} services"
            )
        if isinstance(extends, Text):
            extends = Map(extends.place, {"service": extends})
        name = required(expect(extends, Map), "service")
        if extends.get("file"):
            file = _local(extends["file"], folder)
            documents, folder = self._inputs.yaml(file.path, file.text.place), file.path.parent
        if not any(name in section(each, "services") for each in documents):
            raise name.place.error(f"there is no service `{name.written}` to extend")
        return self._extended(documents, name, folder, wanted, level)

    def _included(self, node: Any, within: tuple[Path, ...]) -> "Project":
        entry = node if isinstance(node, Map) else Map(node.place, {"path": node})
        self._check_keys(entry, "include")
        self._inputs.spend(10_000, entry.place)  # Even an empty file costs a call of git.
        files, env_files = (
            [(_local(each, self.folder).path, each.place) for each in texts(entry.get(key))]
            for key in ("path", "env_file")
        )
        if not files:
            raise entry.place.error("the key `path` is missing")
        if files[0][0] in within or len(within) > _MOST_LEVELS:
            raise entry.place.error(f"it leads in a circle, or through over {_MOST_LEVELS} files")
        folder = entry.get("project_directory")
        return Project(
            self._inputs,
            files,
            self.variables,
            folder=syntax.location(folder, self.folder).path if folder else None,
            env_files=env_files,
            within=within,
        )


def _local(node: Any, folder: Path) -> Location:
    if syntax.is_remote(read(node)):
        raise node.place.error(
            "Hutch does not fetch compose files", "Put a copy in the repository."
        )
    return syntax.location(node, folder)


def _checked(documents: list[Map]) -> Iterator[Map]:
    for document in documents:
        for key in document:
            if key not in (*_TOP_KEYS, "version") and not key.startswith("x-"):
                raise expect(key, Text).place.error(
                    "unknown key at the top of a compose file",
                    f"The keys here are {', '.join(_TOP_KEYS)}. A service goes under `services`.",
                )
        yield document
