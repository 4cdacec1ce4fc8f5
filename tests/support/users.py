"""A user who is not root, whoever runs the tests."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import installs
from tests.support.cache import MACHINE_VARIABLES
from tests.support.commands import run_command
from tests.support.homes import open_folder
from tests.support.namespaces import Namespaces
from tests.support.repos import Repo, fill

NAME, UID = "hutch-tester", 47_000


def network_variables():
    """How this machine reaches its package mirrors."""
    marks = ("PROXY", "CERT", "CA_BUNDLE", "CAINFO", "INDEX_URL", "NPM_CONFIG_REGISTRY")
    return {
        name: value
        for name, value in MACHINE_VARIABLES.items()
        if any(mark in name.upper() for mark in marks)
    }


def add_account(namespaces, home):
    """Make up an account with subordinate ids, which exists in these namespaces alone."""
    home.mkdir(mode=0o700)
    os.chown(home, UID, UID)
    namespaces.extend_file("/etc/passwd", f"{NAME}:*:{UID}:{UID}::{home}:/bin/sh")
    namespaces.extend_file("/etc/group", f"{NAME}:x:{UID}:")
    for path in ("/etc/subuid", "/etc/subgid"):
        namespaces.replace_file(path, f"{NAME}:1500000:65536\n")


class User:
    def __init__(self, folder, become):
        self.home = folder / "home"
        self.hutch = installs.install(folder / "venv", installs.wheel())
        self.python = self.hutch.with_name("python")
        self.variables = {
            **network_variables(),
            "HOME": str(self.home),
            "HUTCH_HOME": str(self.home / "state"),
            "HUTCH_SYNC": "0",
            "LANG": "C.UTF-8",
            "PATH": "/usr/local/bin:/usr/bin:/bin",
        }
        self._become = become

    def command(self, argv, cwd=None, env=None):
        """The words that run `argv` as this user, with this user's variables and `env`."""
        variables = [f"{name}={value}" for name, value in (self.variables | (env or {})).items()]
        start = ["env", "-i", f"--chdir={cwd or self.home}", *variables]
        return [*self._become, *start, *map(str, argv)]

    def run(self, argv, *, cwd=None, env=None, **options):
        return run_command(self.command(argv, cwd, env), **options)

    def cli(self, *args, **options):
        return self.run([self.hutch, *args], **options)

    def give(self, source):
        """A copy of a file or a folder that this user owns."""
        folder = Path(tempfile.mkdtemp(dir=self.home))
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)
        self.own(folder)
        return folder / source.name

    def own(self, path):
        run_command(["chown", "-Rh", f"--reference={self.home}", path])

    def repo(self, name="repo", source=None):
        """A new repository, of the folder `source` or like the fixture `repo`."""
        path = Path(tempfile.mkdtemp(dir=self.home), name)
        shutil.copytree(source, path) if source else path.mkdir()
        self.own(path.parent)
        repo = _UsersRepo(self, path)
        repo.commit("Start") if source else fill(repo)
        return repo


class _UsersRepo(Repo):
    def __init__(self, user, path):
        self._user = user
        super().__init__(path)

    def git(self, *args, **options):
        return self._user.run(["git", *args], cwd=self.path, **options).stdout.removesuffix("\n")

    def cli(self, *args, **options):
        return self._user.cli(*args, cwd=self.path, **options)

    def trust(self):
        self.cli("trust", "--yes")

    def write(self, name, contents):
        path = super().write(name, contents)
        self._user.own(self.path / Path(name).parts[0])
        return path


@contextmanager
def ordinary_user():
    with ExitStack() as stack:
        folder = stack.enter_context(open_folder("user"))
        if os.getuid():
            (folder / "home").mkdir()
            become = []
        else:
            namespaces = stack.enter_context(Namespaces(folder))
            add_account(namespaces, folder / "home")
            ids = [f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
            become = namespaces.command(["setpriv", *ids])
        user = User(folder, become)
        stack.callback(user.cli, "worker", "stop")
        yield user
