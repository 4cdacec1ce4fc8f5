"""Rules about services that hold on both sides: their order, names, networks and volumes."""

import shlex

VOLUME_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"


def script_of(command: str | tuple[str, ...] | None) -> str | None:
    return shlex.join(command) if isinstance(command, tuple) else command
