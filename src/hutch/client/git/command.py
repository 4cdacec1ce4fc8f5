"""Running git. Every git process on the user's side starts here, in a repository or outside one."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from hutch.errors import Error, InvalidInput, Unavailable

# Set when Hutch is called from a hook or an alias; they would point git at another repository.
_LOCATION_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX")
)
_SETTINGS = (
    *("-c", "core.fsmonitor=false"),
    *("-c", "submodule.recurse=false"),
    *("-c", "reftable.lockTimeout=5000"),
)
_FALSE = "HUTCH_GIT_FALSE"
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


class GitFailed(Error):
    """One of git's commands failed. The message is git's own."""


def run_git(
    *args: str,
    folder: str | Path = ".",
    input: bytes = b"",
    check: bool = True,
    hooks: bool = False,
    variables: Mapping[str, str] = {},
    timeout: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run git to its end. With `check`, a failure raises `GitFailed`. Hooks run only if asked."""
    with start_git(*args, folder=folder, hooks=hooks, variables=variables) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Unavailable(f"git gave no answer within {timeout} s") from None
    if check and process.returncode:
        raise git_error(stderr or stdout)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def start_git(
    *args: str,
    folder: str | Path = ".",
    hooks: bool = False,
    variables: Mapping[str, str] = {},
    stdout: int | IO[bytes] = subprocess.PIPE,
    stderr: int | IO[bytes] = subprocess.PIPE,
) -> subprocess.Popen[bytes]:
    """Start git with pipes, for data of any size."""
    env = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    env[_FALSE] = "false"
    argv = ["git", "-C", str(folder), *_SETTINGS, *(() if hooks else _NO_HOOKS), *args]
    try:
        return subprocess.Popen(
            argv, env=env | dict(variables), stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
        )
    except FileNotFoundError:
        raise Unavailable("git is not installed", hint="Install git 2.38 or newer.") from None
    except ValueError:
        raise InvalidInput("a name or a path holds a null character") from None


def turn_off(key: str) -> str:
    """An option that sets a key to false. Unlike `-c`, it takes a key with an equals sign."""
    return f"--config-env={key}={_FALSE}"


def git_version() -> str:
    """Such as `2.39.5`; empty if git does not say. Raises `Unavailable` if it is not installed."""
    output = run_git("--version", folder="/", check=False).stdout
    return output.decode(errors="replace").strip().removeprefix("git version ")


def git_error(stderr: bytes) -> GitFailed:
    text = stderr.decode(errors="replace").strip()
    return GitFailed("git: " + re.sub(r"^(fatal|error): ", "", text, flags=re.MULTILINE))
