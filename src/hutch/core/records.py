"""The record of a step. Its JSON form is both what git stores and what `log --json` prints."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self, TypedDict

from msgspec import Struct

from hutch.core.comments import Comment

ChangeKind = Literal["added", "modified", "deleted"]

MOST_LISTED = 10_000
"""Entries kept in each list of a record; `Step.omitted` counts the rest."""


class _OpenEnum(StrEnum):
    """Also accepts values that it does not list, such as those that a later release writes."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper(), value
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[type[Self], tuple[str]]:
        # Early releases of Python 3.11 pickle by name, which an unlisted value does not have.
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return repr(self.value)


class StepKind(_OpenEnum):
    CREATE = "create"
    COMMAND = "command"
    WRITE = "write"
    EDIT = "edit"
    DELETE = "delete"
    COPY = "copy"
    BACKGROUND = "background"
    """The start or the end of a background command, or what it wrote in between."""
    TERMINAL = "terminal"
    FORK = "fork"
    REWIND = "rewind"
    SYNC = "sync"
    CONFIG = "config"
    SERVICE = "service"
    MODEL = "model"
    MESSAGE = "message"
    CHECK = "check"
    """The results of checks, which ran in another environment."""
    PULL = "pull"
    RECOVERY = "recovery"
    UNREADABLE = "unreadable"
    """Never stored. A placeholder for a record that is damaged or has a newer format."""


class Actor(_OpenEnum):
    USER = "user"
    AGENT = "agent"
    """An agent program, over MCP or running inside."""
    MODEL = "model"
    """Hutch's own model loop."""
    BACKGROUND = "background"
    """Background commands, when no single agent started them."""
    UNKNOWN = "unknown"
    """The actor of an unreadable record."""


class EndedBy(_OpenEnum):
    """Why a command ended, when it did not exit by itself."""

    TIMEOUT = "timeout"
    CANCEL = "cancel"
    STOP = "stop"
    """The user or an agent stopped it, or the worker shut down."""
    MEMORY = "memory"
    DISK = "disk"
    BUDGET = "budget"


class LeftOutReason(_OpenEnum):
    RESERVED_NAME = "reserved_name"
    IN_SUBMODULE = "in_submodule"
    PROTECTED = "protected"
    """The path is hidden or read-only."""
    TOO_LARGE = "too_large"
    WRONG_ENCODING = "wrong_encoding"
    SECRET = "secret"
    UNKNOWN = "unknown"


class LeftOut(Struct, frozen=True, omit_defaults=True):
    """A change in the workspace that `git add` would take, but that the commit does not hold."""

    path: str
    """Relative to the workspace. Bytes that are not UTF-8 are written `\\xNN`."""
    reason: LeftOutReason
    detail: str = ""
    """The submodule's path, the size limit or the expected encoding, depending on the reason."""
    unlisted: int = 0
    """How many further paths with this reason and detail the record does not list."""


class Ignored(TypedDict):
    """Files that a step wrote in the workspace, and that stay out of git by an ignore rule."""

    path: str
    """A file, or a folder that ends in `/`. Empty for all those that the list has no room for."""
    files: int


class StepDetails(TypedDict, total=False):
    """Facts that only some kinds of step have. Each docstring starts with those kinds."""

    title: str
    """create: the environment's title."""
    base_commit: str
    """create: the commit that the environment started from."""
    config: dict[str, Any]
    """create, config: the whole config, as plain data: a masked secret can make it invalid."""
    install_skipped: bool
    """create: `install` was left out. If it failed instead, the step has its exit code."""
    install_reused: bool
    """create: `install` did not run, and the step has the files of an earlier run."""
    image: str
    """create, config, service: the id of the image."""
    image_name: str | None
    """config: the image's name as it was given."""
    rebuilt: bool
    """config: false if only variables changed, so that every file was kept. Absent means true."""
    features: Sequence[dict[str, Any]]
    """config: the new dev container features, if they have changed."""
    setup: Sequence[str]
    """config: the new set-up commands."""
    variables: dict[str, str]
    """command, background, terminal: extra environment variables. config: the new ones."""
    bounds: dict[str, Any]
    """config: the changed section, `network` or `budget`, under its name."""
    cwd: str
    """command, background, terminal: the working directory, if one was given or kept."""
    user: str
    """command, background, terminal: the user, if one was given."""
    persistent: bool
    """command, background, terminal: whether it started from the kept folder and variables."""
    folder: str
    """command: where the next persistent command starts, unless that is the working folder."""
    left_running: Sequence[str]
    """command, background, terminal: the names of the processes that it left behind."""
    terminal: Sequence[int]
    """background: the rows and columns of the command's terminal."""
    timeout: float | None
    """command, background, terminal: in seconds. JSON stores an infinite one as null."""
    is_install: bool
    """command: it repeats one of the `install` commands."""
    use_entrypoint: bool
    """command, background, terminal: whether the image's entrypoint ran the command."""
    name: str
    """command, background: the process that was left running. service: the one added."""
    ports: Sequence[int]
    """background: the ports that the command exposes."""
    ended: str
    """background: the name of the process whose end this step records."""
    service: dict[str, Any]
    """service: the config of the service that was added, as plain data."""
    stopped: Sequence[str]
    """service: the names of the services that were stopped."""
    path: str
    """write, edit, delete, copy: the absolute path that was asked for."""
    ignored: Sequence[Ignored]
    """command, background, terminal, write, edit, copy: but for tools' caches and packages."""
    agent_program: bool
    """command, background: it is the run of an agent inside, or what that run wrote."""
    follows: int
    """model: the step before it in a conversation of Hutch's loop, or 0 for the first."""
    parent: str
    """fork: the origin, as `ID@STEP`."""
    step: int
    """rewind: the step that it went back to."""
    ref: str
    """sync: the ref that was merged in."""
    commit: str
    """sync: the commit that `ref` pointed to. check: the environment's commit that was judged.

    message: the commit whose lines the comments are on.
    """
    comments: Sequence[Comment]
    """message: comments on lines. The step's `explanation` has them as text."""
    text: str
    """message: what was said beside the comments."""
    onto: str | None
    """check: the user's commit that the work was merged onto."""
    checks: dict[str, str]
    """check: for each name, `passed`, `failed` or `not run`."""
    conflicts: Sequence[str]
    """sync: the paths that were left with conflicts."""
    remote: str
    """pull: the git remote that the environment came from."""


class Caller(Struct, frozen=True):
    """Who asks for a step."""

    actor: Actor = Actor.USER
    name: str | None = None
    """The person's git name, the agent program or the model."""

    @property
    def is_person(self) -> bool:
        return self.actor == Actor.USER


class FileChange(Struct, frozen=True):
    path: str
    """Bytes that are not UTF-8 are written `\\xNN`."""
    change: ChangeKind


class Process(Struct, frozen=True):
    argv: list[str]


class NetworkAttempt(Struct, frozen=True, omit_defaults=True):
    host: str
    port: int
    allowed: bool
    method: str | None = None
    path: str | None = None
    reason: str | None = None
    count: int = 1


class Query(Struct, frozen=True, omit_defaults=True):
    database: str
    sql: str
    allowed: bool
    reason: str | None = None


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str


class ModelTurn(Struct, frozen=True, kw_only=True):
    name: str | None = None
    provider: str | None = None
    prompt: str | None = None
    reply: str | None = None
    tool_calls: list[ToolCall] = []
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None


class Step(Struct, kw_only=True):
    step: int
    kind: StepKind
    actor: Actor
    actor_name: str | None = None
    explanation: str = ""
    command: str | None = None
    """As a person would type it; for a file step, the verb and the path."""
    argv: list[str] | None = None
    exit_code: int | None = None
    ended_by: EndedBy | None = None
    started: datetime
    seconds: float = 0.0
    peak_memory: int | None = None
    commit: str | None = None
    output: str = ""
    """Head and tail of both streams. The attachments `stdout` and `stderr` hold more."""
    output_dropped: int = 0
    """How many bytes were cut from the middle of `output`."""
    output_lines: int | None = None
    """How many lines the whole output had, if `output` is cut. Older records did not count."""
    files: list[FileChange] = []
    """What git tracks, relative to the workspace."""
    other_files: list[FileChange] = []
    """Everything else, by absolute path."""
    left_out: list[LeftOut] = []
    processes: list[Process] = []
    network: list[NetworkAttempt] = []
    queries: list[Query] = []
    model: ModelTurn | None = None
    notes: list[str] = []
    """What the caller should know, such as a refused host. For people: code reads the fields."""
    omitted: dict[str, int] = {}
    """Entries cut from a list, by the field's name; bytes cut from an attachment, by its name."""
    details: StepDetails = {}
