"""Other releases of Hutch, whose workers and links this one must replace."""

import shutil
import subprocess
import sys

from tests.support.cache import CHECKOUT, cached
from tests.support.commands import run_command

PROTOCOL_1 = "6e0e261"
"""The last commit that spoke protocol 1."""


class Release:
    def __init__(self, source):
        self.source = source

    @property
    def argv(self):
        main = "from hutch.cli.main import main; main()"
        return ["env", f"PYTHONPATH={self.source}", sys.executable, "-c", main]

    def cli(self, *args, **options):
        return run_command([*self.argv, *args], **options)


def next_release(folder):
    """This source under another version."""
    shutil.copytree(CHECKOUT / "src/hutch", folder / "hutch")
    (folder / "hutch/core/version.py").write_text('VERSION = "999.0"\n')
    return Release(folder)


def earlier_release(folder, *, store_format=1):
    """Protocol 1 from git's history. A checkout without the history gets `next_release`.

    With a later `store_format`, it accepts a store that this release has made.
    """
    argv = ["git", "-C", CHECKOUT, "archive", PROTOCOL_1, "src"]
    if (archive := subprocess.run(argv, capture_output=True)).returncode:
        return next_release(folder)

    def unpack(path):
        path.mkdir()
        subprocess.run(["tar", "-x"], cwd=path, input=archive.stdout, check=True)
        stamp = path / "src/hutch/worker/upkeep/stamp.py"
        stamp.write_text(stamp.read_text().replace("\nFORMAT = 1", f"\nFORMAT = {store_format}"))

    # Tests share its bytecode.
    return Release(cached(f"release-{PROTOCOL_1}-{store_format}", unpack) / "src")
