"""The `${...}` variables of the specification. Any other text stays as it is."""

import hashlib
import os
import re
from pathlib import PurePath, PurePosixPath

from hutch.client.config.readers import Reader, variable_value
from hutch.core.variables import escaped

_VARIABLE = re.compile(r"\$\{(\w+)(?::([^:}]+)(?::([^}]*))?)?\}")
_LOCAL_KINDS = ("localEnv", "env")
_SECRET_NAME = re.compile(
    "TOKEN|SECRET|KEY(?!BOARD|MAP)|PASS|CREDENTIAL|AUTH(?!OR(?!I)|_SOCK)|_PAT$", re.IGNORECASE
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s]+@")


class Substitution:
    def __init__(self, local_folder: PurePath, container_folder: str, *, is_own: bool) -> None:
        """Only the project's own file is given the user's variables, and no image or feature."""
        self.container_folder = container_folder
        self.folder_inside: str | None = None
        """If set, what `${localWorkspaceFolder}` is in variables and commands."""
        self.local_variables: list[str] = []
        """The user's variables that were asked for."""
        self.credentials: list[str] = []
        """Those of them that hold a credential, and whose value is now in some text."""
        self._local_folder = local_folder
        self._is_own = is_own

    def reading(self, read: Reader) -> Reader:
        return lambda value: read(self.text(value))

    def text(self, value: object) -> str:
        return _VARIABLE.sub(self._value_of, variable_value(value))

    def argument(self, value: object) -> str:
        """A word of a command that no shell runs."""
        return _VARIABLE.sub(self._value_inside, variable_value(value))

    def command(self, value: object) -> str:
        """The shell that runs it has the container's variables."""
        script = variable_value(value)
        return _VARIABLE.sub(lambda it: _reference(it) or self._value_inside(it), script)

    def variable(self, value: str) -> str:
        """In the form of the config's `env`."""
        parts, end = [], 0
        for found in _VARIABLE.finditer(value):
            parts.append(escaped(value[end : found.start()]))
            parts.append(_reference(found) or escaped(self._value_inside(found)))
            end = found.end()
        return "".join(parts) + escaped(value[end:])

    def credential_in(self, name: str, value: str) -> str | None:
        """The user's variable that is this one's whole value, if it holds a credential."""
        whole = _VARIABLE.fullmatch(value)
        local = whole[2] if whole and whole[1] in _LOCAL_KINDS and self._is_own else None
        return local if local and _is_credential(local, name) else None

    def _value_inside(self, found: re.Match[str]) -> str:
        if self.folder_inside and found[0] == "${localWorkspaceFolder}":
            return self.folder_inside
        return self._value_of(found)

    def _value_of(self, found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if name and kind in _LOCAL_KINDS:
            self.local_variables.append(name)
            if not self._is_own:
                return default or ""
            self.credentials += [name] if _is_credential(name) else []
            return os.environ.get(name, default or "")
        known = {
            "localWorkspaceFolder": str(self._local_folder),
            "localWorkspaceFolderBasename": self._local_folder.name,
            "containerWorkspaceFolder": self.container_folder,
            "containerWorkspaceFolderBasename": PurePosixPath(self.container_folder).name,
            "devcontainerId": hashlib.sha256(os.fsencode(self._local_folder)).hexdigest()[:32],
        }
        return found[0] if name else known.get(kind, found[0])


def _reference(found: re.Match[str]) -> str | None:
    kind, name, default = found.groups()
    return f"${{{name}:-{default or ''}}}" if name and kind == "containerEnv" else None


def _is_credential(variable: str, *other_names: str) -> bool:
    value = os.environ.get(variable, "")
    is_named_so = any(map(_SECRET_NAME.search, (variable, *other_names)))
    return bool(value and (is_named_so or _URL_WITH_PASSWORD.search(value)))
