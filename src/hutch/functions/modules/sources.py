"""Reading the code of modules. None of it is run here."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from hutch.core.text import size_text
from hutch.errors import ConfigError, Error
from hutch.functions.scope import Layer

if TYPE_CHECKING:
    from hutch.sdk.project import Project

ENTRY = "module.py"
LARGEST_MODULE = 8 << 20

_SHIPPED = Path(__file__).parent.parent / "shipped"
_GIT_URL = re.compile(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:")


class Source(Struct, frozen=True):
    name: str
    layer: Layer
    origin: str
    """The folder, as a traceback names it."""
    files: dict[str, bytes] = {}
    problem: tuple[str, str | None] | None = None
    """Why it could not be read, and a hint."""

    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode((self.origin, self.files))).hexdigest()


def gather(project: "Project", *, deps: bool) -> tuple[Source, ...]:
    """The modules that come from the user's side, for `Scope.modules`."""
    return (*own_module(project), *(dependencies(project) if deps else ()))


def own_module(project: "Project") -> Iterator[Source]:
    folder = project.repository.root / ".hutch"
    try:
        if (folder / ENTRY).exists():
            _refuse_link(folder)
            yield Source("project", "object", ".hutch", _read_folder(folder))
    except Error as error:
        yield _failed("project", "object", error)


def dependencies(project: "Project") -> Iterator[Source]:
    try:
        wanted = project.config().dependencies
    except Error as error:
        yield _failed("dependencies", "deps", error)
        return
    for name, place in wanted.items():
        try:
            if _GIT_URL.match(place):
                from hutch.functions.modules.fetching import fetch

                yield Source(name, "deps", name, fetch(project, place))
            else:
                yield Source(name, "deps", name, _read_folder(_locate(project, place)))
        except Error as error:
            yield _failed(name, "deps", error)


def shipped() -> Iterator[Source]:
    for file in sorted(_SHIPPED.glob("[a-z]*.py")):
        yield Source(file.stem, "stdlib", file.stem, {ENTRY: file.read_bytes()})


def check_size(size: int) -> None:
    if size > LARGEST_MODULE:
        raise ConfigError(f"its Python files are larger than {size_text(LARGEST_MODULE)}")


def _locate(project: "Project", place: str) -> Path:
    root, path = project.repository.root, Path(place).expanduser()
    if (root / path / ENTRY).exists():
        return root / path
    # Written as seen from the config file. Trust does not cover that, so it must stay inside.
    beside = Path(os.path.realpath(root / ".hutch" / path))
    if beside.is_relative_to(root.resolve()) and (beside / ENTRY).exists():
        return beside
    raise ConfigError(
        f"there is no {ENTRY} in {place}",
        hint=f"A dependency is a folder with a {ENTRY}, or a git URL with a commit.",
    )


def _read_folder(folder: Path) -> dict[str, bytes]:
    """Its Python files and those of the packages in it: nothing else leaves the user's machine."""
    _refuse_link(folder / ENTRY)
    files, size, waiting = {}, 0, [folder]
    try:
        while waiting:
            for path in sorted(waiting.pop().iterdir()):
                if path.is_symlink() or not path.stem.isidentifier():
                    continue
                if path.suffix == ".py" and path.is_file():
                    check_size(size := size + path.stat().st_size)
                    files[str(path.relative_to(folder))] = path.read_bytes()
                elif (path / "__init__.py").exists():
                    waiting.append(path)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    return files


def _refuse_link(path: Path) -> None:
    # A cloned repository could otherwise have any file of the user's read as its module.
    if path.is_symlink():
        raise ConfigError(
            f"{path} is a symbolic link",
            hint="Name what it points to under [dependencies] in .hutch/config.toml.",
        )


def _failed(name: str, layer: Layer, error: Error) -> Source:
    problem = f"cannot load the module `{name}`: {error.message}", error.hint
    return Source(name, layer, name, problem=problem)
