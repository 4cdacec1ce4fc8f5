"""Choosing which ports of an environment are on the user's machine, and under which numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.link.port_choices import choices_file, read_choices
from hutch.client.link.requests import ChoosePorts
from hutch.errors import InvalidInput, NotFound, Refused, Unavailable

Ports = Sequence[int] | Mapping[int, int | None]
"""Ports inside. In a dictionary, each has its number on the user's machine, or None for any."""


def forwarded(env: EnvironmentConnection) -> dict[int, int]:
    # Tunnels end on the user's machine, so a detached run has none.
    return env.project.workers.tunnels(env.runner, env.id) if env.project.has_checkout else {}


def choose_ports(
    env: EnvironmentConnection, add: Ports, remove: Sequence[int], *, same: bool
) -> None:
    ports, gone = _checked(add), _checked(remove)
    if both := ports.keys() & gone.keys():
        raise InvalidInput(f"port {min(both)} cannot be both added and removed")
    if same:
        present = (*forwarded(env), *env.inspect().config.ports)
        ports = {port: number or port for port, number in ports.items()}
        if not (others := {it: it for it in present if it not in gone}) and not (ports or gone):
            raise NotFound(
                f"{env.id} has no port to forward",
                hint=f"Name one, as in `hutch ports {env.id} --add 8000 --same`.",
            )
        _choose(env, others | ports, add=tuple(ports), remove=tuple(gone))
    elif ports or gone:
        _choose(env, ports, add=tuple(ports), remove=tuple(gone))


def prepare_for_command(env: EnvironmentConnection, wanted: Ports) -> tuple[int, ...]:
    """Raises before a command starts if a number is taken. Returns the ports inside."""
    if not (ports := _checked(wanted)):
        return ()
    if any(ports.values()):
        _choose(env, ports)
    elif env.project.has_checkout and env.caller.is_person:
        choices = read_choices(choices_file(env.project.home, env.project.id, env.id))
        if ports.keys() & choices.removed:
            _choose(env, ports)
    return tuple(ports)


def _choose(
    env: EnvironmentConnection,
    ports: dict[int, int | None],
    add: tuple[int, ...] = (),
    remove: tuple[int, ...] = (),
) -> None:
    if not env.caller.is_person:
        raise Refused("only the user can choose the ports of their machine", hint="Ask them.")
    if not env.project.has_checkout:
        raise Unavailable(
            "ports are forwarded to the user's machine, and this is not it",
            hint=f"Run `hutch ports {env.id}` there.",
        )
    for number, count in Counter(filter(None, ports.values())).items():
        if count > 1:
            raise InvalidInput(f"port {number} of this machine cannot lead to two ports")
    forwarded(env)  # Starts the worker and the link.
    request = ChoosePorts(
        worker=env.runner, project=env.project.id, env=env.id, ports=ports, add=add, remove=remove
    )
    env.project.workers.link.call(request)


def _checked(ports: Ports) -> dict[int, int | None]:
    if not isinstance(ports, Mapping | Sequence | Set) or isinstance(ports, str | bytes):
        raise InvalidInput(f"`ports` is a list of numbers, not {ports!r:.60}")
    chosen = [it for it in ports.values() if it is not None] if isinstance(ports, Mapping) else []
    for number in (*ports, *chosen):
        if type(number) is not int or not 0 < number < 65536:
            raise InvalidInput(f"a port is a number from 1 to 65535, not {number!r:.60}")
    return dict(ports) if isinstance(ports, Mapping) else dict.fromkeys(ports)
