"""State folders that leave nothing behind."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hutch.client.connection.workers import Workers
from hutch.sdk.daemons import stop_fork_servers
from hutch.util.files import write_atomically

_mirrors = {}
"""What pip, npm and apt told earlier homes, by file name. Asking them takes 2 s of CPU."""
_open_homes = set()


@contextmanager
def scratch_home():
    """A value for HUTCH_HOME. Its worker is stopped and its files are removed afterwards."""
    with open_folder("test") as folder:
        home = folder / "home"
        _remember_mirrors()
        _restore_mirrors(home)
        _open_homes.add(home)
        try:
            yield home
        finally:
            _remember_mirrors()
            _open_homes.remove(home)
            # Otherwise the link spends up to 20 s on a last fetch into the tests' repositories.
            shutil.rmtree(home / "link/projects", ignore_errors=True)
            stop_fork_servers(home)
            Workers(home).stop()


def _remember_mirrors():
    for home in _open_homes:
        _mirrors.update({file.name: file.read_bytes() for file in home.glob("mirrors/*.json")})


def _restore_mirrors(home):
    """Each file is named for the settings that it holds for, so other settings still ask."""
    for name, contents in _mirrors.items():
        home.mkdir(mode=0o700, exist_ok=True)
        write_atomically(home / "mirrors" / name, contents, parents=True)


@contextmanager
def open_folder(purpose):
    """A scratch folder that every user can enter, with a path that is short enough for sockets."""
    folder = Path(tempfile.mkdtemp(prefix=f"hutch-{purpose}-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        # Removing mostly waits for the disk. That would disturb a benchmark, but no test.
        remove_folder(folder, wait="PYTEST_CURRENT_TEST" not in os.environ)


def remove_folder(folder, wait=True):
    """Also removes what containers made under the user's subordinate ids."""
    script = 'rm -rf "$0" || unshare --map-auto --map-root-user rm -rf "$0"'
    argv = ["setsid", "--wait" if wait else "--fork", "sh", "-c", script, folder]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(argv, cwd="/", env={"PATH": os.defpath}, check=False, **quiet)
