"""Reading the code of modules. None of it is run here."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hutch.errors import ConfigError, Error
from hutch.functions.modules.fetching import fetch
from hutch.functions.modules.limits import ENTRY, check_size
from hutch.functions.scope import Layer, ModuleSource
from hutch.sdk.environment import ProjectLike

_PACKAGE = Path(__file__).parents[2]
_SHARED_WITH_SHIPPED = "core/project_detection.py"
_GIT_URL = re.compile(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:")


def read_user_modules(project: ProjectLike, *, deps: bool) -> tuple[ModuleSource, ...]:
    """The modules that come from the user's side, for `Scope.modules`."""
    return (*project_module(project), *(dependencies(project) if deps else ()))


def project_module(project: ProjectLike) -> Iterator[ModuleSource]:
    folder = project.root / ".hutch"
    try:
        if (folder / ENTRY).exists():
            _refuse_link(folder)
            yield ModuleSource("project", "object", ".hutch", _read_folder(folder))
    except Error as error:
        yield _failed("project", "object", error)


def dependencies(project: ProjectLike) -> Iterator[ModuleSource]:
    try:
        wanted = project.config().dependencies
    except Error as error:
        yield _failed("dependencies", "deps", error)
        return
    for name, location in wanted.items():
        try:
            if _GIT_URL.match(location):
                yield ModuleSource(name, "deps", name, fetch(project, location))
            else:
                yield ModuleSource(name, "deps", name, _read_folder(_locate(project, location)))
        except Error as error:
            yield _failed(name, "deps", error)


def shipped() -> Iterator[ModuleSource]:
    """Each comes with the one file of Hutch's own that they import."""
    shared = {f"hutch/{_SHARED_WITH_SHIPPED}": (_PACKAGE / _SHARED_WITH_SHIPPED).read_bytes()}
    for file in sorted((_PACKAGE / "functions/shipped").glob("[a-z]*.py")):
        yield ModuleSource(file.stem, "stdlib", file.stem, {ENTRY: file.read_bytes(), **shared})


def _locate(project: ProjectLike, location: str) -> Path:
    root, path = project.root, Path(location).expanduser()
    if (root / path / ENTRY).exists():
        return root / path
    # Relative to the config file. `hutch trust` does not cover such a path, so it must stay
    # inside the repository.
    beside = Path(os.path.realpath(root / ".hutch" / path))
    if beside.is_relative_to(root.resolve()) and (beside / ENTRY).exists():
        return beside
    raise ConfigError(
        f"there is no {ENTRY} in {location}",
        hint=f"A dependency is a folder with a {ENTRY}, or a git URL with a commit.",
    )


def _read_folder(folder: Path) -> dict[str, bytes]:
    """Its Python files and those of the packages in it: nothing else leaves the user's machine."""
    _refuse_link(folder / ENTRY)
    files, size, pending = {}, 0, [folder]
    try:
        while pending:
            for path in sorted(pending.pop().iterdir()):
                if path.is_symlink() or not path.stem.isidentifier():
                    continue
                if path.suffix == ".py" and path.is_file():
                    check_size(size := size + path.stat().st_size)
                    files[str(path.relative_to(folder))] = path.read_bytes()
                elif (path / "__init__.py").exists():
                    pending.append(path)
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


def _failed(name: str, layer: Layer, error: Error) -> ModuleSource:
    problem = f"cannot load the module `{name}`: {error.message}", error.hint
    return ModuleSource(name, layer, name, problem=problem)
