"""Calls that run commands, terminals and services."""

from msgspec import Struct

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.records import Caller, ModelTurn, Step
from hutch.wire.messages.base import EnvironmentRequest, OsString, StepRequest


class WindowSize(Struct, frozen=True):
    rows: int
    columns: int


class Command(Struct, frozen=True, kw_only=True):
    argv: list[OsString]
    """Empty is `script`, or else the image's default command; on a terminal, the best shell."""
    script: OsString | None = None
    """Runs in the config's `shell`, else in bash, else in sh. The record's `argv` says which."""
    text: OsString
    """As shown in the log."""
    use_entrypoint: bool = False
    is_install: bool = False
    variables: dict[str, OsString] = {}
    cwd: OsString | None = None
    """Relative to the folder that the command would otherwise start in."""
    user: str | None = None
    persistent: bool = False
    """Start from the kept folder and variables. A script in the foreground also changes them."""
    timeout: float | None = None


class Run(StepRequest[Step], frozen=True, kw_only=True):
    """An item says that the command has begun; output follows as DATA and STDERR.

    Cancelling ends the command and keeps its writes.
    """

    command: Command
    has_input: bool = False
    """The client sends standard input as DATA."""
    terminal: WindowSize | None = None
    """Run on a PTY, beside other steps. The client sends a `WindowSize` item on each resize."""
    shared: bool = False
    """Let other steps run meanwhile, as they do beside a background command."""
    is_agent: bool = False
    """It is an agent's whole run, which the time limit for a command does not apply to."""
    is_stream: bool = False
    """Its input and standard output carry a protocol, and are not recorded. It must be `shared`.

    Unless it is an agent's run, it counts as a terminal: its changes are its caller's.
    """
    patience: float | None = None
    """After this many seconds the command becomes a background one, named in `details["name"]`."""
    quiet_start: bool = False
    """The item may come late, so that a short command costs no more than its reply."""


class Start(StepRequest[Step], frozen=True, kw_only=True):
    """Run in the background. The step's `details["name"]` names the process."""

    command: Command
    name: str | None = None
    ports: tuple[int, ...] = ()
    terminal: WindowSize | None = None
    """Run on a PTY, which `SendInput` writes to. The log holds the terminal's raw output."""


class RunStartCommands(EnvironmentRequest[list[str]], frozen=True, kw_only=True):
    """Run a dev container's start commands now, if they are due. Replies with notes."""

    caller: Caller
    skip: bool = False
    """Count them as done instead. A replay runs those that were recorded."""


class SendInput(EnvironmentRequest[ProcessInfo], frozen=True, kw_only=True):
    """Type at a background command's terminal. It makes no step, and must not be retried."""

    name: str
    caller: Caller
    takes_notices: bool = False
    data: bytes = b""
    size: WindowSize | None = None
    """Resize the terminal first."""
    wait: float = 0.0
    """Reply once the program has answered and gone quiet, or ended, or after this many seconds."""


class AddService(StepRequest[Step], frozen=True, kw_only=True):
    name: str
    service: Service
    image: str


class ListProcesses(EnvironmentRequest[list[ProcessInfo]], frozen=True):
    pass


class ReadLogs(EnvironmentRequest[ProcessInfo], frozen=True, kw_only=True):
    """Sends the kept output as DATA; with `follow`, until the process ends or `seconds` pass."""

    name: str
    follow: bool = False
    seconds: float | None = None


class Stop(StepRequest[list[ProcessInfo]], frozen=True, kw_only=True):
    name: str | None = None
    """None stops everything."""


class Dial(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Connect to a port inside. DATA flows both ways."""

    port: int


class RecordModelTurn(StepRequest[Step], frozen=True, kw_only=True):
    """Record a model's turn, a prompt or a reply."""

    model: ModelTurn
    seconds: float = 0.0


class ReadPartialOutput(EnvironmentRequest[str], frozen=True):
    """The head and the tail of what the foreground command has printed so far."""
