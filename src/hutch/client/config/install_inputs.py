"""The `install_inputs` that `hutch init` proposes.

Each function returns nothing if the commands could read or build other source, since the default of
the whole tree is then the only right one.
"""

import glob
import json
import posixpath
import re
from typing import Any

from hutch.client.config.project_files import ProjectFiles, string_at

GO = ["go.mod", "go.sum", "go.work", "go.work.sum"]
RUST = ["Cargo.toml", "Cargo.lock", "rust-toolchain*", ".cargo"]

_PURE_BACKENDS = ("flit_core", "hatchling", "pdm", "poetry", "uv_build")
"""Their editable install is a path to the source. So is that of setuptools, with a `src` folder."""
_BUILD_TOOLS = ("flit", "hatch", "pdm", "poetry", "setuptools")
_BUILD_SETTINGS = re.compile(
    r'"(hooks|force-include|shared-data|shared-scripts|ext-modules|cmdclass|script-files|data-files'
    r'|data|external-data|custom-hook|run-setuptools|script)":|"build": "'
)
"""The keys of those tools that copy files or run code, as they appear in JSON."""
_LOCAL_REQUIREMENT = re.compile(r"^(-e|--editable|-f|--find-links|[./])|file:|^[\w.-]+/")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_NODE_HOOKS = re.compile(r"(pre|post)?(install|prepare)|prepublish|dependencies")
_NODE_LOCAL = re.compile(r'"(file:|link:|portal:|workspace:|\.\.?/)|prisma')


def for_uv(files: ProjectFiles) -> list[str]:
    inputs = ["uv.lock", "pyproject.toml", "uv.toml", ".python-version"]
    packages = files.parsed("uv.lock").get("package")
    for package in packages if isinstance(packages, list) else ():
        if string_at(package, "source", "directory") or string_at(package, "source", "path"):
            return []
        if folder := string_at(package, "source", "editable"):
            if (more := _editable(files, folder)) is None:
                return []
            inputs += more
    return list(dict.fromkeys(inputs))


def for_poetry(files: ProjectFiles) -> list[str]:
    more = _editable(files, ".")
    if more is None or re.search(r'type = "(directory|file)"', files.text("poetry.lock")):
        return []
    return ["poetry.lock", "pyproject.toml", "poetry.toml", *more]


def for_pip(files: ProjectFiles, arguments: list[str]) -> list[str]:
    inputs: list[str] = []
    for option, argument in zip(["", *arguments], arguments, strict=False):
        more: list[str] | None = []
        if option == "-r":
            more = _requirements(files, argument, ())
        elif option == "-e":
            more = _editable(files, ".")
            more = None if more is None else ["pyproject.toml", *more]
        elif argument != "-e" and _LOCAL_REQUIREMENT.search(argument):
            more = None
        if more is None:
            return []
        inputs += more
    return list(dict.fromkeys(inputs)) or ["pyproject.toml"] * bool(arguments)


def for_node(files: ProjectFiles, package: dict[str, Any], lock_files: list[str]) -> list[str]:
    scripts = package.get("scripts")
    has_hooks = isinstance(scripts, dict) and any(map(_NODE_HOOKS.fullmatch, scripts))
    if has_hooks or "workspaces" in package or files.has("pnpm-workspace.yaml", "binding.gyp"):
        return []
    dependencies = [value for key, value in package.items() if key.lower().endswith("dependencies")]
    if _NODE_LOCAL.search(json.dumps(dependencies)):
        return []
    settings = (".yarnrc", ".yarnrc.yml", ".yarn", ".pnpmfile.cjs", "bunfig.toml", "patches")
    return ["package.json", *lock_files, ".npmrc", *filter(files.has, settings)]


def _editable(files: ProjectFiles, folder: str) -> list[str] | None:
    """What an editable install reads beside pyproject.toml. None if that could be anything."""
    name = posixpath.join(folder, "pyproject.toml")
    if ".." in folder or folder.startswith("/"):
        return None
    settings = files.parsed(name)
    backend = string_at(settings, "build-system", "build-backend").partition(".")[0]
    is_pure = backend in _PURE_BACKENDS or (
        backend == "setuptools" and files.exists(posixpath.join(folder, "src"))
    )
    scripts = ("setup.py", "setup.cfg", "hatch.toml", "hatch_build.py", "pdm_build.py")
    if not is_pure or any(files.exists(posixpath.join(folder, each)) for each in scripts):
        return None
    project = settings.get("project")
    is_dynamic = isinstance(project, dict) and project.get("dynamic")
    tools = settings.get("tool")
    own = [tools.get(each) for each in _BUILD_TOOLS] if isinstance(tools, dict) else []
    if is_dynamic or _BUILD_SETTINGS.search(json.dumps(own, default=str)):
        return None
    readme = (
        string_at(project, "readme")
        or string_at(project, "readme", "file")
        or string_at(settings, "tool", "poetry", "readme")
    )
    if ".." in readme:
        return None
    return [_pattern(posixpath.join(folder, readme))] if readme else []


def _requirements(files: ProjectFiles, name: str, seen: tuple[str, ...]) -> list[str] | None:
    """A file of requirements, and those that it includes. None if one names a local package."""
    if not files.exists(name) or name.startswith(("..", "/")):
        return None
    found = [_pattern(name)]
    for line in map(str.strip, files.text(name).splitlines() if name not in seen else ()):
        if included := _INCLUDE.match(line):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), included[1]))
            if (more := _requirements(files, path, (*seen, name))) is None:
                return None
            found += more
        elif not line.startswith("#") and _LOCAL_REQUIREMENT.search(line):
            return None
    return found


def _pattern(path: str) -> str:
    path = glob.escape(posixpath.normpath(path))
    return path if "/" in path else f"/{path}"
