"""Calls that move git objects between the user's repository and a worker, and that read records."""

from typing import Literal

from msgspec import Struct

from hutch.core.environments import Base, ObjectId
from hutch.core.records import LeftOut, Step
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest

RefNamespace = Literal["base", "work", "submodule"]
"""Where sent objects go. Those of `base` and `submodule` can be shown to environments."""


class KnownCommits(Struct, frozen=True, kw_only=True):
    has_commit: bool
    has_dirty: bool
    bases: list[ObjectId] = []
    """Commits that are held with their history, newest first."""
    shallow: list[ObjectId] = []
    """Commits that are held without their parents."""


class NegotiateUpload(Request[KnownCommits], frozen=True, kw_only=True):
    """Ask what the worker has already of the commits that the client is about to send."""

    project: str
    commit: ObjectId
    dirty: ObjectId | None = None
    excludes: bytes | None = None
    """The user's own ignore rules, which no commit holds."""


class SendPack(Request[None], frozen=True, kw_only=True):
    """The client sends a pack's index, then the pack, with what the worker lacks of `tip`."""

    project: str
    namespace: RefNamespace
    tip: ObjectId | None
    """None for objects that need no ref, such as those of tags."""
    index_size: int = 0
    gitlink: ObjectId | None = None
    """For a submodule: the commit whose tree `tip` is."""
    shallow: list[ObjectId] = []


class SharedBranches(Struct, frozen=True):
    """Which of the user's branches an environment is shown, besides the default one."""

    own: str
    globs: tuple[str, ...]


class Tag(Struct, frozen=True, array_like=True):
    oid: ObjectId
    target: ObjectId


class CheckOrigin(Request[Literal["absent", "stale", "current"]], frozen=True, kw_only=True):
    """Whether the remote `origin` inside was made from refs with this stamp."""

    project: str
    shown: SharedBranches
    stamp: str
    start: ObjectId | None = None
    """An uploaded commit that an environment is about to start from. Its tags are shown too."""


class UpdateOrigin(Request[list[Tag]], frozen=True, kw_only=True):
    """The branches are uploaded already. The answer lists tags to upload before asking again."""

    project: str
    shown: SharedBranches
    stamp: str
    branches: dict[str, ObjectId]
    has_default: bool
    """Whether the first of those is the default branch."""
    tags: dict[str, Tag]
    start: ObjectId | None = None


class AdvanceOrigin(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Where files are hidden: the user's branch is at this commit, which is uploaded already."""

    commit: ObjectId


class MissingContent(Struct, frozen=True):
    """What a commit points to but does not hold, by path."""

    submodules: dict[bytes, ObjectId]
    large_files: dict[bytes, ObjectId]
    held: KnownCommits
    """The commits of submodules that need not be sent again."""


class ListMissingContent(Request[MissingContent], frozen=True, kw_only=True):
    project: str
    commit: ObjectId


class SendLargeFile(Request[None], frozen=True, kw_only=True):
    """The client sends the contents of a Git LFS file."""

    project: str
    digest: ObjectId


class Tips(Struct, frozen=True, kw_only=True):
    commit: ObjectId
    record: ObjectId
    base: Base
    large_files: list[ObjectId] = []
    """The Git LFS files that the sent commits bring."""


class FetchPack(EnvironmentRequest[Tips], frozen=True, kw_only=True):
    """Sends a pack of the branch and the records, unless the client has both."""

    has: list[ObjectId] = []
    has_bases: bool = True
    """Whether the client still has the commits that it sent."""
    flush: bool = False
    """Record what running commands have written first."""


class FetchStepCommit(EnvironmentRequest[list[str]], frozen=True, kw_only=True):
    """Sends a pack of a commit that the branch has left, if the worker has it.

    Returns the digests of its Git LFS files.
    """

    commit: str


class FetchLargeFile(Request[None], frozen=True, kw_only=True):
    project: str
    digest: ObjectId


class ReadSteps(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends a `Step` item for each of `first` to `last`. A bad record has the kind `unreadable`."""

    first: int = 0
    last: int | None = None
    is_leaving: bool = False
    """They leave the machine, so the credentials of included files are masked too."""


class ReadAttachment(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Sends the attachment as data: none, if the step has no such attachment."""

    step: int
    name: str


class ListLeftOut(EnvironmentRequest[dict[int, list[LeftOut]]], frozen=True):
    """The changes in the workspace that the branch does not hold, by the number of their step."""

    is_leaving: bool = False
    """As in `ReadSteps`."""


class PrivateWork(Struct, frozen=True):
    kind: str
    """Such as `stash`, `branch` or `worktree`; `submodule` for one with commits or a stash."""
    name: str

    @property
    def text(self) -> str:
        return f"{'commits in ' * (self.kind == 'submodule')}the {self.kind} {self.name}"


class ListPrivateWork(EnvironmentRequest[list[PrivateWork]], frozen=True):
    """What only the .git inside holds, as of the last step. Never waits, and records nothing."""


class OpenConflicts(Struct, frozen=True, kw_only=True):
    marked: list[str] = []
    """Files that still have conflict markers."""
    unmarked: list[str] = []
    """Conflicts that leave no markers, as in a binary file or one that a side deleted."""
    is_rebasing: bool = False
    """A rebase has commits left to apply, so the files lack their changes."""


class ListConflicts(EnvironmentRequest[OpenConflicts], frozen=True, kw_only=True):
    commit: ObjectId
    """The branch's commit that is asked about."""


class OwnCommitIds(Struct, frozen=True):
    commits: list[ObjectId]
    """Oldest first, without merges."""
    large_files: list[ObjectId]


class FetchOwnCommits(EnvironmentRequest[OwnCommitIds], frozen=True, kw_only=True):
    """Sends a pack of the commits that were made inside. Refused if one of them breaks a bound."""

    commit: ObjectId
    """The branch's commit that they belong to."""
    allow_secrets: bool = False
    """Whether they may hold the credentials of included files."""


class Sync(StepRequest[Step | None], frozen=True, kw_only=True):
    """Take a merge that the client has made. The answer is None if the branch has moved since."""

    ref: str
    ours: ObjectId
    theirs: ObjectId
    merged: ObjectId
    conflicts: list[str] = []
    stages: bytes = b""
    """The versions of the files in conflict, as `git ls-files --unmerged -z` lists them."""
    is_branch: bool = False
    """Whether `ref` is a branch, and so has a name under `origin/` inside."""
    rebase: bool = False
    """Rebase instead. Only the hidden files are then taken from `merged`."""
