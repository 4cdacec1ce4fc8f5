"""What a project's files say about its language, its package manager and its dependencies.

`hutch init` and the shipped modules both use this. The shipped modules run it in a container, so it
imports only the standard library. `files` is always the names in the project's top folder,
and may also have those in its `requirements` folder, as `requirements/NAME`.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

_MARKER_FILES = {
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"),
    "go": ("go.mod",),
    "rust": ("Cargo.toml",),
    "node": ("package.json",),
}
_NODE_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_PYTHON_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")
_REQUIREMENTS_FILES = (
    "requirements.txt",
    "requirements-dev.txt",
    "requirements-test.txt",
    "dev-requirements.txt",
    "test-requirements.txt",
)
_TEST_GROUPS = ("test", "tests", "testing")
_IN_REQUIREMENTS_FOLDER = (
    ("base", "common", "main", "requirements", "prod", "production"),
    (*_TEST_GROUPS, "dev", "development", "local"),
)
"""Of each group, the first that exists is installed."""


def languages(files: Collection[str]) -> list[str]:
    """Those of python, go, rust and node that the project uses, in that order."""
    marking = {*files, *["requirements.txt"] * bool(_in_requirements_folder(files))}
    return [name for name, markers in _MARKER_FILES.items() if not marking.isdisjoint(markers)]


class NodeManager(NamedTuple):
    name: str
    release: str
    """The name, followed by `@VERSION` if package.json gives one."""
    locked: bool
    """Whether the project has this manager's lock file."""


def node_manager(package: dict[str, Any], files: Collection[str]) -> NodeManager:
    """The manager that package.json declares, else the one whose lock file is there, else npm."""
    declared = str(package.get("packageManager", "")).partition("+")[0]
    locked = [manager for lock, manager in _NODE_LOCK_FILES.items() if lock in files]
    release = declared or next(iter(locked), "npm")
    name = release.partition("@")[0]
    return NodeManager(name, release, name in locked)


def node_lock_files(manager: str, files: Collection[str]) -> list[str]:
    """Those of this manager that the project has, or else the one that it would write."""
    own = [lock for lock, name in _NODE_LOCK_FILES.items() if name == manager]
    return [lock for lock in own if lock in files] or own[:1]


def python_lock_file(files: Collection[str]) -> str | None:
    return next((name for name in _PYTHON_LOCK_FILES if name in files), None)


def extras_for_tests(pyproject: dict[str, Any]) -> list[str]:
    """The project's test extras, or else its dev extra."""
    return _for_tests(_extras(pyproject))


def uv_sync_arguments(pyproject: dict[str, Any], extras: list[str]) -> list[str]:
    """What `uv sync` needs to install the locked project with its test dependencies."""
    groups = _for_tests(_groups(pyproject))
    return ["--frozen", *(f"--extra={n}" for n in extras), *(f"--group={n}" for n in groups)]


def pip_install_arguments(
    pyproject: dict[str, Any], files: Collection[str], extras: list[str]
) -> list[str]:
    """What `pip install` needs to install the project with its test dependencies."""
    groups = _groups(pyproject)
    arguments = [each for group in _for_tests(groups) for each in _expand_group(groups, group)]
    for name in (*_REQUIREMENTS_FILES, *_in_requirements_folder(files)):
        arguments += ["-r", name] * (name in files)
    if _is_application(pyproject, files):
        arguments += _dependencies(pyproject, extras)
    elif "setup.py" in files or pyproject.keys() & {"project", "build-system"}:
        arguments += ["-e", f".[{','.join(extras)}]" if extras else "."]
    return arguments


def _in_requirements_folder(files: Collection[str]) -> list[str]:
    groups = ([f"requirements/{name}.txt" for name in each] for each in _IN_REQUIREMENTS_FOLDER)
    return [path for group in groups for path in [each for each in group if each in files][:1]]


def _table(pyproject: dict[str, Any], path: str) -> dict[str, Any]:
    for key in path.split("."):
        pyproject = pyproject.get(key, {})
    return pyproject


def _is_application(pyproject: dict[str, Any], files: Collection[str]) -> bool:
    """Whether the project's own tool would install only its dependencies. pip may fail on it."""
    is_built = "uv.lock" not in files or "build-system" in pyproject or "setup.py" in files
    return not (
        _table(pyproject, "tool.uv").get("package", is_built)
        and _table(pyproject, "tool.poetry").get("package-mode", True)
        and _table(pyproject, "tool.pdm").get("distribution", True)
    )


def _dependencies(pyproject: dict[str, Any], extras: list[str]) -> list[str]:
    declared = _table(pyproject, "project").get("dependencies") or [
        *_from_poetry(_table(pyproject, "tool.poetry.dependencies"))
    ]
    optional = [each for name in extras for each in _extras(pyproject).get(name, [])]
    return [_from_pdm(each) for each in (*declared, *optional)]


def _extras(pyproject: dict[str, Any]) -> dict[str, Any]:
    standard = _table(pyproject, "project.optional-dependencies")
    return _table(pyproject, "tool.poetry.extras") | standard


def _groups(pyproject: dict[str, Any]) -> dict[str, list[Any]]:
    """The standard dependency groups, with those that uv, PDM and Poetry keep in their tables."""
    groups = {name: list(group) for name, group in _table(pyproject, "dependency-groups").items()}

    def extend(name: str, requirements: Iterable[str]) -> None:
        if more := list(requirements):
            groups.setdefault(name, []).extend(more)

    extend("dev", _table(pyproject, "tool.uv").get("dev-dependencies", []))
    extend("dev", _from_poetry(_table(pyproject, "tool.poetry.dev-dependencies")))
    for name, group in _table(pyproject, "tool.poetry.group").items():
        extend(name, _from_poetry(group.get("dependencies", {})))
    for name, group in _table(pyproject, "tool.pdm.dev-dependencies").items():
        extend(name, group)
    return groups


def _from_pdm(requirement: str) -> str:
    """PDM marks a requirement as editable, and has a variable for the project's folder."""
    requirement = requirement.removeprefix("-e ")
    local = re.search(r"file:///\$\{PROJECT_ROOT\}([^#]*)", requirement)
    return f".{local[1]}" if local else requirement


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    """Poetry's notation, as pip's requirements."""
    for name, given in dependencies.items():
        for choice in given if isinstance(given, list) else [given]:
            details = choice if isinstance(choice, dict) else {"version": choice}
            # pip would look for one with its own `source` on the public index.
            if name != "python" and not (details.get("optional") or details.get("source")):
                yield _requirement(name, details)


def _requirement(name: str, details: dict[str, Any]) -> str:
    extras = f"[{','.join(details['extras'])}]" if details.get("extras") else ""
    if "path" in details:
        wanted = os.path.join(".", details["path"]) + extras
    elif "git" in details:
        url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", details["git"]).removeprefix("git+")
        ref = next((f"@{details[key]}" for key in ("rev", "tag", "branch") if key in details), "")
        folder = f"#subdirectory={details['subdirectory']}" if "subdirectory" in details else ""
        wanted = f"{name}{extras} @ git+{url}{ref}{folder}"
    elif "url" in details:
        wanted = f"{name}{extras} @ {details['url']}"
    else:
        wanted = name + extras + ",".join(map("".join, _specifiers(details.get("version", "*"))))
    markers = [f"({details['markers']})"] if "markers" in details else []
    markers += [f"sys_platform == '{details['platform']}'"] if "platform" in details else []
    for sign, version in _specifiers(details.get("python", "*")):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{variable} {sign} '{version}'")
    return f"{wanted} ; {' and '.join(markers)}" if markers else wanted


def _specifiers(constraint: str) -> Iterator[tuple[str, str]]:
    """A Poetry constraint as (operator, version) pairs. pip has no "or", so that gives none."""
    found = [] if "|" in constraint else re.findall(r"([~^<>=!]*)\s*v?(\d[\w.*+!-]*)", constraint)
    for sign, version in found:
        if sign not in ("^", "~"):
            yield ("==" if sign in ("", "=") else sign), version
            continue
        parts = [int(each) for each in re.findall(r"(?:^|\.)(\d+)", version)]
        first_set = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
        at = first_set if sign == "^" else min(1, len(parts) - 1)
        yield ">=", version
        yield "<", ".".join(map(str, [*parts[:at], parts[at] + 1]))


def _for_tests(groups: dict[str, Any]) -> list[str]:
    return [name for name in _TEST_GROUPS if name in groups] or ["dev"] * ("dev" in groups)


def _expand_group(groups: dict[str, Any], name: str, seen: tuple[str, ...] = ()) -> list[str]:
    """The group's requirements, listed here because only a recent pip reads dependency groups."""
    requirements = []
    for entry in groups.get(name, []) if name not in seen else []:
        if isinstance(entry, str):
            requirements.append(_from_pdm(entry))
        else:
            requirements += _expand_group(groups, entry["include-group"], (*seen, name))
    return requirements
