"""What is slow to make or download is made once, and shared by every test process."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

# Taken before any fixture moves HOME or XDG_CONFIG_HOME: pip and npm keep their mirrors there.
MACHINE_VARIABLES = dict(os.environ)


def cache_folder():
    name = "hutch-test-cache" + (f"-{os.getuid()}" if os.getuid() else "")
    folder = Path(os.environ.get("HUTCH_TEST_CACHE") or Path(tempfile.gettempdir(), name))
    folder.mkdir(parents=True, exist_ok=True)
    assert folder.stat().st_uid == os.getuid(), f"{folder} is another user's; set HUTCH_TEST_CACHE"
    return folder.absolute()


@contextmanager
def locked(name):
    with open(cache_folder() / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, make):
    """The file or folder `name`. If it is not whole yet, `make(path)` creates it."""
    path = cache_folder() / name
    done = path.with_name(f".{name}.done")
    with locked(name):
        if not (done.exists() and path.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            make(path)
            done.touch()
    return path


def run(*argv, **options):
    """A program's output. Its failure fails the test, with all that it said."""
    options.setdefault("env", MACHINE_VARIABLES)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    words = [str(word) for word in argv]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{words} ended with {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def program(name):
    """The path of a system program, which an ordinary user's PATH may leave out."""
    found = shutil.which(name, path=f"{MACHINE_VARIABLES['PATH']}:/usr/sbin:/sbin")
    assert found, f"{name} is not installed; scripts/test installs it"
    return found
