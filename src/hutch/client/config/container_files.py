"""What a project's Dockerfile and compose file add to the config that `hutch init` proposes."""

import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

from hutch.client.config.compose.key import composition_for, default_file
from hutch.client.config.project_files import ProjectFiles
from hutch.client.config.readers import Table
from hutch.core.config import Files
from hutch.core.image_names import HOST, BuildName, parse_image

_DOCKERFILES = ("Dockerfile.dev", "dev.Dockerfile", "Dockerfile", "Containerfile")
_FROM = re.compile(r"(?im)^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+([\w.-]+))?")
_FOR_WORKING = ("dev", "development", "test", "testing")
_TOOLS = {"Python": "python|uv:", "Node": "node|bun", "Go": "golang", "Rust": "rust|cargo"}
_WITHOUT_TOOLS = re.compile(r"^scratch$|distroless|^nginx|^caddy|^httpd")
_ONLY_RUNS = re.compile(r"(?im)^[ \t]*(COPY\s.*--from=[\w-]+\s|ENV\s.*NODE_ENV[= ]\W?production)")
"""A stage that takes the program from another, or that leaves out the tests' dependencies."""
_COPIES_PROJECT = re.compile(
    r"""(?im)^[ \t]*(?:COPY|ADD)\b(?!.*--from=).*?[\s"](?:\./)?"""
    r"""(?:\.|\./|src/?|(?:package\*?\.json|package\*|requirements|pyproject\.toml|Pipfile|Gemfile"""
    r"""|go\.mod|Cargo\.toml|composer\.json|pom\.xml)[^\s"]*)"?,?[ \t]+\S"""
)
"""It takes the whole context, the source or the list of dependencies."""


class Dockerfile(NamedTuple):
    image: str
    has_tools: bool
    """Whether it seems to have a shell and the language's tools."""


def dockerfile(files: ProjectFiles, language: str) -> Dockerfile | None:
    """The last of several stages usually only runs the program, so an earlier one is taken."""
    if not (name := next(filter(files.has, _DOCKERFILES), None)):
        return None
    text = files.text(name)
    if not (found := list(_FROM.finditer(text))):
        return None
    tools, ends = _TOOLS.get(language, ""), [*(each.start() for each in found[1:]), len(text)]
    usable = [
        stage
        for stage, end in zip(found, ends, strict=True)
        if re.search(tools, text[stage.start() : end], re.IGNORECASE)
        and not _ONLY_RUNS.search(text[stage.start() : end])
        and not _WITHOUT_TOOLS.search(stage[1])
        and (stage[2] or stage is found[-1])  # Only a name can choose another than the last.
    ]
    named = [stage for stage in found if (stage[2] or "").lower() in _FOR_WORKING]
    stage = [*named, *usable, found[-1]][0]
    target = None if stage is found[-1] else stage[2]
    return Dockerfile(str(BuildName(name, target=target)), bool(named or usable))


class ComposeKey(NamedTuple):
    value: str | dict[str, Any]
    image_for_working: str | None = None
    """That of the main service, if it has the source mounted."""


def compose_key(root: Path, prefix: str) -> ComposeKey | None:
    """The environment stands for the project's own service, which would run a stale copy."""
    if not (name := default_file(root / prefix)):
        return None
    services = composition_for({"compose": name}, root / prefix, root, Files()).services
    folder = prefix or "."
    mounting = [key for key, each in services.items() if _mounts(each, folder)]
    building = [key for key, each in services.items() if _is_built_from(each, root, folder)]
    if not (own := list(dict.fromkeys((*mounting, *building)))):
        return ComposeKey(name)
    once = {other for key in services for other in _run_before(services, key)}
    lasting = [key for key in own if key not in once]
    if not lasting:
        return ComposeKey(name)
    main = next((key for key in lasting if services[key].get("ports")), lasting[0])
    needed = {main, *_run_before(services, main)}
    value = {"files": name, "main": main, "without": [key for key in own if key not in needed]}
    image = services[main]["image"] if main in mounting else None
    return ComposeKey({key: each for key, each in value.items() if each}, image)


def _run_before(services: dict[str, Table], name: str) -> set[str]:
    """Those that must have completed before it starts, such as a migration."""
    found, reached = set(), [name]
    for each in reached:
        for other, condition in services[each].get("depends_on", {}).items():
            found |= {other} if condition == "completed" else set()
            reached += [] if other in reached else [other]
    return found


def _mounts(service: Table, folder: str) -> bool:
    return any(each.get("from") == folder for each in service.get("volumes", ()))


def _is_built_from(service: Table, root: Path, folder: str) -> bool:
    """The context alone does not tell: a Dockerfile in a subfolder is often that of a database."""
    name = None if service["image"] == HOST else parse_image(service["image"])
    if not isinstance(name, BuildName):
        return False
    if (posixpath.dirname(name.path) or ".") == folder:
        return True
    if name.context != folder:
        return False
    return bool(_COPIES_PROJECT.search(ProjectFiles(root).text(name.path).replace("\\\n", " ")))
