"""A `devcontainer.json` as the settings of a config."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hutch.client.config.compose.result import Composition
from hutch.client.config.devcontainer.compose_service import ComposeService
from hutch.client.config.devcontainer.discovery import lock_file
from hutch.client.config.devcontainer.mounts import read_mount
from hutch.client.config.devcontainer.properties import CREATE_COMMANDS, OWN_HOSTS, Properties
from hutch.client.config.devcontainer.run_args import RunArgs
from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.devcontainer.workspace import Workspace
from hutch.client.config.documents import Document, read_document
from hutch.client.config.folders import feature_from_top
from hutch.client.config.readers import (
    BadValue,
    Reader,
    Table,
    any_table,
    at,
    expected,
    list_of,
    map_of,
    nonempty_text,
    port,
    text,
    variable_name,
    variable_value,
)
from hutch.client.config.schema import key_readers
from hutch.core.config import Config, Files
from hutch.core.devcontainer import Declared, DevContainer
from hutch.core.feature_names import parse_feature, provides_docker
from hutch.core.image_names import BuildName
from hutch.core.paths import is_within

_READERS = key_readers(Config)
# For editors, or for managing a container in ways that an environment does not need.
_WITHOUT_EFFECT = {
    *("$schema", "name", "customizations", "extensions", "settings", "devPort", "secrets"),
    *("portsAttributes", "otherPortsAttributes", "waitFor", "shutdownAction", "init"),
    *("updateRemoteUserUID", "securityOpt", "description", "codespaces"),
}


class Devcontainer:
    """The paths in `settings` start at the repository's top."""

    def __init__(
        self, document: Document, root: Path, prefix: str, bounds: Files, *, has_engine: bool
    ) -> None:
        """`prefix` is the folder that an editor would open. The config may add an engine."""
        self.unsupported: list[str] = []
        self._root, self._prefix, self._name = root, prefix, document.name
        self._folder = posixpath.dirname(document.name)
        values = dict(any_table(document.values()))

        # The other values may refer to the workspace's folder, so that is worked out first.
        substitution = self._substitution = Substitution(
            root / prefix, Config().workdir, is_own=True
        )
        self._compose = ComposeService(values, substitution, root / self._folder, root, bounds)
        wanted = self._wanted_folder(values)
        first = self._read(values, wanted)[2]
        start = posixpath.join(first.workdir, first.folder).rstrip("/")
        substitution.container_folder = wanted if wanted and wanted != "/" else start
        with at("features"):
            features = any_table(values.get("features") or {})
        named = (name for name, options in features.items() if options is not False)
        if has_engine or first.has_engine or any(map(provides_docker, named)):
            # It is meant for `docker run -v`, and to this engine the environment is the machine.
            substitution.folder_inside = posixpath.join(first.workdir, prefix).rstrip("/")
        self._properties, self._run_args, self._workspace = self._read(values, wanted)
        self._env_files = self._read_env_files(bounds)

        self.settings = self._settings()
        composition = self._compose.composition
        self.local_variables = substitution.local_variables + composition.local_variables
        self.credentials = substitution.credentials
        self.reads = composition.reads + self._env_files.reads
        self.unset, self.missing = composition.unset, composition.missing
        self.files = [*composition.files, *self._env_files.files]
        """The compose files and the files of variables that it reads or looks for."""

    def notes(self) -> Iterator[str]:
        """On what is probably a mistake."""
        if self._properties.has_shells_path:
            yield (
                "PATH has `$PATH`, which the specification does not replace. Hutch does, but for "
                "other tools write `${containerEnv:PATH}`, in `remoteEnv`"
            )
        if self._workspace.lacks_folder:
            yield (
                f"workspaceFolder: the repository has no folder {self._workspace.folder}, "
                "so commands start in an empty one"
            )

    def _wanted_folder(self, values: Table) -> str | None:
        with at("workspaceFolder"):
            given = values.pop("workspaceFolder", None)
            path = None if given is None else self._substitution.text(given)
            wanted: str | None = path if path in (None, "/") else _READERS["workdir"](path)
            return wanted

    def _read(self, values: Table, wanted: str | None) -> tuple[Properties, RunArgs, Workspace]:
        substitution = self._substitution
        properties = Properties(values, substitution)
        run_args = RunArgs(properties, substitution)
        own = properties.take("workspaceMount", lambda it: it and read_mount(it, substitution))
        # A volume as the workspace would be empty, for a command to clone the repository into.
        mounts = [*([own] if own and own.kind == "bind" else []), *self._compose.mounts]
        workspace = Workspace(self._root, self._prefix, wanted, mounts + properties.mounts)
        return properties, run_args, workspace

    def _read_env_files(self, bounds: Files) -> Composition:
        if not self._run_args.env_files:
            return Composition()
        from hutch.client.config.devcontainer.env_files import read_env_files  # Slow to import.

        paths = [self._root / self._prefix / each for each in self._run_args.env_files]
        return read_env_files(paths, self._root, bounds)

    def _settings(self) -> Table:
        properties, workspace, compose = self._properties, self._workspace, self._compose
        features = self._take("features", self._features) or {}
        has_engine = workspace.has_engine or any(map(provides_docker, features))
        below = compose.main.get("env", {}) | self._env_files.main.get("env", {})
        settings = {
            "devcontainer": self._name,
            "image": self._image() or compose.main.get("image"),
            "workdir": workspace.workdir if workspace.workdir != Config().workdir else None,
            "user": properties.remote_user or properties.container_user or self._fallback_user,
            "features": features,
            "install": [*filter(None, map(properties.commands.get, CREATE_COMMANDS))],
            "ports": self._ports(),
            "env": properties.env_over(below),
            "mounts": workspace.mounts,
            "docker": has_engine,
            "services": compose.composition.services,
            "aliases": compose.aliases,
            "volumes": [it for it in compose.volumes if not is_within(it["to"], workspace.workdir)],
            "container": msgspec.to_builtins(self._container()),
            "secrets": self._secrets(),
        }
        self._note_unsupported(has_engine=has_engine)
        return {key: it for key, it in settings.items() if it} | {"folder": workspace.folder}

    def _secrets(self) -> Table:
        # Only a secret's value is masked in the records.
        masked = {f"LOCAL_{name}": name for name in self._substitution.credentials}
        own = {name: {"from": f"env://{it}"} for name, it in self._properties.secrets.items()}
        own |= {name: {"from": f"env://{it}"} for name, it in masked.items()}
        return self._compose.composition.secrets | self._env_files.secrets | own

    def _note_unsupported(self, *, has_engine: bool) -> None:
        properties, compose, workdir = self._properties, self._compose, self._workspace.workdir
        properties.is_privileged |= compose.main.get("privileged", False)
        properties.capabilities += compose.main.get("cap_add", ())
        if properties.unread.pop("initializeCommand", None):
            self.unsupported.append("initializeCommand (it is for your machine: run it yourself)")
        if compose.main.get("offline"):
            self.unsupported.append("the service's lack of a network (set `network.mode`)")
        if compose.main.get("limits"):
            self.unsupported.append("the service's limits (set `limits`)")
        self.unsupported += [
            *compose.composition.unsupported,
            *(
                f"the volume at {it['to']}"
                for it in compose.volumes
                if is_within(it["to"], workdir)
            ),
            *self._run_args.unsupported,
            *self._env_files.unsupported,
            *self._workspace.unsupported,
            *properties.refused_rights(has_engine=has_engine),
            *(key for key in properties.unread if not _is_without_effect(key)),
        ]

    @property
    def _fallback_user(self) -> str | None:
        return self._run_args.user or self._compose.main.get("user")

    def _container(self) -> DevContainer:
        properties, compose = self._properties, self._compose
        first, second = (key in properties.commands for key in CREATE_COMMANDS[:2])
        order = self._take("overrideFeatureInstallOrder", list_of(self._feature_from_top))
        declared = Declared(
            phase_ends=(first + 0, first + second),
            container_user=properties.container_user,
            remote_user=properties.remote_user,
            fallback_user=self._fallback_user,
            override_command=properties.override_command,
            is_compose=compose.is_used,
            entrypoint=compose.arguments("entrypoint"),
            command=compose.arguments("command"),
            workdir=compose.main.get("workdir"),
            install_order=tuple(order or ()),
            locked=self._locked(),
            requirements=properties.requirements,
        )
        return DevContainer(
            declared=declared,
            start=tuple(properties.start_commands()),
            probe=properties.probe,
            folders=tuple(self._workspace.folders),
            links=self._workspace.links,
            sockets=tuple(self._workspace.sockets),
        )

    def _take(self, key: str, read: Reader, given: Table | None = None) -> Any:
        return self._properties.take(key, read, given)

    def _path(self, path: str) -> str:
        return os.path.relpath(self._root / self._folder / path, self._root)

    def _image(self) -> str | None:
        reading = self._substitution.reading
        image: str | None = self._take("image", reading(_READERS["image"]))
        path = reading(lambda it: self._path(nonempty_text(it)))
        build = dict(self._take("build", any_table) or {})
        # Before `build` existed, these two were top-level keys.
        dockerfile, context = self._take("dockerFile", path), self._take("context", path)
        with at("build"):
            for key in ("dockerFile", "dockerfile"):
                dockerfile = self._take(key, path, build) or dockerfile
            context = self._take("context", path, build) or context
            target = self._take("target", self._substitution.text, build)
            arguments = self._take("args", map_of(variable_name, self._substitution.text), build)
        self.unsupported += [f"build.{key}" for key in build if build[key] and key != "cacheFrom"]
        if not dockerfile:
            return image
        context = context or self._path(".")
        return str(BuildName(dockerfile, context, target, tuple((arguments or {}).items())))

    def _ports(self) -> list[int]:
        def published(value: object) -> list[tuple[str, int]]:
            each = value if isinstance(value, list) else [value]
            numbers = (variable_value(it).removesuffix("/tcp").rpartition(":")[2] for it in each)
            return [("", port(number)) for number in numbers]

        own = list(self._compose.main.get("ports", ()))
        for host, number in self._properties.ports + (self._take("appPort", published) or []):
            if host in (*OWN_HOSTS, *self._compose.aliases):
                own.append(number)
            elif not self._compose.forward(host, number):
                self.unsupported.append(f"the forwarded port {host}:{number}")
        return list(dict.fromkeys(own))

    def _features(self, value: object) -> Table:
        features = {}
        for name, given in any_table(value).items():
            with at(name):
                options = read_options(given, self._substitution.text)
                if given is False:
                    continue
                if "/" in name:
                    features[self._feature_from_top(name)] = options
                elif provides_docker(name):
                    self._workspace.has_engine = True
                else:  # Its registry is built into other tools, and not into Hutch.
                    self.unsupported.append(f"the feature {name} (give its registry and path)")
        return features

    def _feature_from_top(self, value: object) -> str:
        if "/" in (name := self._substitution.text(value).strip()):
            parse_feature(name)
        try:
            return feature_from_top(self._folder, name)
        except BadValue as bad:
            raise BadValue(bad.message, hint=bad.hint) from None

    def _locked(self) -> dict[str, str]:
        name = lock_file(self._name)
        if not os.path.lexists(self._root / name):
            return {}
        document = read_document(self._root / name, name)
        if not document.text.strip():  # The reference CLI takes this as a request to write one.
            return {}
        with document.locating_errors():
            entries = any_table(document.values()).get("features", {})
            with at("features"):
                locked: dict[str, str] = map_of(text, _integrity)(entries)
                return locked


def read_options(value: object, read_value: Reader) -> dict[str, str]:
    """A feature's options. Text by itself is the version."""
    if isinstance(value, bool | None):
        return {}
    given = value if isinstance(value, dict) else {"version": value}
    kept = {name: each for name, each in given.items() if each is not None}

    def joined(each: object) -> str:
        """The specification has no lists, but the reference CLI passes one on with commas."""
        return ",".join(list_of(read_value)(each) if isinstance(each, list) else [read_value(each)])

    options: dict[str, str] = map_of(variable_name, joined)(kept)
    return options


def _integrity(entry: object) -> str:
    digest = any_table(entry).get("integrity")
    if not re.fullmatch("sha256:[0-9a-f]{64}", str(digest)):
        with at("integrity"):
            raise expected("a digest, as `sha256:` and 64 digits", digest, "Write the file anew.")
    return str(digest)


def _is_without_effect(key: str) -> bool:
    """People write comments as keys, such as `//` or `_comment`."""
    return key in _WITHOUT_EFFECT or key.startswith(("/", "_", "#"))
