"""Letting the worker alone past AppArmor's restriction on user namespaces.

A profile belongs to the path of a program. That of Python would cover every script, so the worker
is started through a script of its own.
"""

import os
import re
import shlex
from pathlib import Path

from hutch.util.files import replacing

_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_PROFILES = Path("/etc/apparmor.d")


def restricts_namespaces() -> bool:
    try:
        return _SWITCH.read_text().strip() == "1"
    except OSError:
        return False


def worker_command(state: Path, argv: list[str]) -> list[str]:
    """What runs `argv` under the profile, on a machine that has or needs one."""
    if not (restricts_namespaces() or os.path.exists(_PROFILES / _name())):
        return argv
    script = _script(state)
    text = os.fsencode(f"#!/bin/sh\nexec {shlex.join(argv)}\n")
    if not (script.exists() and script.read_bytes() == text):
        with replacing(script) as draft:
            draft.write_bytes(text)
            draft.chmod(0o700)
    return [str(script)] if os.access(script, os.X_OK) else argv


def profile_hint(state: Path) -> str:
    file = _PROFILES / _name()
    path = re.sub(r'[][\\"*?{}^@]', r"\\\g<0>", str(_script(state)))
    return (
        f"AppArmor restricts them. Save this as {file}, then run "
        f"`sudo apparmor_parser -r {file}`:\n\n"
        "abi <abi/4.0>,\ninclude <tunables/global>\n"
        f'profile {_name()} "{path}" flags=(unconfined) {{\n'
        "  userns,\n}\n"
    )


def _name() -> str:
    return f"hutch-{os.getuid()}"


def _script(state: Path) -> Path:
    return state.resolve().with_name("start-worker")
