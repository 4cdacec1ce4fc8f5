"""The properties that a `devcontainer.json`, an image's label and a feature can all have."""

import re
import shlex
from collections.abc import Iterator
from typing import Any, get_args

from hutch.client.config.devcontainer.mounts import MountSpec, read_mount
from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.formats import FORMATS
from hutch.client.config.readers import (
    Reader,
    Table,
    any_table,
    at,
    boolean,
    integer,
    list_of,
    map_of,
    one_of,
    port,
    size,
    text,
    variable_name,
    variable_value,
)
from hutch.core.config import Format
from hutch.core.devcontainer import IN_PARALLEL, Probe, StartCommand
from hutch.core.text import one_line
from hutch.core.variables import REFERENCE, layered

CREATE_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
OWN_HOSTS = ("", "localhost", "127.0.0.1")

_SHELLS_PATH = re.compile(r"\$(PATH\b|\{PATH\})")

# A debugger works without the first, and a container has the others anyway.
_NEEDLESS_CAPABILITIES = {
    *("SYS_PTRACE", "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}


class Properties:
    """It takes each key that it knows out of `unread`."""

    def __init__(self, values: object, substitution: Substitution) -> None:
        self.unread = dict(any_table(values))
        self._substitution = substitution
        strings, take = list_of(substitution.text), self.take
        self.commands: dict[str, str] = {
            key: script
            for key in (*CREATE_COMMANDS, "postStartCommand", "postAttachCommand")
            if (script := take(key, self._script))
        }
        self.container_user: str | None = take("containerUser", self.user)
        self.remote_user: str | None = take("remoteUser", self.user)
        self.probe: Probe | None = take("userEnvProbe", one_of(*get_args(Probe)))
        self.override_command: bool | None = take("overrideCommand", boolean)
        self.ports: list[tuple[str, int]] = take("forwardPorts", list_of(_forwarded)) or []
        self.mounts: list[MountSpec] = take("mounts", self._mounts) or []
        self.is_privileged: bool = take("privileged", boolean) or False
        self.capabilities: list[str] = take("capAdd", strings) or []
        self.needs_gpu = False
        self.requirements: dict[str, int] = take("hostRequirements", self._requirements) or {}
        self.secrets: dict[str, str] = {}
        """The variables that are credentials, each with the user's variable that holds it."""
        self.has_shells_path = False
        """Whether PATH refers to itself as it would in a shell."""
        self.container_env: dict[str, str | None] = take("containerEnv", self.variables) or {}
        self.remote_env: dict[str, str | None] = take("remoteEnv", self.variables) or {}

    def take(self, key: str, read: Reader, given: Table | None = None) -> Any:
        value = (self.unread if given is None else given).pop(key, None)
        with at(key):
            return None if value is None else read(value)

    def user(self, value: object) -> str | None:
        name = self._substitution.text(value)
        user: str | None = FORMATS[Format.USER].read(name) if name else None
        return user

    def env_over(self, below: dict[str, str]) -> dict[str, str]:
        """`${containerEnv:NAME}` is the container's value, even if `remoteEnv` sets NAME too."""
        remote = self.remote_env

        def needs_no_other(name: str) -> bool:
            used = {found[1] for found in REFERENCE.finditer(remote[name] or "")}
            return used.isdisjoint(remote.keys() - {name})

        ordered = {name: remote[name] for name in sorted(remote, key=needs_no_other)}
        return layered(layered(below, self.container_env), ordered)

    def start_commands(self) -> Iterator[StartCommand]:
        if script := self.commands.get("postStartCommand"):
            yield StartCommand(kind="postStartCommand", script=script)
        if script := self.commands.get("postAttachCommand"):
            yield StartCommand(kind="postAttachCommand", script=script)

    def refused_rights(self, *, has_engine: bool) -> list[str]:
        """What it asks of the kernel and does not get. With an engine, it has every capability."""
        names = (each.upper().removeprefix("CAP_") for each in self.capabilities)
        rights = [f"the capability {it}" for it in names if it not in _NEEDLESS_CAPABILITIES]
        rights += ["privileged (`docker` or `nested` may be enough)"] * self.is_privileged
        return ([] if has_engine else rights) + ["a GPU"] * self.needs_gpu

    def _script(self, value: object) -> str:
        if not isinstance(value, dict):
            return self._single_script(value)
        scripts = map_of(text, self._single_script)(value)
        return _in_parallel({name: script for name, script in scripts.items() if script})

    def _single_script(self, value: object) -> str:
        if isinstance(value, list):
            return shlex.join(list_of(self._substitution.argument)(value))
        script = self._substitution.command(text(value))
        return script if script.strip() else ""

    def _mounts(self, value: object) -> Any:
        each = value if isinstance(value, list) else [value]
        return list_of(lambda mount: read_mount(mount, self._substitution))(each)

    def _requirements(self, value: object) -> dict[str, int]:
        given = dict(any_table(value))
        self.needs_gpu = given.get("gpu") not in (None, False, "optional")
        readers = {"cpus": integer, "memory": size, "storage": size}
        return {key: it for key, read in readers.items() if (it := self.take(key, read, given))}

    def variables(self, value: object) -> dict[str, str | None]:
        read = map_of(variable_name, lambda each: None if each is None else variable_value(each))
        variables: dict[str, str | None] = {}
        for name, each in read(value).items():
            self.secrets.pop(name, None)
            if local := each and self._substitution.credential_in(name, each):
                # As a plain variable its value would appear in every record.
                self.secrets[name], each = local, None
            if name == "PATH" and each and _SHELLS_PATH.search(each):
                # Left as it is, no command would be found.
                each, self.has_shells_path = _SHELLS_PATH.sub("${containerEnv:PATH}", each), True
            variables[name] = each and self._substitution.variable(each)
        return variables


def _forwarded(value: object) -> tuple[str, int]:
    host, _, number = variable_value(value).rpartition(":")
    return host, port(number)


def _in_parallel(scripts: dict[str, str]) -> str:
    """One script that runs these at once, waits for all of them, and fails if one does."""
    if len(scripts) < 2:
        return "".join(scripts.values())
    starts = [f"(eval {shlex.quote(it)}) & job{n}=$!" for n, it in enumerate(scripts.values())]
    waits = [
        f"wait $job{n} || {{ code=$?; echo {shlex.quote(f'{name} failed')} >&2; }}"
        for n, name in enumerate(scripts)
    ]
    title = IN_PARALLEL + one_line(", ".join(scripts), 200)
    return "\n".join([title, *starts, "code=0", *waits, "exit $code"])
