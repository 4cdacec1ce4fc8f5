"""A service's volumes, tmpfs folders, configs and secrets, as Hutch's `volumes`."""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hutch.client.config import readers
from hutch.client.config.compose.inputs import Inputs, with_references
from hutch.client.config.compose.model import Project
from hutch.client.config.compose.nodes import Map, Text, expect, read, section, texts
from hutch.client.config.compose.syntax import Attachment, Location, Mount, flag
from hutch.client.config.readers import Table
from hutch.client.config.schema import key_readers
from hutch.core.config import Volume

_READERS = key_readers(Volume)
_TIME_ZONE_FILES = ("/etc/localtime", "/etc/timezone")
_READABLE_BY_ALL = 0o444


class Volumes:
    def __init__(
        self, inputs: Inputs, project: Project, name: str, leave_out: Callable[[str], object]
    ) -> None:
        self._inputs = inputs
        self._project = project
        self._name = name
        self._leave_out = leave_out
        self.outside: list[Mount] = []
        """The binds of paths that are not in the repository."""
        self.shm_size: int | None = None

    def of(self, service: Map, *, are_shared: bool) -> list[Table]:
        """With `are_shared`, another service takes them by `volumes_from`, so all need a name."""
        found = [self._mount(each, are_shared) for each in section(service, "volumes").values()]
        found += map(self._short_tmpfs, texts(service.get("tmpfs")))
        for kind in ("configs", "secrets"):
            found += (self._attached(kind, each) for each in section(service, kind).values())
        return [each for each in found if each]

    def _mount(self, mount: Mount, needs_name: bool) -> Table | None:
        if mount.kind == "tmpfs":
            return self._tmpfs(mount.target, mount.options.get("size"), mount.options.get("mode"))
        if _normal(mount.target) in (*_TIME_ZONE_FILES, "/dev/shm") and (
            not mount.path or self._inputs.relative(mount.path) is None
        ):
            return None
        if mount.path:
            volume = self._bind(mount, mount.path)
        elif mount.kind != "volume":
            self._leave_out(f"volumes: the {mount.kind} at {mount.target.written}")
            return None
        elif mount.source:
            volume = self._named(mount, mount.source)
        else:
            digest = hashlib.sha256(_normal(mount.target).encode()).hexdigest()[:12]
            volume = {"name": f"{self._name}-{digest}"} if needs_name else {}
        if volume is None or not (target := self._target(mount.target)):
            return None
        volume |= {"read_only": True} if mount.read_only else {}
        volume |= {"copy": False} if flag(mount.options.get("nocopy")) else {}
        return {"to": target} | volume

    def _bind(self, mount: Mount, path: Path) -> Table | None:
        if path.name == ".git" and self._inputs.relative(path.parent) == ".":
            return {"from": ".git"}  # The environment's own, and never the checkout's.
        if (inside := self._inputs.relative(path)) is None:
            self.outside.append(mount._replace(path=Path(os.path.realpath(path))))
            return None
        if os.path.isfile(path) and not self._inputs.is_in_workspace(path):
            self._leave_out(f"volumes: {inside} (add it to git or to `files.include`)")
            return None
        return {"from": inside}

    def _named(self, mount: Mount, source: Text) -> Table | None:
        declared = self._declared("volumes", source)
        options = section(declared, "driver_opts")
        if mount.options.get("subpath"):
            self._leave_out(f"volumes: the subpath of {source.written}")
            return None
        if options.get("type") == "tmpfs":
            return {"tmpfs": True}
        if "bind" in str(options.get("o")) and options.get("device"):
            return self._bind(mount, self._project.folder / read(options["device"]))
        is_external = isinstance(declared.get("external"), Map) or flag(declared.get("external"))
        if is_external or options or declared.get("driver") not in (None, "local"):
            self._leave_out(f"volumes: what {source.written} holds outside (it starts empty)")
        return {"name": read(source.part(re.sub(r"^[_.-]", r"v\g<0>", source)), _READERS["name"])}

    def _short_tmpfs(self, text: Text) -> Table | None:
        target, _, rest = read(text).partition(":")
        options = dict(each.partition("=")[::2] for each in rest.split(","))
        size, mode = options.get("size", "%"), options.get("mode")
        return self._tmpfs(
            text.part(target),
            None if size.endswith("%") else text.part(size),
            text.part(f"0{mode}") if mode else None,
        )

    def _tmpfs(self, target: Text, size: Text | None, mode: Text | None) -> Table | None:
        options: Table = {"size": size and read(size, readers.size), "mode": mode and _mode(mode)}
        if _normal(target) == "/dev/shm":
            self.shm_size = options["size"] or None
            return None
        if not (path := self._target(target)):
            return None
        return {"to": path, "tmpfs": True} | {key: it for key, it in options.items() if it}

    def _attached(self, kind: str, attachment: Attachment) -> Table | None:
        name = attachment.source
        declared = self._declared(kind, name)
        if not (target := self._target(attachment.target)):
            return None
        file: Location | None = declared.get("file")
        text = None
        if file and self._inputs.is_in_workspace(file.path):
            return {"to": target, "from": self._inputs.relative(file.path), "read_only": True}
        if file and os.path.isfile(file.path):
            text = self._text_of(name, file)
        elif declared.get("content") is not None:
            text = expect(declared["content"], Text)
        elif variable := declared.get("environment"):
            value = self._project.variables.get(read(variable))
            text = value and self._inputs.use(value, variable)
        if text is None:
            lacks = f"there is no {file.text.written}" if file else "nothing here gives its value"
            self._leave_out(f"{kind}: {name.written} ({lacks})")
            return None
        mode = _mode(attachment.mode) if attachment.mode else _READABLE_BY_ALL
        return {"to": target, "text": with_references(text), "mode": mode}

    def _text_of(self, name: Text, file: Location) -> str:
        if self._inputs.root is None:
            return self._inputs.document(file.path, file.text.place).text
        if not os.path.getsize(file.path):
            return ""
        return self._inputs.secret(f"FILE_{name}", f"file://{self._inputs.name_of(file.path)}")

    def _declared(self, kind: str, name: Text) -> Map:
        if (declared := self._project.resource(kind, read(name))) is None:
            raise name.place.error(
                f"`{name.written}` is not declared under `{kind}` at the top of the file",
                "Declare it there, or start a path with `./`." if kind == "volumes" else None,
            )
        return declared

    def _target(self, target: Text) -> str | None:
        try:
            return str(_READERS["to"](_normal(target)))
        except readers.BadValue:
            self._leave_out(f"volumes: the one at {target.written}")
            return None


def taken_from(entries: list[Text]) -> Iterator[tuple[Text, bool]]:
    """Of `volumes_from`: each service's name, and whether its volumes are read-only."""
    for entry in entries:
        if not entry.startswith("container:"):
            yield entry.part(entry.partition(":")[0]), entry.endswith(":ro")


def _normal(target: Text) -> str:
    return posixpath.normpath("/" + str(read(target)).lstrip("/"))


def _mode(node: Text) -> int:
    """YAML has made a decimal number of an unquoted 0440 already."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"0o?[0-7]{1,5}|\d{1,4}", text, re.ASCII):
            raise readers.expected("permissions such as 0440", text)
        is_decimal = node.written != text and node.written[0] == "0" and text[0] != "0"
        return int(text, 10 if is_decimal or re.search("[89]", text) else 8) & 0o7777

    return int(read(node, parse))
