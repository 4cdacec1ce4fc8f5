"""Calls that make, find, steer and remove environments."""

from msgspec import Struct

from hutch.core.comments import Comment
from hutch.core.config import Config
from hutch.core.devcontainer import Feature
from hutch.core.environments import Base, Details, Identity, Summary
from hutch.core.records import Caller, LeftOut, Step
from hutch.wire.messages.base import EnvironmentRequest, Request, StepRequest
from hutch.wire.messages.network import Access


class Create(Request[Details], frozen=True, kw_only=True):
    """The base's objects and the images are on the worker already.

    With `has_files`, the client sends a tar archive of the `files.include` files.
    """

    project: str
    name: str | None = None
    taken: tuple[str, ...] = ()
    """Ids in use on other workers."""
    title: str
    base: Base
    author: Identity
    config: Config
    image: str
    service_images: dict[str, str] = {}
    access: Access
    has_files: bool = False
    fresh: bool = False
    """Run `setup` and `install` even if their results could be reused."""
    install: bool = True
    keep_failed: bool = False
    """If `install` fails, make the environment of what it has done so far."""
    notes: tuple[str, ...] = ()
    """For the first step."""
    temporary: bool = False
    """Unlisted, and deleted when the worker next starts."""
    keeps_strays: bool = False
    """Keep the image's files in the workspace, even those that the base neither has nor ignores."""
    caller: Caller = Caller()
    explanation: str = ""


class Fork(StepRequest[Details], frozen=True, kw_only=True):
    step: int | None = None
    name: str | None = None
    taken: tuple[str, ...] = ()
    title: str | None = None
    temporary: bool = False
    read_only_mounts: bool = False


class Rewind(StepRequest[Step], frozen=True, kw_only=True):
    step: int


class Reconfigure(StepRequest[Step], frozen=True, kw_only=True):
    """Rebuild on another image, set-up or variables, keeping the workspace and every bound."""

    image_name: str | None
    image: str
    setup: tuple[str, ...]
    variables: dict[str, str]
    features: tuple[Feature, ...] | None = None
    """None keeps those that it has."""


class ApplyConfig(StepRequest[Step | None], frozen=True, kw_only=True):
    """Take over all of a config but its image, set-up and variables. None if nothing differs.

    Services that it no longer has, or has in another form, are removed. None is added.
    """

    config: Config
    service_images: dict[str, str]
    access: Access


class DueInstall(EnvironmentRequest[tuple[str, ...] | None], frozen=True, kw_only=True):
    """The `install` commands, if their inputs have changed and no conflict is open."""

    always: bool = False


class MarkInstalled(EnvironmentRequest[list[str]], frozen=True, kw_only=True):
    """Those commands have succeeded, as these steps. Returns notes on services that still fail."""

    steps: list[int]


class ListEnvironments(Request[list[Summary]], frozen=True, kw_only=True):
    """Most recently updated first."""

    project: str


class ListAllEnvironments(Request[dict[str, list[Summary]]], frozen=True):
    """The environments of every project, by the project's id."""


class Inspect(EnvironmentRequest[Details], frozen=True):
    """`env` may be an unambiguous prefix."""


class Retitle(EnvironmentRequest[Details], frozen=True, kw_only=True):
    title: str


class Leftovers(Struct, frozen=True, kw_only=True):
    step: int
    """The last step that was looked at."""
    running: list[str] = []
    """The commands of the steps that are under way."""
    has_run: bool = False
    """A detached run is at work."""
    repositories: list[str] = []
    """The folders in the workspace that are repositories of their own."""
    left_out: list[LeftOut] = []


class ListLeftovers(EnvironmentRequest[Leftovers], frozen=True):
    """What a deletion would lose that is neither on the branch nor in the .git inside."""


class Delete(EnvironmentRequest[None], frozen=True, kw_only=True):
    checked_step: int | None = None
    """Refuse if a step is under way, or if one after this may have made new work."""


class SetPaused(EnvironmentRequest[None], frozen=True, kw_only=True):
    paused: bool


class SetAssigned(EnvironmentRequest[None], frozen=True, kw_only=True):
    assigned: bool


class Say(StepRequest[Step], frozen=True, kw_only=True):
    text: str
    comments: list[Comment] = []
    commit: str = ""
    """The commit whose lines the comments are on."""


class TakeNotices(EnvironmentRequest[list[str]], frozen=True):
    """What people said and changed since the agent last asked."""


class ConnectAgent(EnvironmentRequest[None], frozen=True, kw_only=True):
    """Held open by an agent while it works. When the last one ends, the status is `finished`."""

    busy: bool = False
    """The status is `working` throughout, and not only soon after a step."""
    is_turn: bool = False
    """An agent that waits between prompts is answering one, so the time counts as spent."""


class Changed(Struct, frozen=True):
    project: str
    env: str
    summary: Summary | None
    """None once it is deleted."""


class Watch(Request[None], frozen=True, kw_only=True):
    """Sends a `Changed` item for each environment, then one for each change, until cancelled."""

    project: str | None = None
    keeps_alive: bool = True
    """Whether this call stops an idle worker from leaving."""
