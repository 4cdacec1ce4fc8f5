"""Git repositories to work on."""

import os
from pathlib import Path

import hutch
from hutch.sdk.trust import TrustReview
from tests.support.cache import run
from tests.support.commands import run_hutch


class Repo:
    def __init__(self, path, *init_options):
        """Make an empty repository on the branch `main`."""
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main", *init_options)
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")

    def git(self, *args, **options):
        """Git's output, without the last newline."""
        return run("git", *args, cwd=self.path, env=os.environ, **options).removesuffix("\n")

    def write(self, name, contents):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, message="Change files"):
        """Commit everything, and return the commit's id."""
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message", message)
        return self.git("rev-parse", "HEAD")

    def configure(self, toml, trust=True):
        """Commit `.hutch/config.toml`, and trust it as the user would."""
        self.write(".hutch/config.toml", toml)
        self.commit("Configure Hutch")
        if trust:
            self.trust()

    def trust(self):
        """What `hutch trust --yes` does, without the start of a process."""
        with hutch.open(self.path) as project:
            TrustReview(project).report(accept=True)

    def cli(self, *args, **options):
        return run_hutch(*args, cwd=self.path, **options)


def small_repo(path):
    return fill(Repo(path))


def fill(repo):
    repo.write("README.md", "# Sample\n")
    repo.write("src/app.py", 'print("hello")\n')
    repo.write(".gitignore", "*.log\n.venv/\n__pycache__/\nnode_modules/\n")
    repo.commit("Start")
    return repo
