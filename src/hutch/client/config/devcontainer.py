"""The part of `devcontainer.json` that describes one container (containers.dev)."""

import hashlib
import os
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from hutch.client.config.readers import (
    Reader,
    Table,
    any_table,
    at,
    list_of,
    map_of,
    nonempty_text,
    port,
    text,
    variable_name,
    variable_value,
)
from hutch.client.config.schema import key_readers
from hutch.core.config import Config
from hutch.core.image_names import BuildName

_READERS = key_readers(Config)
_CREATE_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_EDITOR_KEYS = {"$schema", "name", "customizations"}
_VARIABLE = re.compile(r"\$\{(\w+)(?::([^:}]+)(?::([^}]*))?)?\}")
_LOCAL_VARIABLE_KINDS = ("localEnv", "env")
_SECRET_NAME = re.compile(
    "TOKEN|SECRET|KEY(?!BOARD|MAP)|PASS|CREDENTIAL|AUTH(?!OR(?!I)|_SOCK)|_PAT$", re.IGNORECASE
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s]+@")


class Devcontainer:
    def __init__(self, values: object, file: Path, root: Path) -> None:
        self.settings: Table = {}
        self.unsupported: list[str] = []
        self.local_variables: list[str] = []
        """The user's variables that the file reads."""
        self.credentials: list[str] = []
        """Those of them that hold a credential, and whose value is now in a setting."""
        self._unread = dict(any_table(values))
        self._folder = file.parent.relative_to(root)
        self._root = root
        self._workdir = Config().workdir  # `workspaceFolder` may itself refer to it.

        self._workdir = self._consume("workspaceFolder", self._substituting(_READERS["workdir"]))
        self._workdir = self._workdir or Config().workdir
        container_user, remote_user = [
            self._consume(key, self._substituting(_user)) for key in ("containerUser", "remoteUser")
        ]
        found = {
            "image": self._image(),
            "workdir": self._workdir if self._workdir != Config().workdir else None,
            "user": remote_user or container_user,
            "install": [
                line
                for key in _CREATE_COMMANDS
                for line in self._consume(key, self._commands) or ()
            ],
            "ports": self._ports(),
            **self._variables(),
        }
        self.settings = {key: value for key, value in found.items() if value}
        for name in self.credentials:  # Only a secret's value is masked in the records.
            self.settings.setdefault("secrets", {})[f"LOCAL_{name}"] = {"from": f"env://{name}"}
        self.unsupported += [key for key in self._unread if key not in _EDITOR_KEYS]

    def _consume(self, key: str, read: Reader, given: Table | None = None) -> Any:
        """Reads a key and removes it, so that the keys that remain are the unsupported ones."""
        value = (self._unread if given is None else given).pop(key, None)
        with at(key):
            return None if value is None else read(value)

    def _image(self) -> str | None:
        image: str | None = self._consume("image", self._substituting(_READERS["image"]))
        path = self._substituting(
            lambda value: os.path.normpath(self._folder / nonempty_text(value))
        )
        build = dict(self._consume("build", any_table) or {})
        # Before `build` existed, these two were top-level keys.
        dockerfile, context = self._consume("dockerFile", path), self._consume("context", path)
        with at("build"):
            dockerfile = self._consume("dockerfile", path, build) or dockerfile
            context = self._consume("context", path, build) or context
            target = self._consume("target", self._substituting(text), build)
            arguments = self._consume(
                "args", map_of(variable_name, self._substituting(text)), build
            )
        self.unsupported += [f"build.{key}" for key in build]
        if not dockerfile:
            return image
        context = context or str(self._folder)
        return str(BuildName(dockerfile, context, target, tuple((arguments or {}).items())))

    def _commands(self, value: object) -> list[str]:
        """The specification runs the commands of an object in parallel; here, in order."""
        if isinstance(value, dict):
            lines = map_of(text, self._commands)(value).values()
            return [line for each in lines for line in each]
        if isinstance(value, list):
            line = shlex.join(list_of(self._substituting(text))(value))
        else:
            line = self._substitute(text(value))
        return [line] if line.strip() else []

    def _ports(self) -> list[int]:
        def read(value: object) -> int | None:
            host, _, number = variable_value(value).rpartition(":")
            if host not in ("", "localhost", "127.0.0.1"):
                self.unsupported.append(f"the forwarded port {value}")
                return None
            return port(number)

        def read_published(value: object) -> list[int]:
            each = value if isinstance(value, list) else [value]
            return [port(variable_value(one).rpartition(":")[2]) for one in each]

        forwarded = self._consume("forwardPorts", list_of(read)) or []
        published = self._consume("appPort", read_published) or []
        return list(dict.fromkeys(filter(None, forwarded + published)))

    def _variables(self) -> Table:
        read = map_of(variable_name, lambda value: None if value is None else variable_value(value))
        env: dict[str, str] = {}
        secrets: Table = {}
        for key in ("containerEnv", "remoteEnv"):
            earlier = dict(env)
            for name, value in (self._consume(key, read) or {}).items():
                env.pop(name, None)
                secrets.pop(name, None)
                if value is None:
                    continue
                whole = _VARIABLE.fullmatch(value)
                local = whole[2] if whole and whole[1] in _LOCAL_VARIABLE_KINDS else None
                if local and _is_credential(local, name):
                    # As a plain variable its value would appear in every record.
                    secrets[name] = {"from": f"env://{local}"}
                else:
                    env[name] = self._substitute(value, earlier)
        return {"env": env, "secrets": secrets}

    def _substituting(self, read: Reader) -> Reader:
        return lambda value: read(self._substitute(variable_value(value)))

    def _substitute(self, value: str, container: dict[str, str] | None = None) -> str:
        """With the `container`'s variables, the result is a variable's value in Hutch's form."""
        known = {
            "localWorkspaceFolder": str(self._root),
            "localWorkspaceFolderBasename": self._root.name,
            "containerWorkspaceFolder": self._workdir,
            "containerWorkspaceFolderBasename": PurePosixPath(self._workdir).name,
            "devcontainerId": hashlib.sha256(os.fsencode(self._root)).hexdigest()[:32],
        }

        def replace(found: re.Match[str]) -> str:
            kind, name, default = found.groups()
            if name and kind in _LOCAL_VARIABLE_KINDS:
                self.local_variables.append(name)
                self.credentials += [name] if _is_credential(name) else []
                local = os.environ.get(name, default or "")
                return local if container is None else local.replace("$", "$$")
            if name and kind == "containerEnv":
                return (container or {}).get(name, f"${{{name}:-{default or ''}}}")
            return found[0] if name else known.get(kind, found[0])

        return _VARIABLE.sub(replace, value)


def _is_credential(variable: str, *other_names: str) -> bool:
    value = os.environ.get(variable, "")
    is_named_so = any(map(_SECRET_NAME.search, (variable, *other_names)))
    return bool(value and (is_named_so or _URL_WITH_PASSWORD.search(value)))


def _user(value: str) -> str | None:
    user: str | None = _READERS["user"](value) if value else None
    return user
