"""`dockerComposeFile`: the service that is the environment, and the others beside it."""

import os
from pathlib import Path

from hutch.client.config.compose.result import Composition, UnknownService
from hutch.client.config.devcontainer.mounts import MountSpec
from hutch.client.config.devcontainer.substitution import Substitution
from hutch.client.config.readers import BadValue, Table, at, list_of, nonempty_text
from hutch.core.config import Files


class ComposeService:
    """It takes its keys out of `values`. Without `dockerComposeFile`, everything is empty."""

    def __init__(
        self, values: Table, substitution: Substitution, folder: Path, root: Path, bounds: Files
    ) -> None:
        self.composition = Composition()
        given = {
            key: values.pop(key, None) for key in ("dockerComposeFile", "service", "runServices")
        }
        self.is_used = given["dockerComposeFile"] is not None
        if self.is_used:
            self.composition = _read(given, substitution, folder, root, bounds)
        main = self.main = self.composition.main
        self.aliases: list[str] = [*main.get("aliases", ()), *self.composition.aliases]
        self.mounts = [MountSpec("bind", *each) for each in main.get("binds", ())]
        self.volumes: list[Table] = []
        """Those that a plain folder cannot stand in for."""
        shared = {
            volume.get("name")
            for service in self.composition.services.values()
            for volume in service.get("volumes", ())
        }
        for each in main.get("volumes", ()):
            if "from" in each:
                self.mounts.append(MountSpec("bind", str(root / each["from"]), each["to"]))
            elif "text" in each or each.get("name", "") in shared:
                self.volumes.append(each)
            else:
                self.mounts.append(MountSpec("volume", "", each["to"]))

    def arguments(self, key: str) -> tuple[str, ...] | None:
        """Its `command` or its `entrypoint`."""
        given = self.main.get(key)
        if given is None:
            return None
        return ("/bin/sh", "-c", given) if isinstance(given, str) else tuple(given)

    def forward(self, host: str, port: int) -> bool:
        """Have a service's port forwarded. False if no service has that name."""
        for name, service in self.composition.services.items():
            if host.lower() in (name.lower(), *service.get("aliases", ())):
                service["ports"] = list(dict.fromkeys([*service.get("ports", ()), port]))
                return True
        return False


def _read(
    given: Table, substitution: Substitution, folder: Path, root: Path, bounds: Files
) -> Composition:
    from hutch.client.config.compose.reader import read_compose  # Slow to import.

    def file(value: object) -> Path:
        path = folder / nonempty_text(substitution.text(value))
        if not os.path.isfile(path):
            raise BadValue(
                f"there is no file {os.path.relpath(path, root)}",
                hint="A relative path starts at the folder of the dev container's file.",
            )
        return path

    name = substitution.reading(nonempty_text)
    with at("dockerComposeFile"):
        names = given["dockerComposeFile"]
        files = list_of(file)(names) if isinstance(names, list) else [file(names)]
        if not files:
            raise BadValue("it names no file", hint="Name the compose file.")
        if given["service"] is None:
            raise BadValue("it needs `service`", hint="Name the service that you work in.")
    with at("service"):
        main = name(given["service"])
    with at("runServices"):
        others = list_of(name)(given["runServices"] or []) or None
    try:
        return read_compose(files, root, services=others, main=main, bounds=bounds)
    except UnknownService as error:
        with at("service" if error.name == main else "runServices"):
            raise
