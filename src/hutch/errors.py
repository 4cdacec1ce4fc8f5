"""Errors that say what went wrong and what to do next. They cross the wire by name."""

import errno


class Error(Exception):
    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InvalidInput(Error):
    """An argument has the wrong type or form."""


class NotFound(Error):
    """No such environment, step, file, process or ref."""


class AlreadyExists(Error):
    """The name is taken."""


class ConfigError(Error):
    """A config file cannot be read or used."""


class Untrusted(Error):
    """Something needs `hutch trust` first."""


class Refused(Error):
    """A bound or a scope forbids it."""


class OverBudget(Refused):
    """A budget is spent."""


class Paused(Refused):
    """The user has paused the environment."""


class SecretsNeeded(Error):
    """The worker does not hold the environment's secrets; the client supplies them and retries."""


class SetupFailed(Error):
    """A `setup` or `install` command, or a service, failed."""


class UnmergedWork(Error):
    """Deleting would lose work that the user has not merged or applied."""


class Conflict(Error):
    """Git could not combine two changes."""


class ChecksFailed(Error):
    """The merged files fail one of the project's checks, so nothing was merged."""


class ChecksNotRun(Error):
    """One of the project's checks could not run, so nothing was merged."""


class Unavailable(Error):
    """A runtime, runner, registry or kernel feature is missing or out of reach."""


class Disconnected(Unavailable):
    """The stream to the worker ended."""


class Cancelled(Error):
    """The other side gave up the call."""


class Damaged(Error):
    """Stored data is unreadable, or has a newer format."""


class FileError(Error):
    """Something is wrong with a path in an environment. `errno` is the number for an `OSError`."""

    errno = errno.EIO


class FileNotFound(NotFound, FileError):
    """The environment has nothing at the path."""

    errno = errno.ENOENT


class IsAFolder(InvalidInput, FileError):
    """The path names a folder, and a file is needed."""

    errno = errno.EISDIR


class NotAFolder(InvalidInput, FileError):
    """The path, or a part of it, names a file where a folder is needed."""

    errno = errno.ENOTDIR


class FileExists(InvalidInput, AlreadyExists, FileError):
    """A folder cannot be made, because something else has its name."""

    errno = errno.EEXIST


class PermissionDenied(Refused, FileError):
    """The path is read-only, or its mode bits keep the given user out."""

    errno = errno.EACCES


class TooLarge(InvalidInput, FileError):
    """The file is larger than the limit for reading it."""

    errno = errno.EFBIG


def error_named(name: str) -> type[Error]:
    """The class for a name from the wire. Only classes of this module can be chosen."""
    kind = globals().get(name)
    return kind if isinstance(kind, type) and issubclass(kind, Error) else Error
