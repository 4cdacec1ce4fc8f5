"""The paths in a config start at its own folder, and those of a `Config` at the repository's top.

A folder is named by its path from the top, which is "" for the top itself. No I/O.
"""

import glob
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hutch.client.config.readers import BadValue, KeyPath, Table, at
from hutch.core.image_names import HOST, BuildName, FileName, parse_image

_PARENTS = re.compile(r"(?:\.\./)*")
_PATTERNS = (
    ("install_inputs", "*"),
    *(("files", key, "*") for key in ("read_only", "hidden", "include")),
)
_REFERENCES = (("secrets", "*", "from"), ("databases", "*", "url"), ("model", "api_key"))


def folders_down_to(folder: str) -> list[str]:
    """The top first."""
    # The name may come from a worker, and must not lead out of the repository.
    names = [name for name in folder.split("/") if name not in ("", ".", "..")]
    return ["/".join(names[:depth]) for depth in range(len(names) + 1)]


def from_top(settings: Table, folder: str) -> Table:
    """Settings that were written in `folder`. Raises `BadValue` for a path that leaves the top."""
    settings = {"folder": ".", **settings} if folder else settings
    for keys in _PATTERNS:
        settings = _changed(settings, keys, partial(_pattern, folder))
    settings = _changed(settings, ("folder",), partial(_inside, folder))
    settings = _changed(settings, ("devcontainer",), partial(_inside, folder))
    if features := settings.get("features"):
        with at("features"):
            moved = {feature_from_top(folder, name): it for name, it in features.items()}
        settings = settings | {"features": moved}
    if not folder:
        return settings
    settings = _with_images(settings, partial(_joined, folder))
    for keys in _REFERENCES:
        settings = _changed(settings, keys, partial(_reference, folder))
    settings = _changed(
        settings, ("dependencies", "*"), lambda it: it if ":" in it else _joined(folder, it)
    )
    return settings | {"config_folder": folder}


def images_from_folder(settings: Table, folder: str) -> Table:
    """The images of a `Config`, as a file in `folder` must name them."""

    def relative(path: str) -> str:
        return path if path[0] in "/~" else posixpath.relpath(f"/top/{path}", f"/top/{folder}")

    return _with_images(settings, relative) if folder else settings


def feature_from_top(folder: str, reference: str) -> str:
    """A feature that a file in `folder` names."""
    if not reference.startswith(("./", "../")):
        return reference
    with at(reference):
        if not (path := _inside(folder, reference)):
            raise BadValue("a feature needs a folder of its own", hint="Put it in .devcontainer.")
    return f"./{path}"


def command_folder(command: str) -> str:
    """The folder in which `from_top` has the command of a `cmd://` reference run."""
    found = re.match(r"""cd ((?:[\w@%+=:,./-]|'[^']*'|"'")+) \|\| exit; """, command)
    return shlex.split(found[1])[0] if found else ""


def without_parents(pattern: str) -> str:
    """A pattern can begin with `../`, to name a file above its config."""
    return _PARENTS.sub("", pattern, count=1)


def _changed(settings: Table, keys: KeyPath, change: Callable[[str], str]) -> Table:
    """A copy, with `change` applied to the text under these keys. `*` is every key or item."""
    return dict(_changed_value(settings, keys, change))


def _changed_value(value: Any, keys: KeyPath, change: Callable[[str], str]) -> Any:
    if not keys or value is None:
        return value and change(value)
    copy = dict(value) if isinstance(value, dict) else list(value)
    for key in _matching(value, keys[0]):
        with at(key):
            copy[key] = _changed_value(value[key], keys[1:], change)
    return copy


def _matching(value: Any, wanted: str | int) -> Iterator[Any]:
    keys = value if isinstance(value, dict) else range(len(value))
    return (key for key in keys if wanted in ("*", key))


def _with_images(settings: Table, move: Callable[[str], str]) -> Table:
    def moved(image: str) -> str:
        name = None if image == HOST else parse_image(image)
        if isinstance(name, FileName):
            return ":".join(filter(None, (name.kind, move(name.path), name.choice)))
        if isinstance(name, BuildName):
            context = name.context and move(name.context)
            return str(name._replace(path=move(name.path), context=context))
        return image

    for keys in (("image",), ("services", "*", "image")):
        settings = _changed(settings, keys, moved)
    return settings


def _joined(folder: str, path: str) -> str:
    return path if path.startswith("~") else posixpath.normpath(posixpath.join(folder, path))


def _inside(folder: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path))
    if joined.startswith("/") or ".." in joined.split("/"):
        raise BadValue(
            f"{path!r} is outside the repository",
            hint="Give a path that starts at the config's own folder.",
        )
    return "" if joined == "." else joined


def _pattern(folder: str, pattern: str) -> str:
    """As in a .gitignore of that folder."""
    rest = without_parents(pattern)
    start = glob.escape(_inside(folder, pattern.removesuffix(rest))).replace("\\", "\\\\")
    if not folder:
        return pattern
    is_anchored = "/" in pattern.rstrip("/")
    return posixpath.join("/", start, rest.lstrip("/") if is_anchored else f"**/{rest}")


def _reference(folder: str, reference: str) -> str:
    scheme, _, location = reference.partition("://")
    if scheme == "cmd":
        return f"cmd://cd {shlex.quote(f'./{folder}')} || exit; {location}"
    return f"{scheme}://{_joined(folder, location)}" if scheme in ("file", "dotenv") else reference
