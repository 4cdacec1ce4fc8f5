"""What clients ask of the link."""

from hutch.wire.messages.base import Request
from hutch.wire.release import RELEASE


class Attach(Request[None], frozen=True, kw_only=True):
    """Answered once the worker can be reached at its socket in the link's folder."""

    worker: str
    variables: dict[str, str]
    """The caller's, so that their logins are used."""
    version: str = RELEASE
    """Where a link of protocol 1 looks for the caller's release."""
    seconds: float | None = None
    """Fail once the attempt has lasted this long, whoever began it. It goes on all the same."""


class Detach(Request[None], frozen=True, kw_only=True):
    """Bring these workers' branches up to date, and close their streams."""

    workers: list[str]


class ListTunnels(Request[dict[int, int]], frozen=True, kw_only=True):
    worker: str
    project: str
    env: str


class ChoosePorts(Request[None], frozen=True, kw_only=True):
    worker: str
    project: str
    env: str
    ports: dict[int, int | None]
    """Ports inside, each with the number that it must get. None keeps the one that it has."""
    add: tuple[int, ...] = ()
    """Those of them that are forwarded even while nothing asks for them."""
    remove: tuple[int, ...] = ()


class ExportSteps(Request[None], frozen=True, kw_only=True):
    """Send steps to the OpenTelemetry collector that these variables name."""

    variables: dict[str, str]


class Leave(Request[None], frozen=True):
    """Bring the branches up to date, and exit."""
