"""State folders that leave nothing behind."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hutch.client.connection.workers import Workers


@contextmanager
def scratch_home():
    """A value for HUTCH_HOME. Its worker is stopped and its files are removed afterwards."""
    with open_folder("test") as folder:
        try:
            yield folder / "home"
        finally:
            # Otherwise the link spends up to 20 s on a last fetch into the tests' repositories.
            shutil.rmtree(folder / "home/link/projects", ignore_errors=True)
            Workers(folder / "home").stop()


@contextmanager
def open_folder(purpose):
    """A scratch folder that every user can enter, with a path that is short enough for sockets."""
    folder = Path(tempfile.mkdtemp(prefix=f"hutch-{purpose}-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_folder(folder)


def remove_folder(folder):
    """Also removes what containers made under the user's subordinate ids."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        as_root = ["unshare", "--map-auto", "--map-root-user"] if os.getuid() else []
        subprocess.run([*as_root, "rm", "-rf", folder], check=False)
