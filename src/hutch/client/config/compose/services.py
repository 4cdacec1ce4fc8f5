"""One service of a compose file, under the keys of `[services.NAME]`."""

import os
import platform
import re
from collections.abc import Callable
from typing import Any

from hutch.client.config import readers
from hutch.client.config.compose.inputs import MARKED, Inputs, Value, layered, with_references
from hutch.client.config.compose.model import Project
from hutch.client.config.compose.nodes import Map, Text, expect, listed, read, section, texts
from hutch.client.config.compose.syntax import EnvFile, Ports, flag, seconds
from hutch.client.config.readers import Table
from hutch.client.config.schema import key_readers
from hutch.core.config import Service
from hutch.core.network.addresses import canonical_host
from hutch.core.variables import escaped

_READERS = key_readers(Service)
_MOST_PORTS_IN_RANGE = 50
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

# These label a container, tune it, restrict it within its sandbox, or say how Docker handles it.
_WITHOUT_EFFECT = re.compile(
    r"annotations|attach|blkio_config|cap_drop|cgroup_parent|cpu_.*|cpuset|develop|dns|dns_.*"
    r"|domainname|expose|init|isolation|label_file|labels|logging|mac_address|mem_reservation"
    r"|mem_swappiness|memswap_limit|oom_.*|pre_stop|pull_refresh_after|read_only|stdin_open"
    r"|stop_.*|storage_opt|tty|ulimits|x-.*"
)
_TRANSLATED = (
    *("build", "command", "configs", "container_name", "cpus", "depends_on", "deploy"),
    *("entrypoint", "env_file", "environment", "extra_hosts", "healthcheck", "hostname", "image"),
    *("links", "mem_limit", "network_mode", "networks", "pids_limit", "platform", "ports"),
    *("profiles", "pull_policy", "restart", "scale", "secrets", "security_opt", "shm_size"),
    *("tmpfs", "user", "volumes", "volumes_from", "working_dir"),
)


def matters(key: str) -> bool:
    return not _WITHOUT_EFFECT.fullmatch(key)


class Translation:
    """All that needs no other service to be understood."""

    def __init__(
        self, inputs: Inputs, project: Project, service: Map, leave_out: Callable[[str], object]
    ) -> None:
        self._inputs = inputs
        self._project = project
        self._service = service
        self._leave_out = leave_out

    def settings(self) -> Table:
        service = self._service
        self._name_the_rest()
        found = {
            "command": _arguments(service.get("command")),
            "entrypoint": _arguments(service.get("entrypoint")),
            "workdir": self._given("working_dir", lambda it: _READERS["workdir"](f"/{it}")),
            "user": self._given("user", _user),
            **self._ports(),
            "env": self._variables() or None,
            "default_env": False,
            **self._healthcheck(),
            "restart": self._restart(),
            "hostname": self._given("hostname", canonical_host),
            "shm_size": self._given("shm_size", readers.size) or None,
        }
        return {key: value for key, value in found.items() if value is not None}

    def aliases(self) -> list[Text]:
        found = texts(self._service.get("container_name"))
        networks = section(self._service, "networks")
        for network in (section(networks, name) for name in networks):
            found += texts(network.get("aliases"))
        return found

    def limits(self) -> Table:
        limits = section(section(section(self._service, "deploy"), "resources"), "limits")
        found = {}
        for key, old, new, reader in (
            ("memory", "mem_limit", "memory", readers.size),
            ("cpus", "cpus", "cpus", readers.number),
            ("processes", "pids_limit", "pids", readers.integer),
        ):
            if (node := limits.get(new) or self._service.get(old)) and node != "-1":
                found[key] = read(node, reader)
        return {key: value for key, value in found.items() if value}

    def _given(self, key: str, reader: readers.Reader) -> Any:
        return read(self._service[key], reader) if self._service.get(key) else None

    def _name_the_rest(self) -> None:
        service, leave_out = self._service, self._leave_out
        for key, value in service.items():
            if key not in _TRANSLATED and value and value != "false":
                leave_out(key)
        if any("no-new-privileges" not in it for it in texts(service.get("security_opt"))):
            leave_out("security_opt")
        here = _ARCHITECTURES.get(platform.machine(), platform.machine())
        if (wanted := self._given("platform", str)) and not {here, platform.machine()} & {
            *(wanted.split("/")[1:] or [here])
        }:
            leave_out("platform")
        if replicas(service) > 1:
            leave_out("replicas (one runs)")
        resources = section(section(service, "deploy"), "resources")
        if section(resources, "reservations").get("devices"):
            leave_out("deploy.resources.reservations.devices")
        networks = section(service, "networks")
        if any(key.endswith("_address") for name in networks for key in section(networks, name)):
            leave_out("networks: its fixed address")

    def _ports(self) -> Table:
        targets: dict[int, None] = {}
        pairs: dict[tuple[int, str], int] = {}
        each: Ports
        for each in listed(self._service.get("ports")):
            if each.protocol not in ("tcp", "udp") or len(each.targets) > _MOST_PORTS_IN_RANGE:
                self._leave_out(f"ports: {each.text.written}")
                continue
            suffix = "/udp" if each.protocol == "udp" else ""
            targets |= dict.fromkeys(() if suffix else each.targets)
            # Of a range for one port, Docker takes the first that is free.
            pairs |= zip(((port, suffix) for port in each.published), each.targets, strict=False)
        return {
            "ports": list(targets) or None,
            "wait_for_ports": False,  # Also with no ports, so that it can do one job and end.
            "localhost": [f"{outer}:{inner}{suffix}" for (outer, suffix), inner in pairs.items()]
            or None,
        }

    def _variables(self) -> dict[str, str]:
        inputs, project = self._inputs, self._project
        own = project.variables_in(section(self._service, "environment"))
        known = layered(
            project.variables, {name: Value(it) for name, it in own.items() if it is not None}
        )
        found: dict[str, tuple[Value, Text]] = {}
        each: EnvFile
        for each in section(self._service, "env_file").values():
            path, text = each.file
            inputs.files[path] = None
            if each.is_required or os.path.exists(path):
                earlier = layered(known, {name: it[0] for name, it in found.items()})
                values = inputs.env_file(path, text.place, earlier, raw=each.is_raw)
                found |= {name: (value, text) for name, value in values.items()}
        variables = {name: inputs.use(*it) for name, it in found.items() if name not in own}
        variables |= {read(k, readers.variable_name): v for k, v in own.items() if v is not None}
        return {name: with_references(escaped(it)) for name, it in variables.items()}

    def _healthcheck(self) -> Table:
        if self._service.get("healthcheck") is None:
            return {}
        given = self._service["healthcheck"]
        kind, *words = given.get("test") or [None]
        if flag(given.get("disable")) or kind == "NONE":
            return {"healthcheck": {"command": []}}
        check: Table = {}
        script = " ".join(words)
        if kind == "CMD-SHELL" and script.strip() and not MARKED.search(script):
            check["command"] = script
        elif words:
            check["command"] = _arguments(words if kind == "CMD" else ("/bin/sh", "-c", script))
        timeout = seconds(given.get("timeout"), 30)
        check |= {"timeout_seconds": timeout} if timeout != 30 else {}
        retries = (given.get("retries") and read(given["retries"], readers.integer)) or 3
        tries = retries * seconds(given.get("interval"), 30)
        patience = seconds(given.get("start_period"), 0) + tries + timeout
        return {"healthcheck": check, "ready_seconds": patience if patience > 60 else None}

    def _restart(self) -> str | None:
        policy = section(section(self._service, "deploy"), "restart_policy")
        given = policy.get("condition") or self._service.get("restart")
        word = read(expect(given, Text)).partition(":")[0] if given else "no"
        if word in ("always", "unless-stopped", "any"):
            return "always"
        return word if word == "on-failure" else None


def replicas(service: Map) -> int:
    given = section(service, "deploy").get("replicas") or service.get("scale")
    return int(read(given, readers.integer)) if given else 1


def _arguments(words: object) -> list[str] | None:
    return [with_references(each) for each in words] if isinstance(words, tuple | list) else None


def _user(text: str) -> str | None:
    """`${UID}:${GID}` is `:` in most shells, which do not export these."""
    name, _, group = text.partition(":")
    return _READERS["user"](f"{name or 0}:{group}" if group else name) if name or group else None
