"""A scratch project's own repository, in which its diffs are worked out."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hutch.client.git import project_id
from hutch.client.git.command import run_git
from hutch.client.git.repository import Repository
from hutch.core.scratch import UNNAMED

_REMOVE_AT_END_OF_INPUT = 'read -r _; rm -rf -- "$1/scratch/$2" "$1/grants/"*".$3.json"'
_SETTINGS = (
    "[user]\n\tname = Hutch\n\temail = hutch@localhost\n[core]\n\texcludesFile = /dev/null\n"
)
_SECONDS_TO_LOCK = 60


def open_repository(home: Path, project: str) -> Repository:
    """It has one empty commit, and is made if need be."""
    root = _folder(home, project)
    if not (root / ".git").exists():
        # Another process may be making the same one.
        draft = Path(tempfile.mkdtemp(dir=root))
        try:
            _initialise(draft, project)
            with suppress(OSError):
                (draft / ".git").rename(root / ".git")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Repository(root, root / ".git", root / ".git", "sha1")


class Remover:
    """Removes a project's files from the state folder when told to, or when this process dies."""

    def __init__(self, home: Path, project: str) -> None:
        _remove_abandoned(home)
        self._process = _start_remover(home, project)
        self._lock = os.open(_folder(home, project), os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def remove(self) -> None:
        # A line, since a child that this process forked would hold the pipe open.
        self._process.communicate(b"\n")
        os.close(self._lock)


def _folder(home: Path, project: str) -> Path:
    home.mkdir(0o700, parents=True, exist_ok=True)
    (folder := home / "scratch" / project).mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _initialise(root: Path, project: str) -> None:
    run_git("init", "-q", "--template=", "--object-format=sha1", "-b", "main", folder=root)
    git_folder = root / ".git"
    with (git_folder / "config").open("a") as file:
        file.write(_SETTINGS)
    repository = Repository(root, git_folder, git_folder, "sha1")
    commit = repository.internal_commit(repository.git("mktree"), message="Start from an image")
    repository.git("update-ref", "HEAD", commit)
    project_id.save_id(git_folder, project)


def _start_remover(home: Path, project: str) -> subprocess.Popen[bytes]:
    arguments = (str(home), project, project.encode().hex())
    return subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, "hutch-scratch", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.pathsep.join([*os.get_exec_path(), os.defpath])},
        start_new_session=True,
    )


def _remove_abandoned(home: Path) -> None:
    """Those whose remover died with their owner, as in a power cut."""
    for folder in (home / "scratch").glob(f"{UNNAMED}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _SECONDS_TO_LOCK:
                lock = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _start_remover(home, folder.name).communicate()
                finally:
                    os.close(lock)
