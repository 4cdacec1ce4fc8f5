"""`runArgs`: the options of `docker run` that mean something for an environment."""

import re
import shlex
from collections.abc import Iterator

from hutch.client.config.devcontainer.mounts import MountSpec, read_mount, read_volume
from hutch.client.config.devcontainer.properties import Properties
from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.readers import (
    BadValue,
    at,
    list_of,
    port,
    variable_name,
    variable_value,
)

_SHORT = {
    "-e": "--env",
    "-v": "--volume",
    "-u": "--user",
    "-p": "--publish",
    "-m": "--memory",
    "-h": "--hostname",
    "-l": "--label",
    "-w": "--workdir",
    "--net": "--network",
}
_SWITCHES = re.compile(
    "--(privileged|init|rm|detach|tty|interactive|read-only|publish-all|no-healthcheck)|-[ditP]+"
)
# These name the container, suit it to one engine, or ask for what an environment has anyway.
_WITHOUT_EFFECT = re.compile(
    "--(name|hostname|label|init|rm|detach|tty|interactive|restart|pull|userns|security-opt|ulimit"
    "|shm-size|ipc|memory-swap|stop-signal|stop-timeout|log-driver|log-opt|workdir|expose"
    "|no-healthcheck|publish-all|cgroupns|pids-limit|cap-drop)|-[ditP]+"
)


class RunArgs:
    """It adds to `properties` what those can say too."""

    def __init__(self, properties: Properties, substitution: Substitution) -> None:
        self.user: str | None = None
        self.env_files: list[str] = []
        self.unsupported: list[str] = []
        self._properties = properties
        self._substitution = substitution
        words = properties.take("runArgs", list_of(variable_value)) or []
        for index, option, value in _options(words):
            with at("runArgs", index):
                self._take(_SHORT.get(option, option), value)

    def _take(self, option: str, written: str) -> None:
        properties, substitution = self._properties, self._substitution
        if _WITHOUT_EFFECT.fullmatch(option):
            return
        match option:
            case "--env":
                self._set_variable(written)
            case "--env-file":
                self.env_files.append(substitution.text(written))
            case "--volume":
                properties.mounts.append(read_volume(substitution.text(written)))
            case "--mount":
                properties.mounts.append(read_mount(written, substitution))
            case "--tmpfs":
                target = read_volume(substitution.text(written).partition(":")[0]).target
                properties.mounts.append(MountSpec("tmpfs", "", target))
            case "--user":
                self.user = properties.user(written)
            case "--publish" if "-" not in written and not written.endswith("/udp"):
                inner = substitution.text(written).rpartition(":")[2].removesuffix("/tcp")
                properties.ports.append(("", port(inner)))
            case "--memory" | "--cpus":
                self.unsupported.append(f"runArgs {option} (set `limits`)")
            case "--privileged":
                properties.is_privileged |= written != "false"
            case "--cap-add":
                properties.capabilities.append(written)
            case "--network" if written in ("bridge", "default"):
                pass
            case _:
                self.unsupported.append(f"runArgs {option} {written:.60}".strip())

    def _set_variable(self, assignment: str) -> None:
        name, equals, value = assignment.partition("=")
        given = {variable_name(name): value if equals else f"${{localEnv:{name}}}"}
        self._properties.container_env |= self._properties.variables(given)


def _options(words: list[str]) -> Iterator[tuple[int, str, str]]:
    """Each option with its index and its value."""
    pending = list(enumerate(words))[::-1]
    while pending:
        index, word = pending.pop()
        if not word.startswith("-"):
            with at("runArgs", index):
                raise BadValue(f"{shlex.quote(word)} is no option", hint="Begin it with `--`.")
        found = re.fullmatch(r"(--[^=\s]*|-[ditP]+$|-.?)([=\s]?)(.*)", word, re.DOTALL)
        assert found
        option, separator, value = found.groups()
        is_bare = not (separator or value or _SWITCHES.fullmatch(option))
        if is_bare and pending and not pending[-1][1].startswith("-"):
            value = pending.pop()[1]
        yield index, option, value
