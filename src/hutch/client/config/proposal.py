"""Proposing a first config from the files in a repository, for `hutch init`."""

import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from hutch.client.config import container_files, install_inputs, tool_versions
from hutch.client.config.folders import folders_down_to
from hutch.client.config.project_files import ProjectFiles, string_at
from hutch.client.config.sources import file_in
from hutch.core import project_detection
from hutch.core.text import one_line
from hutch.errors import Error

# The versions for a repository that names none.
_PYTHON, _NODE, _GO, _RUST = "3.13", "22", "1", "1"


@dataclass
class Proposal:
    language: str
    image: str | None = None
    setup: list[str] = field(default_factory=list)
    install: list[str] = field(default_factory=list)
    install_inputs: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    test: str | None = None
    lock_check: str | None = None
    """Fails on an outdated lock file, where `install` does not."""
    others: list[str] = field(default_factory=list)
    """Further languages that the repository holds."""
    compose: str | dict[str, Any] | None = None
    has_image_from_compose: bool = False
    other_image: str | None = None
    """One that the user may prefer."""
    problem: str | None = None
    """Why the compose file is not used."""

    def as_toml(self) -> str:
        document = tomlkit.document()
        if self.others:
            others = " and ".join(self.others)
            document.add(tomlkit.comment(f"There is {others} here too: add its tools to `setup`."))
        if self.image:
            document["image"] = self.image
        elif self.has_image_from_compose:
            document.add(tomlkit.comment("The image is that of the main service, below."))
        else:
            document.add(tomlkit.comment("With no image, this machine's tools are used."))
        if other := self.other_image or (None if self.image else "debian:12"):
            document.add(tomlkit.comment(f"image = {tomlkit.string(other).as_string()}"))
        if self.problem:
            document.add(tomlkit.comment(one_line(self.problem, 300)))
        if isinstance(self.compose, str):
            document.add(tomlkit.nl())
            document.add(tomlkit.comment("Its services start beside each environment."))
            document["compose"] = self.compose
        for key, lines, meaning in (
            ("setup", self.setup, "Runs before the source arrives, and is cached."),
            ("install", self.install, "Runs after the source arrives."),
            ("install_inputs", self.install_inputs, "`install` runs again only when these change."),
            ("caches", self.caches, "Filled by the commands above; later writes stay private."),
        ):
            if lines or key in ("setup", "install"):
                document.add(tomlkit.nl())
                document.add(tomlkit.comment(meaning))
                document[key] = lines
        if isinstance(self.compose, dict):
            document["compose"] = self.compose
            document["compose"]["main"].comment("The environment takes this service's place.")
        if self.env:
            document["env"] = self.env
        checks = {"test": self.test, "lock": self.lock_check}
        if checks := {name: line for name, line in checks.items() if line}:
            document["checks"] = checks
        return tomlkit.dumps(document)


def project_folder(root: Path, start: str) -> str:
    """The nearest folder that has a config or a project of its own, or else the top."""
    for folder in reversed(folders_down_to(start)):
        if file_in(root, folder) or project_detection.languages(ProjectFiles(root / folder).names):
            return folder
    return ""


def propose(root: Path, folder: str = "") -> Proposal:
    files = ProjectFiles(root / folder)
    above = [root / each for each in reversed(folders_down_to(folder)[:-1])]
    proposers: dict[str, Callable[[ProjectFiles], Proposal]]
    proposers = {"python": _python, "go": _go, "rust": _rust, "node": partial(_node, above=above)}
    found = [proposers[language](files) for language in project_detection.languages(files.names)]
    proposal, *others = found or [Proposal("")]
    proposal.others = [other.language for other in others]
    _add_container_files(proposal, files, root, folder)
    return proposal


def _add_container_files(proposal: Proposal, files: ProjectFiles, root: Path, folder: str) -> None:
    can_build, ready, stated = any(map(shutil.which, ("docker", "podman"))), proposal.image, None
    try:
        if compose := container_files.compose_key(root, folder):
            proposal.compose, stated = compose
    except Error as error:
        proposal.problem = f"The compose file is not used: {error.message}"
    if stated and (can_build or not stated.startswith("dockerfile:")):
        proposal.image, proposal.other_image, proposal.has_image_from_compose = None, ready, True
        return
    if built := container_files.dockerfile(files, proposal.language):
        if can_build and built.has_tools:
            proposal.image, proposal.other_image = built.image, ready
        else:
            proposal.other_image = built.image
    proposal.has_image_from_compose = isinstance(proposal.compose, dict)


def _python(files: ProjectFiles) -> Proposal:
    pyproject = files.parsed("pyproject.toml")
    proposal = Proposal("Python", f"python:{_python_version(files, pyproject)}")
    try:
        _add_python_commands(proposal, files, pyproject)
    except (AttributeError, LookupError, TypeError, ValueError):  # A value has the wrong type.
        _add_python_commands(proposal, files, {})
    return proposal


def _add_python_commands(
    proposal: Proposal, files: ProjectFiles, pyproject: dict[str, Any]
) -> None:
    uses_pytest = files.has("pytest.ini", "conftest.py", "tests", "test") or _mentions(
        pyproject, "pytest"
    )
    extras = project_detection.extras_for_tests(pyproject)
    lock_file = project_detection.python_lock_file(files.names)
    prefix = "python3 -m"  # Debian has no `python`, so its host image has none.
    if lock_file == "uv.lock":
        sync = shlex.join(["uv", "sync", *project_detection.uv_sync_arguments(pyproject, extras)])
        uv = tool_versions.uv_requirement(files, pyproject)
        proposal.setup, proposal.install = [shlex.join(["pip", "install", uv])], [sync]
        proposal.caches, prefix = ["/root/.cache/uv"], "uv run --frozen --with pytest"
        # With a mirror as its index, uv takes a lock file that names another index for outdated.
        proposal.lock_check = "env -u UV_INDEX_URL uv lock --check"
        proposal.env = {"UV_LINK_MODE": "copy"}
        proposal.install_inputs = install_inputs.for_uv(files)
    elif lock_file == "poetry.lock":
        poetry = tool_versions.poetry_requirement(files, pyproject)
        proposal.setup = [shlex.join(["pip", "install", poetry])]
        proposal.install = ["poetry install"]
        proposal.caches, prefix = ["/root/.cache/pypoetry/artifacts"], "poetry run"
        proposal.install_inputs = install_inputs.for_poetry(files)
    else:
        arguments = project_detection.pip_install_arguments(pyproject, files.names, extras)
        if uses_pytest and "pytest" not in arguments:
            arguments.append("pytest")
        proposal.install = [shlex.join(["pip", "install", *arguments])] if arguments else []
        proposal.caches = ["/root/.cache/pip"]
        proposal.install_inputs = install_inputs.for_pip(files, arguments)
    proposal.test = f"{prefix} pytest -q" if uses_pytest else None


def _python_version(files: ProjectFiles, pyproject: dict[str, Any]) -> str:
    if chosen := _match(r"^(3\.\d+(?:\.\d+)?)", files.text(".python-version")):
        return chosen
    if chosen := tool_versions.from_version_manager(files, "python"):
        return chosen
    wanted = string_at(pyproject, "project", "requires-python") or string_at(
        pyproject, "tool", "poetry", "dependencies", "python"
    )
    minor = int(_PYTHON.partition(".")[2])
    for relation, text, patch in re.findall(r"(<=?|[>=~]=|\^) *3\.(\d{1,3})(\.[\d*]+)?", wanted):
        if relation == "==" or (relation == "~=" and patch):
            minor = int(text)
        elif relation.startswith("<"):
            minor = min(minor, int(text) - (relation == "<"))
        else:
            minor = max(minor, int(text))
    return f"3.{minor}"


def _node(files: ProjectFiles, above: list[Path]) -> Proposal:
    """`above` has the folders above it, nearest first."""
    top = _workspace_of(files, above)
    package, stated = files.parsed("package.json"), top.parsed("package.json")
    proposal = Proposal("Node", f"node:{_node_version(top, stated)}")
    manager, release, locked = project_detection.node_manager(stated, top.names)
    if release == manager:
        release = tool_versions.node_manager_release(top, stated, manager)
    if manager in ("pnpm", "bun"):
        proposal.setup = [shlex.join(["npm", "install", "--global", release])]
        proposal.install = [f"{manager} install" + (" --frozen-lockfile" if locked else "")]
    elif manager == "yarn":
        # Node's image has Yarn 1, and Corepack provides any other.
        needs_corepack = top.has(".yarnrc.yml") or "packageManager" in stated
        proposal.setup = ["corepack enable"] if needs_corepack else []
        is_classic = release.startswith("yarn@1.") or not needs_corepack
        strict = " --frozen-lockfile" if is_classic else " --immutable"
        proposal.install = ["yarn install" + (strict if locked else "")]
    else:
        proposal.install = ["npm ci" if locked else "npm install"]
        if release.startswith("npm@"):
            proposal.setup = [shlex.join(["npm", "install", "--global", release])]
        manager, proposal.caches = "npm", ["/root/.npm"]
    lock_files = project_detection.node_lock_files(manager, files.names)
    if top is files:
        proposal.install_inputs = install_inputs.for_node(files, package, lock_files)
    script = string_at(package, "scripts", "test")
    if script and "no test specified" not in script:
        # `bun test` is Bun's own test runner, and not the project's script.
        proposal.test = "bun run test" if manager == "bun" else f"{manager} test"
    return proposal


def _workspace_of(files: ProjectFiles, above: list[Path]) -> ProjectFiles:
    """A package of a workspace has its lock file and its tools' versions at the workspace's top."""
    if project_detection.node_manager(files.parsed("package.json"), files.names).locked:
        return files
    for each in map(ProjectFiles, above):
        if each.has("pnpm-workspace.yaml") or "workspaces" in each.parsed("package.json"):
            return each
    return files


def _node_version(files: ProjectFiles, package: dict[str, Any]) -> str:
    for name in (".nvmrc", ".node-version"):
        if exact := _match(r"^v?(\d+(?:\.\d+){0,2})", files.text(name)):
            return exact
    if exact := tool_versions.from_version_manager(files, "node", "nodejs"):
        return exact
    wanted = string_at(package, "engines", "node") or string_at(package, "volta", "node")
    if minimum := _match(r"^>=?\s*(\d{1,3})[^<]*$", wanted):
        return max(minimum, _NODE, key=int)
    return _match(r"^[\^~>= ]*(\d+)", wanted) or _NODE


def _go(files: ProjectFiles) -> Proposal:
    module = files.text("go.mod")
    version = _match(r"^toolchain go(1\.\d+)", module) or _match(r"^go (1\.\d+)", module)
    return Proposal(
        "Go",
        f"golang:{version or _GO}",
        install=["go mod download"],
        install_inputs=install_inputs.GO,
        caches=["/go/pkg/mod"],
        test="go test ./...",
    )


def _rust(files: ProjectFiles) -> Proposal:
    channel = (
        string_at(files.parsed("rust-toolchain.toml"), "toolchain", "channel")
        or string_at(files.parsed("rust-toolchain"), "toolchain", "channel")
        or files.text("rust-toolchain")  # In the older form, it holds only the channel.
    )
    version = _match(r"^(1\.\d+(?:\.\d+)?)", channel)
    locked = " --locked" if files.has("Cargo.lock") else ""
    return Proposal(
        "Rust",
        f"rust:{version or _RUST}",
        install=[f"cargo fetch{locked}"],
        install_inputs=install_inputs.RUST,
        caches=["/usr/local/cargo/registry"],
        test=f"cargo test{locked}",
    )


def _mentions(values: object, word: str) -> bool:
    """Whether any key or text in a parsed file contains the word."""
    if isinstance(values, dict):
        values = [*values, *values.values()]
    if isinstance(values, list):
        return any(_mentions(each, word) for each in values)
    return isinstance(values, str) and word in values


def _match(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.MULTILINE | re.ASCII)
    return found[1] if found else None
