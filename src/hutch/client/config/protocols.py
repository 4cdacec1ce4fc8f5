"""What this package needs to know of a project, so that it need not import git or connections."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class Checkout(Protocol):
    @property
    def root(self) -> Path: ...

    @property
    def id(self) -> str:
        """Names the file that records what the user trusts in this repository."""


class ConfigurableProject(Protocol):
    @property
    def repository(self) -> Checkout: ...

    @property
    def folder(self) -> str:
        """Where the search for the config begins, as a path from the repository's top."""

    @property
    def home(self) -> Path:
        """Hutch's state folder."""

    @property
    def progress(self) -> Callable[[str], object]: ...
