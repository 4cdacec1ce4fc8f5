"""One form for each key of a service that has several, so that two services can be merged."""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hutch.client.config import readers
from hutch.client.config.compose.nodes import (
    Map,
    Seq,
    Text,
    expect,
    listed,
    read,
    required,
    section,
    texts,
)

_WORD_PART = re.compile(
    r"""(?P<gap>[ \t\r\n]+)|'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)"""
    r"""|(?P<end>[;&|<>])|(?P<plain>[^ \t\r\n'"\\;&|<>]+)|.""",
    re.DOTALL,
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"


class Default:
    """A key with no value, where that undoes what an earlier file gave it."""


class Location(NamedTuple):
    """A path on the user's machine."""

    path: Path
    text: Text


class EnvFile(NamedTuple):
    file: Location
    is_required: bool
    is_raw: bool


class Mount(NamedTuple):
    kind: str
    source: Text | None
    path: Path | None
    """The source of a bind."""
    target: Text
    read_only: bool
    options: Map


class Attachment(NamedTuple):
    """A config or a secret, in one service."""

    source: Text
    target: Text
    mode: Text | None


class Ports(NamedTuple):
    published: range
    """Empty if Docker would choose."""
    targets: range
    protocol: str
    text: Text


def normalised(service: Map, folder: Path) -> Map:
    """Relative paths start at `folder`. What is not a `Map` or a `Seq` is replaced as a whole."""
    forms: dict[str, Callable[[Any], Any]] = {
        "build": lambda node: _build(node, folder),
        "command": words,
        "configs": lambda node: _attachments(node, "/"),
        "depends_on": _dependencies,
        "entrypoint": words,
        "env_file": lambda node: _env_files(node, folder),
        "environment": _assignments,
        "extra_hosts": _hosts,
        "healthcheck": _healthcheck,
        "networks": _names,
        "ports": lambda node: Seq(node.place, map(_ports, expect(node, Seq))),
        "secrets": lambda node: _attachments(node, "/run/secrets"),
        "tmpfs": lambda node: Seq(node.place, texts(node)),
        "volumes": lambda node: _mounts(node, folder),
    }
    result = Map(service.place, service, service.replaced)
    for key, node in service.items():
        if node is None and key in ("command", "entrypoint"):
            result[key] = Default()
        elif node is not None and key in forms:
            result[key] = forms[key](node)
    return result


def merged(base: Any, over: Any) -> Any:
    if isinstance(base, Map) and isinstance(over, Map):
        kept = (item for item in base.items() if item[0] not in over.replaced)
        result = Map(over.place, kept, base.replaced | over.replaced)
        result.update({key: merged(result.get(key), value) for key, value in over.items()})
        return result
    if isinstance(base, Seq) and isinstance(over, Seq):
        return Seq(over.place, (*base, *over))
    return base if over is None else over


def location(node: Any, folder: Path) -> Location:
    return Location(Path(os.path.normpath(folder / read(node, os.path.expanduser))), node)


def is_remote(text: str) -> bool:
    return bool(re.match(r"[a-z][\w+.-]*://|git@|github\.com/", text))


def flag(node: Any, default: bool = False) -> bool:
    def parse(text: str) -> bool:
        if text.lower() not in ("true", "yes", "y", "on", "false", "no", "n", "off"):
            raise readers.expected("true or false", text)
        return text.lower() in ("true", "yes", "y", "on")

    return default if node is None else bool(read(node, parse))


def seconds(node: Any, default: float) -> float:
    def parse(text: str) -> float:
        if text != "0" and not (len(text) < 50 and re.fullmatch(f"(?:{_DURATION})+", text)):
            raise readers.expected("a duration such as 30s or 1m30s", text)
        return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION, text))

    return (node is not None and read(node, parse)) or default


def words(node: Any) -> tuple[str, ...]:
    """Compose splits a command itself. No shell runs it, and it ends at an operator like `&&`."""
    if not isinstance(node, Text):
        return tuple(texts(node))
    found: list[list[str]] = [[]]
    for part in _WORD_PART.finditer(node):
        if part.lastgroup is None:
            raise node.place.error("a quote is never closed")
        text = part[part.lastgroup]
        if part.lastgroup == "end":
            if text == ">" and "".join(found[-1])[:1].isdigit():
                found.pop()  # The 2 of `2>`.
            break
        if part.lastgroup == "gap":
            found.append([])
        else:
            is_quoted = part.lastgroup == "double"
            found[-1].append(re.sub(r"(?s)\\(.)", r"\1", text) if is_quoted else text)
    return tuple("".join(word) for word in found if word)


def _assignments(node: Any) -> Map:
    """A name with no value stands for the variable of that name."""
    if isinstance(node, Map):
        values = {key: Default() if it is None else expect(it, Text) for key, it in node.items()}
        return Map(node.place, values, node.replaced)
    result = Map(node.place)
    if mapping := next((it for it in expect(node, Seq) if isinstance(it, Map)), None):
        hint = "After a dash, write NAME=value. Or write NAME: value with no dashes."
        raise mapping.place.error("expected text, not a mapping", hint)
    for item in texts(node):
        name, equals, value = item.partition("=")
        result[item.part(name)] = item.part(value) if equals else Default()
    return result


def _hosts(node: Any) -> Map:
    if isinstance(node, Map):
        return node
    pairs = (map(it.part, re.split("[=:]", f"{it}=", maxsplit=2)[:2]) for it in texts(node))
    return Map(node.place, map(tuple, pairs))


def _names(node: Any) -> Map:
    return node if isinstance(node, Map) else Map(node.place, dict.fromkeys(texts(node)))


def _dependencies(node: Any) -> Map:
    if isinstance(node, Map):
        return node
    started = {"condition": "service_started", "required": "true"}
    return Map(
        node.place,
        ((it, Map(it.place, {k: it.part(v) for k, v in started.items()})) for it in texts(node)),
    )


def _build(node: Any, folder: Path) -> Map:
    given = Map(node.place, {"context": node}) if isinstance(node, Text) else expect(node, Map)
    build = Map(given.place, given, given.replaced)
    if (context := build.get("context")) is not None:
        build["context"] = location(context, folder)
    if build.get("args") is not None:
        build["args"] = _assignments(build["args"])
    return build


def _healthcheck(node: Any) -> Map:
    check = Map(node.place, expect(node, Map), node.replaced)
    if isinstance(test := check.get("test"), Text):
        check["test"] = ("CMD-SHELL", test)
    elif test is not None:
        check["test"] = tuple(texts(test))
        if test and test[0] not in ("CMD", "CMD-SHELL", "NONE"):
            raise test.place.error("the list must start with CMD, CMD-SHELL or NONE")
    return check


def _env_files(node: Any, folder: Path) -> Map:
    """One that is named again keeps its place in the order."""
    files = (_env_file(each, folder) for each in listed(node))
    return Map(node.place, ((str(each.file.path), each) for each in files))


def _env_file(node: Any, folder: Path) -> EnvFile:
    if not isinstance(node, Map):
        return EnvFile(location(node, folder), is_required=True, is_raw=False)
    file = location(required(node, "path"), folder)
    return EnvFile(file, flag(node.get("required"), True), node.get("format") == "raw")


def _attachments(node: Any, folder: str) -> Map:
    result = Map(node.place)
    for item in expect(node, Seq):
        long = item if isinstance(item, Map) else Map(item.place, {"source": item})
        source = required(long, "source")
        target = long.get("target") or source
        target = target.part(posixpath.join(folder, read(target)))
        result[target] = Attachment(source, target, long.get("mode"))
    return result


def _mounts(node: Any, folder: Path) -> Map:
    mounts = (_mount(each, folder) for each in expect(node, Seq))
    return Map(node.place, ((posixpath.normpath(each.target), each) for each in mounts))


def _mount(node: Any, folder: Path) -> Mount:
    if isinstance(node, Map):
        kind, source = read(required(node, "type")), node.get("source") or None
        path = location(required(node, "source"), folder).path if kind == "bind" else None
        target, read_only = required(node, "target"), flag(node.get("read_only"))
        source = source and expect(source, Text)
        return Mount(kind, source, path, target, read_only, section(node, kind))
    # One letter before a colon is a Windows drive.
    parts = re.findall(r"(?:^|:)((?:[A-Za-z]:(?=\\))?[^:]*)", read(node))
    if len(parts) > 3 or not all(parts) or node.startswith(":"):
        raise node.place.error("expected SOURCE:TARGET, with text on both sides of each colon")
    if len(parts) == 1:
        return Mount("volume", None, None, node, False, Map(node.place))
    source, target, modes = node.part(parts[0]), node.part(parts[1]), "".join(parts[2:]).split(",")
    options = Map(node.place, {"nocopy": node.part("true")} if "nocopy" in modes else {})
    if source[0] in "./~":
        return Mount("bind", source, location(source, folder).path, target, "ro" in modes, options)
    return Mount(
        "npipe" if "\\" in source else "volume", source, None, target, "ro" in modes, options
    )


def _ports(node: Any) -> Ports:
    if isinstance(node, Map):
        published, target = node.get("published"), required(node, "target")
        protocol = read(node["protocol"]) if node.get("protocol") else "tcp"
    else:
        numbers, _, protocol = read(node).partition("/")
        *_, published, target = map(node.part, ("", *numbers.split(":")))
    outer = read(published, _range) if published and published != "0" else range(0)
    inner = read(target, _range)
    if outer and len(inner) > 1 and len(outer) != len(inner):
        raise node.place.error("the two ranges of ports differ in length")
    return Ports(
        outer, inner, protocol.lower() or "tcp", node if isinstance(node, Text) else target
    )


def _range(text: str) -> range:
    first, dash, last = text.partition("-")
    if not (found := range(readers.port(first), readers.port(last if dash else first) + 1)):
        raise readers.expected("a range of ports that starts with the lower one", text)
    return found
