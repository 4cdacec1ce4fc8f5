"""The specification's merge of an image's label, the features and the file, in that order.

The first two are other people's, so they get nothing that would need the user's trust.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from msgspec.structs import replace

from hutch.client.config.devcontainer.properties import CREATE_COMMANDS, OWN_HOSTS, Properties
from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.documents import Json
from hutch.client.config.readers import any_table, at, text
from hutch.client.devcontainer.order import Node
from hutch.core.config import Config
from hutch.core.devcontainer import Added, Feature, StartCommand
from hutch.core.feature_names import provides_docker
from hutch.core.text import one_line
from hutch.core.variables import layered
from hutch.errors import ConfigError
from hutch.wire.messages.images import ImageSettings

_OF_A_FEATURE = (
    *(*CREATE_COMMANDS, "postStartCommand", "postAttachCommand"),
    *("entrypoint", "mounts", "privileged", "capAdd"),
)
_IDLE = re.compile(
    r"((/usr)?/bin/)?((ba|z|a)?sh -c )?(exec )?((ba|z|a)?sh|sleep \w+|tail -f /dev/null"
    r"|while (sleep \d+|true|:) ?; ?do (:|sleep \d+) ?; ?done)"
)
_MOST_LABEL_CHARACTERS = 256 << 10
_NO_ENGINE = "a Docker engine (`docker = true` gives it one)"


class _Entry(NamedTuple):
    properties: Properties
    entrypoint: str | None


class Merge:
    def __init__(self, config: Config, image: ImageSettings, features: Sequence[Node]) -> None:
        self.left_out: list[str] = []
        self._config, self._image, self._features = config, image, features
        self._entries = [*self._of_label(), *map(self._of_feature, features)]
        declared = config.container.declared
        own = declared.container_user or self._last("container_user")
        self._container_user: str = own or declared.fallback_user or image.user or "root"
        given = declared.remote_user or declared.container_user or declared.fallback_user
        merged = declared.remote_user or self._last("remote_user") or own or declared.fallback_user
        # A `user` that is not the file's was set on top of it.
        self._user: str | None = merged if config.user == given else config.user

    def config(self) -> Config:
        config, container = self._config, self._config.container
        features = tuple(self._ready_features())
        env = features[-1].env if features else {}
        for each in self._entries:
            env = each.properties.env_over(env)
        env = layered(env, config.env)
        install, all_properties = self._install(), [each.properties for each in self._entries]
        changed = {name: it for name, it in env.items() if it != config.env.get(name)}
        probe = container.probe or self._last("probe")
        ports = (port for it in all_properties for host, port in it.ports if host in OWN_HOSTS)
        container = replace(
            container,
            added=Added(
                install=tuple(line for line in install if line not in config.install),
                env={name: (it, config.env.get(name)) for name, it in changed.items()},
            ),
            features=features,
            start=tuple(self._start_commands()),
            probe=probe or ("loginInteractiveShell" if config.devcontainer else None),
            folders=tuple(dict.fromkeys((*self._folders(), *container.folders))),
            sockets=tuple(dict.fromkeys((*self._sockets(), *container.sockets))),
        )
        ports_wanted = tuple(dict.fromkeys((*ports, *config.ports)))
        return replace(
            config,
            user=self._user,
            env=env,
            install=install,
            ports=ports_wanted,
            container=container,
        )

    def requirements(self) -> dict[str, int]:
        given = [each.properties.requirements for each in self._entries]
        given.append(self._config.container.declared.requirements)
        return {key: max(it.get(key, 0) for it in given) for each in given for key in each}

    def _of_label(self) -> Iterator[_Entry]:
        if not (self._config.devcontainer and self._image.devcontainer):
            return
        name = f"the label devcontainer.metadata of {self._config.image}"
        document = Json(name, self._image.devcontainer)
        if len(document.text) > _MOST_LABEL_CHARACTERS:
            raise ConfigError(f"{name} is longer than 256 KB", hint="Choose another image.")
        values = document.values()
        for index, each in enumerate(values if isinstance(values, list) else [values]):
            with document.locating_errors(), at(*[index] * isinstance(values, list)):
                if not provides_docker(str(any_table(each).get("id"))):
                    yield self._entry("the image", each)
                elif not self._config.docker:
                    self.left_out.append(f"the image asks for {_NO_ENGINE}")

    def _of_feature(self, node: Node) -> _Entry:
        values = {key: it for key, it in node.manifest.values.items() if key in _OF_A_FEATURE}
        with node.manifest.document.locating_errors():
            return self._entry(f"the feature {node.reference}", values)

    def _entry(self, origin: str, values: Any) -> _Entry:
        folder = self._config.start_folder
        substitution = Substitution(PurePosixPath(folder), folder, is_own=False)
        properties = Properties(values, substitution)
        entrypoint = properties.take("entrypoint", lambda it: substitution.command(text(it)))
        refused = properties.refused_rights(has_engine=self._config.docker)
        refused += [f"your ${name}" for name in dict.fromkeys(substitution.local_variables)]
        for mount in properties.mounts:
            if mount.is_engine_socket:
                refused += [] if self._config.docker else [_NO_ENGINE]
            elif mount.kind not in ("volume", "tmpfs"):
                refused.append(f"a mount of your {mount.source} at {mount.target}")
        if refused:
            self.left_out.append(f"{origin} asks for {one_line(', '.join(refused), 400)}")
        return _Entry(properties, entrypoint)

    def _last(self, name: str) -> Any:
        values = (getattr(each.properties, name) for each in reversed(self._entries))
        return next((each for each in values if each is not None), None)

    def _ready_features(self) -> Iterator[Feature]:
        users = {
            "_CONTAINER_USER": self._container_user.partition(":")[0],
            "_REMOTE_USER": (self._user or self._container_user).partition(":")[0],
        }
        env: dict[str, str] = {}
        for node in self._features:
            env = layered(env, node.manifest.env)
            arguments = users | node.manifest.arguments(node.options)
            yield Feature(
                reference=node.reference, digest=node.digest, arguments=arguments, env=env
            )

    def _install(self) -> tuple[str, ...]:
        own, lines = self._config.install, list[str]()
        ends = (0, *self._config.container.declared.phase_ends, len(own))
        for key, (start, end) in zip(CREATE_COMMANDS, pairwise(ends), strict=True):
            lines += filter(None, (each.properties.commands.get(key) for each in self._entries))
            lines += own[start:end]
        return tuple(lines)

    def _start_commands(self) -> Iterator[StartCommand]:
        user = self._container_user
        for each in self._entries:
            if each.entrypoint:
                yield StartCommand(kind="entrypoint", script=each.entrypoint, user=user)
        if argv := self._container_command():
            folder = self._config.container.declared.workdir or self._image.workdir or "/"
            script = f"cd {shlex.quote(folder)} && exec {shlex.join(argv)}"
            yield StartCommand(kind="command", script=script, user=user)
        commands = [it for each in self._entries for it in each.properties.start_commands()]
        commands += self._config.container.start
        yield from sorted(commands, key=lambda each: each.kind == "postAttachCommand")

    def _container_command(self) -> tuple[str, ...]:
        """Nothing if it is overridden, or if it only keeps a container from ending."""
        declared, image = self._config.container.declared, self._image
        choices = declared.override_command, self._last("override_command"), not declared.is_compose
        if next(each for each in choices if each is not None):
            return ()
        entrypoint = image.entrypoint if declared.entrypoint is None else declared.entrypoint
        default = image.command if declared.entrypoint is None else ()
        command = default if declared.command is None else declared.command
        if _IDLE.fullmatch(" ".join((*entrypoint, *command))):
            return ()
        # An entry point prepares the container, and then becomes the command.
        is_idle = _IDLE.fullmatch(" ".join(command)) and "-c" not in entrypoint
        return (*entrypoint, "true") if is_idle else (*entrypoint, *command)

    def _sockets(self) -> Iterator[str]:
        mounts = (mount for each in self._entries for mount in each.properties.mounts)
        return (each.target for each in mounts if each.is_engine_socket)

    def _folders(self) -> Iterator[str]:
        mounts = (mount for each in self._entries for mount in each.properties.mounts)
        return (each.target for each in mounts if each.kind in ("volume", "tmpfs"))
