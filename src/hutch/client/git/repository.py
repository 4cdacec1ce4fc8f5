"""The user's repository. No command here runs a hook unless it is asked to."""

import fcntl
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hutch.client.git import project_id, ref_files
from hutch.client.git.command import git_error, run_git, start_git, turn_off
from hutch.core.config import Files
from hutch.core.environments import Base, Identity
from hutch.core.streams import Progress
from hutch.errors import Error, InvalidInput, NotFound, Unavailable

_SETTINGS_SECONDS = 1
_QUIET_WAIT_SECONDS = 1
_COMMAND = re.compile("[a-z][a-z0-9-]*")
"""Neither an option before the command nor the setting that follows `-c` has this form."""
# These change no ref and no index, so they need not wait for the config to be read.
_NEVER_RUN_HOOKS = frozenset(
    (
        *("cat-file", "config", "diff-tree", "for-each-ref", "hash-object", "merge-base"),
        *("log", "mktree", "rev-list", "rev-parse", "unpack-objects"),
    )
)


class Repository:
    def __init__(self, root: Path, git_folder: Path, common_folder: Path, algorithm: str) -> None:
        self.root = root
        self.git_folder = git_folder
        self.common_folder = common_folder
        """The git folder that all linked worktrees share."""
        self.algorithm = algorithm
        self.prefix = ""
        """The folder that it was discovered from, as a path from `root`."""
        self.progress: Progress = lambda line: None
        """Is told of a long wait for a lock."""
        self._settings: dict[str, str] = {}
        self._settings_expire = -float("inf")

    @classmethod
    def discover(cls, path: str | os.PathLike[str]) -> Self:
        """The repository that holds a file or a folder."""
        location = Path(path).expanduser().absolute()
        if not os.path.exists(location):
            raise NotFound(f"{location} does not exist", hint="Give a path in a git repository.")
        queries = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        folder = location if location.is_dir() else location.parent
        done = run_git("rev-parse", "--path-format=absolute", *queries, folder=folder, check=False)
        if done.returncode:
            raise _discovery_error(location, done.stderr.decode(errors="replace").strip())
        *folders, algorithm = os.fsdecode(done.stdout).removesuffix("\n").split("\n")
        if len(folders) != 3:
            raise Unavailable(
                f"git's answer about {location} cannot be read",
                hint="Hutch needs git 2.38 or newer, and a path without line breaks.",
            )
        found = cls(Path(folders[0]), Path(folders[1]), Path(folders[2]), algorithm)
        if (real := folder.resolve()).is_relative_to(found.root):
            found.prefix = "/".join(real.relative_to(found.root).parts)
        return found

    @cached_property
    def id(self) -> str:
        """Shared by linked worktrees. It follows a move, and a copy whose original is gone."""
        folder, algorithm = self.common_folder, self.algorithm
        if saved := project_id.saved_id(folder, algorithm):
            return saved
        with suppress(OSError), self.locked("id"):
            chosen = project_id.saved_id(folder, algorithm) or project_id.new_id(folder, algorithm)
            project_id.save_id(folder, chosen)
            return chosen
        return project_id.derived_id(folder, algorithm)  # The repository cannot be written.

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Hold the lock of this name against other Hutch processes and other threads."""
        (folder := self.common_folder / "hutch").mkdir(exist_ok=True)
        with open(folder / f"{name}.lock", "wb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                task = "changing your checkout" if name == "checkout" else "using this project"
                line = f"waiting for another Hutch command that is {task}"
                timer = threading.Timer(_QUIET_WAIT_SECONDS, self.progress, [line])
                timer.start()
                try:
                    fcntl.flock(file, fcntl.LOCK_EX)
                finally:
                    timer.cancel()
            yield

    def save_id(self) -> None:
        project_id.save_id(self.common_folder, self.id)

    def run(
        self,
        *args: str,
        input: bytes = b"",
        check: bool = True,
        hooks: bool = False,
        variables: Mapping[str, str] = {},
    ) -> subprocess.CompletedProcess[bytes]:
        args = args if hooks else self._without_configured_hooks(args)
        return run_git(
            *args, folder=self.root, input=input, check=check, hooks=hooks, variables=variables
        )

    def git(self, *args: str, **options: Any) -> str:
        """A command's output, without the last newline. The options are those of `run`."""
        return os.fsdecode(self.run(*args, **options).stdout).removesuffix("\n")

    def fields(self, *args: str, **options: Any) -> list[str]:
        """The NUL-separated fields that a command with `-z` prints."""
        return os.fsdecode(self.run(*args, **options).stdout).split("\0")[:-1]

    def start(self, *args: str, **options: Any) -> subprocess.Popen[bytes]:
        """A command with pipes, for data of any size."""
        args = args if options.get("hooks") else self._without_configured_hooks(args)
        return start_git(*args, folder=self.root, **options)

    def _without_configured_hooks(self, args: tuple[str, ...]) -> tuple[str, ...]:
        """Since git 2.54 the config can define hooks, which `core.hooksPath` does not affect."""
        if next((word for word in args if _COMMAND.fullmatch(word)), None) in _NEVER_RUN_HOOKS:
            return args
        events = (key for key in self.settings if re.fullmatch(r"hook\..*\.event", key))
        return (*(turn_off(key.removesuffix("event") + "enabled") for key in events), *args)

    @property
    def settings(self) -> dict[str, str]:
        """Git's configuration. It is cached for a second, so that one command reads it once."""
        if time.monotonic() > self._settings_expire:
            entries = (entry.partition("\n") for entry in self.fields("config", "--list", "-z"))
            self._settings = {key: value if newline else "true" for key, newline, value in entries}
            self._settings_expire = time.monotonic() + _SETTINGS_SECONDS
        return self._settings

    def is_set(self, key: str) -> bool:
        return self.settings.get(key, "").lower() not in ("", "false", "no", "off", "0")

    def identity(self) -> Identity:
        def configured(part: str) -> str | None:
            text = os.environ.get(f"GIT_AUTHOR_{part.upper()}") or self.settings.get(
                f"author.{part}"
            )
            text = text or self.settings.get(f"user.{part}")
            return text and os.fsencode(text).decode(errors="replace")

        login = os.environ.get("USER") or "hutch"
        email = configured("email") or os.environ.get("EMAIL") or f"{login}@localhost"
        return Identity(configured("name") or login, email)

    def resolve(self, ref: str) -> str | None:
        """The commit that a ref names."""
        if "\0" in ref:
            return None
        if ref == "HEAD" and (commit := ref_files.read_head(self.git_folder, self.common_folder)):
            return commit
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        return self.git(*verify, f"{ref}^{{commit}}", check=False) or None

    def branch(self) -> str | None:
        """The current branch."""
        with suppress(OSError):
            head = (self.git_folder / "HEAD").read_text(errors="replace").strip()
            # With reftable, this file is only a placeholder.
            if not head.endswith("/.invalid"):
                return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else None
        return self.git("symbolic-ref", "--quiet", "--short", "HEAD", check=False) or None

    def refs(self, *patterns: str) -> dict[str, str]:
        if found := ref_files.read_refs(self.common_folder, patterns):
            return found
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in listed.split("\n") if line)

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer, check=False).returncode == 0

    def base(self, ref: str = "HEAD") -> Base:
        """The commit that an environment would start from."""
        if not isinstance(ref, str):
            raise InvalidInput(f"a ref is text, not {type(ref).__name__}")
        commit = self.resolve(ref)
        if commit is None and ref not in ("HEAD", self.branch()):
            raise NotFound(
                f"{ref!r} is not a commit in this repository",
                hint="Give a branch, a tag or a commit's id; `git branch --all` lists branches.",
            )
        name = (self.branch() or ref) if ref == "HEAD" else ref
        commit = commit or self.internal_commit(
            self.git("mktree"), message="Start from an empty repository"
        )
        return Base(name, commit)

    def internal_commit(
        self, tree: str, *parents: str, message: str = "Bookkeeping", when: int = 0
    ) -> str:
        """A commit for Hutch's own use. It is never signed, and its id depends on no clock."""
        signature = f"Hutch <hutch@localhost> {when} +0000"
        header = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        text = "\n".join(
            [*header, f"author {signature}", f"committer {signature}", "", message, ""]
        )
        return self.git("hash-object", "-w", "-t", "commit", "--stdin", input=os.fsencode(text))

    def uncommitted(self) -> list[str]:
        """The lines of `git status --porcelain`."""
        status = ("-c", "core.quotePath=false", "status", "--porcelain", "--untracked-files=normal")
        listed = self.run("--no-optional-locks", *status).stdout
        return listed.decode(errors="backslashreplace").split("\n")[:-1]

    def included_files(self, files: Files) -> list[str]:
        """The untracked files that `files.include` names, except hidden ones."""
        if not files.include:
            return []
        from hutch.core.patterns import Patterns  # Kept out of every command's start.

        hidden = Patterns(files.hidden)
        rules = (f"--exclude={glob}" for glob in Patterns(files.include).globs)
        found = self.fields("ls-files", "-z", "--others", "--ignored", *rules)
        return [path for path in found if not path.endswith("/") and not hidden.matches(path)]


def _discovery_error(location: Path, stderr: str) -> Error:
    # Git's message may be in the user's language, so the folders are checked too.
    folders = (location, *location.parents)
    has_git_folder = any((each / name).exists() for each in folders for name in (".git", "HEAD"))
    top = next((each for each in folders if (each / ".git").exists()), None)
    if top and (top / ".git").is_file() and "not a git repository" in stderr:
        return NotFound(
            f"{top} is a worktree of a repository that was moved or deleted",
            hint=f"In the moved repository, run `git worktree repair {shlex.quote(str(top))}`.",
        )
    if not has_git_folder or "not a git repository" in stderr:
        return NotFound(f"{location} is not in a git repository; go to one, or run `git init`")
    if "work tree" in stderr:
        return NotFound(
            f"{location} is not in a work tree",
            hint="Go to a checkout; `git worktree add` makes one.",
        )
    return git_error(stderr.encode())
