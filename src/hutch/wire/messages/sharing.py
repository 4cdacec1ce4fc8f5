"""Calls that keep secrets out of what is handed over.

Here the credentials in `files.include` files count as secrets too.
"""

from msgspec import Struct

from hutch.core.config import Config
from hutch.core.environments import ObjectId
from hutch.wire.messages.base import EnvironmentRequest


class HeldSecret(Struct, frozen=True, kw_only=True):
    name: str
    """Such as `the secret TOKEN` or `API_KEY from .env`."""
    path: bytes | None
    """The file that holds it, with any secret in its name masked. None for a commit's message."""
    is_current: bool
    """Whether the last commit holds it, and not only an earlier one."""


class FindSecrets(EnvironmentRequest[list[HeldSecret]], frozen=True, kw_only=True):
    """Looks in the branch up to `commit`, and in the user's uncommitted work below it."""

    commit: ObjectId
    is_leaving: bool = False
    """Whether the work leaves the machine. The worker must then hold every secret."""


class Scrub(EnvironmentRequest[None], frozen=True):
    """The client sends data, and gets it back with the secrets masked."""


class ScrubbedRecords(Struct, frozen=True, kw_only=True):
    record: ObjectId
    config: Config


class FetchScrubbedRecords(EnvironmentRequest[ScrubbedRecords], frozen=True, kw_only=True):
    """Sends a pack of a copy of the records, if any holds a secret. Each call gives the same."""

    record: ObjectId
