"""Python projects: a virtual environment, the tests and the linter."""

import posixpath
import shlex
import tomllib
from collections import Counter
from typing import Any

from hutch import Environment, Error, Result, function
from hutch.core.project_detection import (
    extras_for_tests,
    pip_install_arguments,
    python_lock_file,
    uv_sync_arguments,
)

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


@function
def install(env: Environment, extras: list[str] | None = None) -> Result:
    """Install the project, its test dependencies and pytest into .venv.

    Versions follow the lock file, if there is one. `extras` stands in for the test or dev extra.
    """
    files = _names(env)
    settings = _settings(env, files)
    extras = extras_for_tests(settings) if extras is None else extras
    wanted = pip_install_arguments(settings, files, extras)
    pin = f"cat > {PINS}"
    create = f"{{ test -x {PYTHON} || python3 -m venv {VENV}; }}"
    script = f"{create} && {pin} && {_pip_install([*wanted, 'pytest'])}"
    if "uv.lock" in files:
        sync = shlex.join(["uv", "sync", *uv_sync_arguments(settings, extras)])
        # uv refuses a folder that is no environment yet, and empties one of another Python.
        locked = (
            f"{{ test -x {PYTHON} || uv venv --quiet --allow-existing {VENV}; }}"
            f" && {sync} && {pin} && {_pip_install(['pytest'])}"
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
    files = _names(env)
    has_ruff = files & {"ruff.toml", ".ruff.toml"} or "ruff" in _settings(env, files).get(
        "tool", {}
    )
    has_flake8 = ".flake8" in files or any(
        "[flake8]" in _text(env, name) for name in files & {"setup.cfg", "tox.ini"}
    )
    if has_flake8 and not has_ruff and not fix:
        tool, options = "flake8", f"--extend-exclude={VENV}"
    else:
        tool, options = "ruff", "check --no-cache " + ("--fix" if fix else "--no-fix")
    script = (
        f"{{ test -x {VENV}/bin/{tool} || {_pip_install([tool])}; }} && {VENV}/bin/{tool} {options}"
    )
    return _failed_install(env) or env.run(script, explanation="Run the linter")


def _failed_install(env: Environment) -> Result | None:
    """Installs if that has not been done, and returns the result only if it failed."""
    try:
        _text(env, READY)
    except Error:
        result = install(env)
        return result if result.exit_code else None
    return None


def _pip_install(requirements: list[str]) -> str:
    """A virtual environment that uv made has no pip."""
    words = shlex.join(["--constraint", PINS, *requirements])
    return (
        f"if test -x {VENV}/bin/pip; "
        f"then {PYTHON} -m pip install --quiet --disable-pip-version-check {words}; "
        f"else uv pip install --quiet --python {PYTHON} {words}; fi"
    )


def _pins(env: Environment, files: set[str]) -> str:
    """The locked versions for pip, but for those that differ from one platform to another."""
    lock = _read(env, name) if (name := python_lock_file(files)) else {}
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
        return tomllib.loads(_text(env, path))
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{path} is not valid TOML: {error}") from None


def _names(env: Environment) -> set[str]:
    """The project is in the folder where commands start."""
    return {entry.name for entry in env.list_files(env.inspect().config.folder or ".")}


def _text(env: Environment, path: str) -> str:
    return env.read(posixpath.join(env.inspect().config.folder, path))
