"""Checking what Hutch needs, on the user's side and on the worker's."""

import re
import shutil
from contextlib import closing
from pathlib import Path

from hutch.client.config import load_config
from hutch.client.connection.workers import Workers
from hutch.client.git.command import git_version
from hutch.client.git.repository import Repository
from hutch.client.runners.fixes import adapt_fix
from hutch.errors import Error
from hutch.util.user_dirs import state_folder
from hutch.wire.messages.worker import Diagnose, Finding

_MIN_GIT_VERSION = (2, 38)


def diagnose(runner: str | None = None) -> list[Finding]:
    """Works outside a repository too."""
    findings = [_check_git()]
    try:
        repository = Repository.discover(Path.cwd())
    except Error:
        repository = None
    if repository:
        try:
            runner = runner or load_config(repository, state_folder(), repository.prefix).runner
            findings.append(Finding("config", True, "readable and trusted"))
        except Error as error:
            findings.append(Finding("config", False, error.message, error.hint))
    with closing(Workers(state_folder())) as workers:
        try:
            worker = workers.place(runner)
            reported = workers.connection(worker).call(Diagnose())
            findings += (adapt_fix(worker, each) for each in reported)
        except Error as error:
            findings.append(Finding("worker", False, error.message, error.hint))
    skopeo = shutil.which("skopeo")
    detail = skopeo or "images cannot be pulled from or pushed to a registry"
    return [*findings, Finding("skopeo", bool(skopeo), detail, "Install `skopeo`.", required=False)]


def _check_git() -> Finding:
    if not shutil.which("git"):
        return Finding("git", False, "not on PATH", "Install `git`.")
    version = git_version()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_GIT_VERSION:
        detail = f"{version or 'an unknown version'} cannot merge or apply"
        return Finding(
            "git", False, detail, "Install git {}.{} or newer.".format(*_MIN_GIT_VERSION)
        )
    return Finding("git", True, version)
