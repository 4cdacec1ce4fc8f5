"""Choosing a project's services, and joining them to each other and to the environment."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from graphlib import CycleError, TopologicalSorter

from hutch.client.config.compose.images import Images
from hutch.client.config.compose.inputs import Inputs
from hutch.client.config.compose.model import Project
from hutch.client.config.compose.nodes import Map, Text, expect, read, section, texts
from hutch.client.config.compose.result import Composition, UnknownService
from hutch.client.config.compose.services import Translation, matters, replicas
from hutch.client.config.compose.syntax import flag
from hutch.client.config.compose.volumes import Volumes, taken_from
from hutch.client.config.compose.workspace import without_mounts
from hutch.client.config.readers import Table, one_of
from hutch.core.environments import MOST_SERVICES
from hutch.core.network.addresses import canonical_host
from hutch.core.services import ENVIRONMENT
from hutch.errors import ConfigError

_DOCKER_HOST = "host.docker.internal"
_CONDITIONS = {
    "service_started": "started",
    "service_healthy": "healthy",
    "service_completed_successfully": "completed",
}
_FOR_THE_CALLER = ("privileged", "cap_add", "security_opt")
"""The main service's keys that a dev container has too."""


def chosen(
    project: Project,
    names: Sequence[str] | None,
    profiles: Sequence[str],
    without: Sequence[str],
    main: str | None,
) -> dict[str, Map]:
    """The services that `docker compose up` would start, less those in `without`."""
    first = [] if main is None else [main]
    for name in (*first, *(names or ()), *without):
        if name not in project.names:
            near = get_close_matches(name, list(project.names), n=1)
            error = UnknownService(
                f"the compose files have no service {name!r}",
                hint=f"Did you mean {near[0]}?" if near else "Check the service's name.",
            )
            error.name = name
            raise error

    def is_enabled(name: str) -> bool:
        own = profiles_of(project, name)
        return not own or "*" in profiles or any(each in profiles for each in own)

    if names is None:
        names = [name for name in project.names if name not in without and is_enabled(name)]
    found: dict[str, Map] = {}
    for name in (waiting := [*first, *names]):
        if name in found or name in without:
            continue
        found[name] = service = project.service(name, matters)
        if len(found) > MOST_SERVICES + 1:
            raise ConfigError(
                f"the compose files start more than {MOST_SERVICES} services",
                hint="Choose some with `services` in the config's `[compose]`.",
            )
        for other, _, is_required in _dependencies(service):
            if other in project.names and (is_required or is_enabled(other)):
                waiting.append(other)
            elif is_required:
                raise other.place.error(f"there is no service `{other.written}`")
    _require_an_order(found)
    return {name: service for name, service in found.items() if replicas(service)}


def profiles_of(project: Project, name: str) -> list[Text]:
    return texts(project.service(name, lambda key: key == "profiles").get("profiles"))


def _require_an_order(services: dict[str, Map]) -> None:
    needs = {name: [it[0] for it in _dependencies(each)] for name, each in services.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = error.args[1]
        last = next(each for each in needs[circle[1]] if each == circle[0])
        raise last.place.error(f"services wait in a circle: {', '.join(circle)}") from None


class Composer:
    def __init__(
        self, inputs: Inputs, project: Project, services: dict[str, Map], main: str | None
    ) -> None:
        self.result = Composition()
        self._inputs = inputs
        self._project = project
        self._services = services
        self._main = main
        self._names = _own_names(services)
        self._tables: dict[str, Table] = {}
        self._aliases: dict[str, list[Text]] = {}
        self._unnamed: set[str] = set()
        images = Images(inputs, project)
        shared = {it for each in services.values() for it, _ in _volumes_from(each)}
        for name, service in services.items():
            if image := images.of(name, service, partial(self._leave_out, name)):
                self._tables[name] = {"image": image} | self._translated(name, name in shared)
        if main is not None and main not in self._tables:
            raise ConfigError(f"the service {main} has no image that the environment could use")
        for name in self._tables:
            self._join(name)
        self._publish()
        self._give_aliases()
        self.result.main = self._tables.pop(main, {}) if main else {}
        if main and (volumes := self.result.main.get("volumes")):
            self.result.main["volumes"] = without_mounts(volumes, partial(self._leave_out, main))
        self.result.services = {self._names[name]: it for name, it in self._tables.items()}

    def _leave_out(self, name: str, what: str) -> None:
        if name == self._main and what in _FOR_THE_CALLER:
            self._unnamed.add(what)
        else:
            self.result.unsupported.append(f"services.{name}.{what}")

    def _translated(self, name: str, shares_volumes: bool) -> Table:
        service, project = self._services[name], self._project.names[name]
        leave_out = partial(self._leave_out, name)
        translation = Translation(self._inputs, project, service, leave_out)
        table = translation.settings()
        self._aliases[name] = translation.aliases()
        volumes = Volumes(self._inputs, self._project, self._names[name], leave_out)
        if mounted := volumes.of(service, are_shared=shares_volumes):
            table["volumes"] = mounted
        if volumes.shm_size:
            table["shm_size"] = volumes.shm_size
        if name != self._main:
            for each in volumes.outside:
                source = each.source.written.partition(f":{each.target}")[0] if each.source else ""
                leave_out(f"volumes: {source} (outside the repository)")
            return table
        found = [key for key in _FOR_THE_CALLER if key in self._unnamed]
        found += (
            f"volumes: the one at {it.target} (outside the repository)" for it in volumes.outside
        )
        self.result.beyond_the_environment = [f"services.{name}.{each}" for each in found]
        return table | {
            "binds": [(str(it.path), read(it.target), it.read_only) for it in volumes.outside],
            "limits": translation.limits(),
            "offline": self._is_offline(name),
            "privileged": flag(service.get("privileged")),
            **{key: [read(it) for it in texts(service.get(key))] for key in _FOR_THE_CALLER[1:]},
        }

    def _join(self, name: str) -> None:
        service, table = self._services[name], self._tables[name]
        for other, condition, _ in _dependencies(service):
            if other not in self._tables or other == self._main:
                continue
            table.setdefault("depends_on", {}).setdefault(self._names[other], condition)
            if condition == "healthy":
                self._tables[other].setdefault("healthcheck", {})
            elif condition == "completed" and name == self._main:
                self._tables[other]["wait_for_exit"] = True
        for link in texts(service.get("links")):
            linked, colon, alias = link.partition(":")
            if colon and linked in self._tables:
                self._aliases[linked].append(link.part(alias))
        for other, read_only in _volumes_from(service):
            taken = {each["to"] for each in table.get("volumes", ())}
            for each in list(self._tables.get(other, {}).get("volumes", ())):
                if each["to"] not in taken and ("name" in each or "from" in each):
                    volume = each | {"read_only": True} if read_only else each
                    table.setdefault("volumes", []).append(volume)
        if any(each.startswith("container:") for each in texts(service.get("volumes_from"))):
            self._leave_out(name, "volumes_from")
        mode = read(service["network_mode"]) if service.get("network_mode") else "bridge"
        if name != self._main and mode == "host":
            self._leave_out(name, "network_mode: host (it shares the environment's instead)")
        elif not re.fullmatch("bridge|default|none|service:.*", mode):
            self._leave_out(name, f"network_mode: {service['network_mode'].written}")
        self._compare_way_out(name, mode)
        if name != self._main and (owner := self._network_owner(name)) != name:
            table["network"] = ENVIRONMENT if owner is None else self._names[owner]
        self._note_host_names(name)

    def _is_offline(self, name: str) -> bool:
        service = self._services[name]
        names = section(service, "networks") or ["default"]
        declared = (self._project.resource("networks", each) for each in names)
        if mode := service.get("network_mode"):
            return bool(mode == "none")
        return all(each and flag(each.get("internal")) for each in declared)

    def _compare_way_out(self, name: str, mode: str) -> None:
        """Services have the environment's network rules. In a project, those are the user's."""
        if self._inputs.root is not None or self._main is None:
            if mode == "none":
                self._leave_out(name, "network_mode: none (the config's network rules apply)")
        elif "service:" not in mode and self._is_offline(name) != self._is_offline(self._main):
            self._leave_out(name, f"networks (it has the same way out as {self._main})")

    def _network_owner(self, name: str) -> str | None:
        """The service whose network this one is in. None is the environment's."""

        def last(start: str) -> str | None:
            for _ in self._tables:
                mode = self._services[start].get("network_mode") or ""
                if mode == "host":
                    return None
                if not mode.startswith("service:") or mode[8:] not in self._tables:
                    break
                start = mode[8:]
            return start

        owner = last(name)
        return None if self._main and owner == last(self._main) else owner

    def _note_host_names(self, name: str) -> None:
        """To a service, the environment is what Docker's host is."""
        table = self._tables[name]
        texts_used = (*table.get("env", {}).values(), *table.get("command", ()))
        if name != self._main and any(_DOCKER_HOST in each for each in texts_used):
            self.result.aliases.append(_DOCKER_HOST)
        for host, address in section(self._services[name], "extra_hosts").items():
            if address == "host-gateway" and (alias := read(host, canonical_host)):
                self.result.aliases.append(alias)
            else:
                self._leave_out(name, f"extra_hosts: {expect(host, Text).written}")

    def _publish(self) -> None:
        """A port of localhost leads to one place, although Docker has several addresses."""
        taken: dict[str, str] = {}
        for name, table in self._tables.items():
            pairs, kept = table.pop("localhost", ()), []
            for pair in pairs:
                outer, inner = pair.split(":")
                outer += "/udp" if inner.endswith("/udp") else ""
                is_there = name == self._main or table.get("network") == ENVIRONMENT
                if outer in taken:
                    self._leave_out(name, f"ports: {outer} ({taken[outer]} has it)")
                elif not (is_there and outer == inner):
                    kept.append(pair)
                taken.setdefault(outer, name)
            table |= {"localhost": kept} if kept else {}

    def _give_aliases(self) -> None:
        """A name leads to one place, although in Docker it can lead to several."""
        taken = {self._names[name].lower() for name in self._tables if name != self._main}
        self.result.aliases = [it for it in dict.fromkeys(self.result.aliases) if it not in taken]
        taken |= {*self.result.aliases, "localhost"}
        for name, table in self._tables.items():
            own = [canonical_host(name), table.pop("hostname", None)]
            if own[1] and (own[1] not in taken or own[1] == self._names[name].lower()):
                table["hostname"] = own[1]
            for alias in (*own, *(read(it, canonical_host) for it in self._aliases[name])):
                if alias and alias not in taken:
                    taken.add(alias)
                    if name == self._main or alias != table.get("hostname"):
                        table.setdefault("aliases", []).append(alias)


def _own_names(services: dict[str, Map]) -> dict[str, str]:
    """Hutch's names have no dots. The compose file's name stays as an alias."""
    names: dict[str, str] = {}
    for name, service in services.items():
        if not re.fullmatch(r"[\w.-]{1,60}", name, re.ASCII):
            raise service.place.error(
                "a service's name has up to 60 letters, digits, `.`, `-`, `_`"
            )
        own = re.sub("^[_-]", "s-", name.replace(".", "-"))
        while own in (ENVIRONMENT, "HEAD", *names.values()) or (own != name and own in services):
            own += "1"
        names[name] = own
    return names


def _volumes_from(service: Map) -> Iterator[tuple[Text, bool]]:
    return taken_from(texts(service.get("volumes_from")))


def _dependencies(service: Map) -> Iterator[tuple[Text, str, bool]]:
    """Each service that this one needs, what it waits for, and whether it must exist."""
    given = section(service, "depends_on")
    for name in given:
        entry = section(given, name)
        word = entry.get("condition")
        condition = _CONDITIONS[read(word, one_of(*_CONDITIONS))] if word else "started"
        yield expect(name, Text), condition, flag(entry.get("required"), True)
    implied = [each.part(each.partition(":")[0]) for each in texts(service.get("links"))]
    implied += (name for name, _ in _volumes_from(service))
    for mode in texts(service.get("network_mode")):
        implied += [mode.part(mode[8:])] if mode.startswith("service:") else []
    yield from ((name, "started", True) for name in implied)
