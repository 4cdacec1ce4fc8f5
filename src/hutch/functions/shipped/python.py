"""Python projects: a virtual environment, the tests and the linter."""

import os
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from hutch import Environment, Error, Result, function

# In the workspace, where people expect it. It ignores itself, so it never reaches the branch.
VENV = ".venv"
PYTHON = f"{VENV}/bin/python"
READY = f"{VENV}/.installed"
PINS = f"{VENV}/constraints.txt"
ACTIVATE = f'export VIRTUAL_ENV="$PWD/{VENV}" PATH="$PWD/{VENV}/bin:$PATH"'
IGNORE_METADATA = (
    "for each in *.egg-info src/*.egg-info; "
    """do test ! -d "$each" || echo '*' > "$each/.gitignore"; done"""
)

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
FOR_TESTS = ("test", "tests", "testing")
REQUIREMENTS = (
    "requirements.txt",
    "requirements-dev.txt",
    "requirements-test.txt",
    "dev-requirements.txt",
    "test-requirements.txt",
)


@function
def install(env: Environment, extras: list[str] | None = None) -> Result:
    """Install the project, its test dependencies and pytest into .venv.

    Versions follow the lock file, if there is one. `extras` stands in for the test or dev extra.
    """
    files = {entry.name for entry in env.list_files()}
    settings = _settings(env, files)
    extras = _for_tests(_extras(settings)) if extras is None else extras
    wanted = _wanted(settings, files, extras)
    pin = f"cat > {PINS}"
    script = (
        f"{{ test -x {PYTHON} || python3 -m venv {VENV}; }} && {pin} && {_add([*wanted, 'pytest'])}"
    )
    if "uv.lock" in files:
        groups = _for_tests(_groups(settings))
        chosen = [f"--extra={n}" for n in extras] + [f"--group={n}" for n in groups]
        # uv refuses a folder that is no environment yet, and empties one of another Python.
        locked = (
            f"{{ test -x {PYTHON} || uv venv --quiet --allow-existing {VENV}; }}"
            f" && {shlex.join(['uv', 'sync', '--frozen', *chosen])} && {pin} && {_add(['pytest'])}"
        )
        script = f"if command -v uv >/dev/null; then {locked}; else {script}; fi"
    return env.run(
        f"mkdir -p {VENV} && echo '*' > {VENV}/.gitignore"
        f" && {script} && touch {READY}; status=$?; {IGNORE_METADATA}; exit $status",
        input=_pins(env, files),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        explanation="Install the Python dependencies",
    )


@function
def test(env: Environment, pattern: str = "", path: str = "") -> Result:
    """Run pytest on the tests whose names match. Installs first if that is needed."""
    words = ["-m", "pytest", "-q", *["-k", pattern] * bool(pattern), *["--", path] * bool(path)]
    # Python trusts a cached module of the same size and second, as after a quick one-letter fix.
    script = f"{ACTIVATE} PYTHONDONTWRITEBYTECODE=1; {shlex.join(['python', *words])}"
    return _failed_install(env) or env.run(script, explanation="Run the tests")


@function
def lint(env: Environment, fix: bool = False) -> Result:
    """Run flake8 if the project is set up for it, else ruff. `fix` lets ruff repair what it can."""
    files = {entry.name for entry in env.list_files()}
    has_ruff = files & {"ruff.toml", ".ruff.toml"} or "ruff" in _settings(env, files).get(
        "tool", {}
    )
    has_flake8 = ".flake8" in files or any(
        "[flake8]" in env.read(name) for name in files & {"setup.cfg", "tox.ini"}
    )
    if has_flake8 and not has_ruff and not fix:
        tool, options = "flake8", f"--extend-exclude={VENV}"
    else:
        tool, options = "ruff", "check --no-cache " + ("--fix" if fix else "--no-fix")
    script = f"{{ test -x {VENV}/bin/{tool} || {_add([tool])}; }} && {VENV}/bin/{tool} {options}"
    return _failed_install(env) or env.run(script, explanation="Run the linter")


def _failed_install(env: Environment) -> Result | None:
    try:
        env.read(READY)
    except Error:
        result = install(env)
        return result if result.exit_code else None
    return None


def _wanted(settings: dict[str, Any], files: set[str], extras: list[str]) -> list[str]:
    """What pip is asked for."""
    groups = _groups(settings)
    wanted = [each for group in _for_tests(groups) for each in _group(groups, group)]
    for name in REQUIREMENTS:
        wanted += ["-r", name] * (name in files)
    if _is_application(settings, files):
        wanted += _dependencies(settings, extras)
    elif "setup.py" in files or settings.keys() & {"project", "build-system"}:
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    return wanted


def _add(requirements: list[str]) -> str:
    """A virtual environment that uv made has no pip."""
    words = shlex.join(["--constraint", PINS, *requirements])
    return (
        f"if test -x {VENV}/bin/pip; "
        f"then {PYTHON} -m pip install --quiet --disable-pip-version-check {words}; "
        f"else uv pip install --quiet --python {PYTHON} {words}; fi"
    )


def _pins(env: Environment, files: set[str]) -> str:
    """The locked versions for pip, but for those that differ from one platform to another."""
    lock = next((_read(env, name) for name in LOCKS if name in files), {})
    # PDM lists a package again for each set of its extras.
    versions = {(p["name"], p["version"]): p for p in lock.get("package", []) if "version" in p}
    packages = versions.values()
    times = Counter(each["name"] for each in packages)
    return "".join(
        f"{each['name']}=={each['version']}\n"
        for each in packages
        if times[each["name"]] == 1 and "registry" in each.get("source", "registry")
    )


def _settings(env: Environment, files: set[str]) -> dict[str, Any]:
    return _read(env, "pyproject.toml") if "pyproject.toml" in files else {}


def _read(env: Environment, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(env.read(path))
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{path} is not valid TOML: {error}") from None


def _table(settings: dict[str, Any], path: str) -> dict[str, Any]:
    for key in path.split("."):
        settings = settings.get(key, {})
    return settings


def _is_application(settings: dict[str, Any], files: set[str]) -> bool:
    """Whether the project's own tool would install only its dependencies. pip may fail on it."""
    is_built = "uv.lock" not in files or "build-system" in settings or "setup.py" in files
    return not (
        _table(settings, "tool.uv").get("package", is_built)
        and _table(settings, "tool.poetry").get("package-mode", True)
        and _table(settings, "tool.pdm").get("distribution", True)
    )


def _dependencies(settings: dict[str, Any], extras: list[str]) -> list[str]:
    declared = _table(settings, "project").get("dependencies") or [
        *_from_poetry(_table(settings, "tool.poetry.dependencies"))
    ]
    optional = [each for name in extras for each in _extras(settings).get(name, [])]
    return [_from_pdm(each) for each in (*declared, *optional)]


def _extras(settings: dict[str, Any]) -> dict[str, Any]:
    standard = _table(settings, "project.optional-dependencies")
    return _table(settings, "tool.poetry.extras") | standard


def _groups(settings: dict[str, Any]) -> dict[str, list[Any]]:
    """The standard dependency groups, with those that uv, PDM and Poetry keep in their tables."""
    groups = {name: list(group) for name, group in _table(settings, "dependency-groups").items()}

    def extend(name: str, requirements: Iterable[str]) -> None:
        if more := list(requirements):
            groups.setdefault(name, []).extend(more)

    extend("dev", _table(settings, "tool.uv").get("dev-dependencies", []))
    extend("dev", _from_poetry(_table(settings, "tool.poetry.dev-dependencies")))
    for name, group in _table(settings, "tool.poetry.group").items():
        extend(name, _from_poetry(group.get("dependencies", {})))
    for name, group in _table(settings, "tool.pdm.dev-dependencies").items():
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
        wanted = name + extras + ",".join(map("".join, _bounds(details.get("version", "*"))))
    markers = [f"({details['markers']})"] if "markers" in details else []
    markers += [f"sys_platform == '{details['platform']}'"] if "platform" in details else []
    for sign, version in _bounds(details.get("python", "*")):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{variable} {sign} '{version}'")
    return f"{wanted} ; {' and '.join(markers)}" if markers else wanted


def _bounds(constraint: str) -> Iterator[tuple[str, str]]:
    """pip has no "or", so alternatives are left to the lock file."""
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
    return [name for name in FOR_TESTS if name in groups] or ["dev"] * ("dev" in groups)


def _group(groups: dict[str, Any], name: str, seen: tuple[str, ...] = ()) -> list[str]:
    """Written out, because only a recent pip reads dependency groups."""
    requirements = []
    for entry in groups.get(name, []) if name not in seen else []:
        if isinstance(entry, str):
            requirements.append(_from_pdm(entry))
        else:
            requirements += _group(groups, entry["include-group"], (*seen, name))
    return requirements
