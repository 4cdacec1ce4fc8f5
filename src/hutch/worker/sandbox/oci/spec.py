"""The OCI configuration of a container."""

import re
import shlex
from dataclasses import replace
from typing import Any

from hutch.core.text import valid_text
from hutch.worker.sandbox.runtime import (
    ContainerSettings,
    Isolation,
    Nesting,
    Program,
    rows_and_columns,
)
from hutch.worker.system.id_maps import container_map

# Docker's default less MKNOD. They count only in the container's own user namespace, which owns
# neither its network nor its mounts. The network ones are here since the kernel refuses to start
# a program whose file capabilities are outside the bounding set.
_CAPABILITIES = [
    *("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SYS_CHROOT"),
    *("CAP_SETGID", "CAP_SETUID", "CAP_SETFCAP", "CAP_SETPCAP"),
    *("CAP_AUDIT_WRITE", "CAP_NET_BIND_SERVICE", "CAP_NET_RAW"),
]
# With these, an engine has all that `--privileged` asks for. They too count only inside.
_ENGINE_CAPABILITIES = """
AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE DAC_READ_SEARCH IPC_LOCK IPC_OWNER
LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BROADCAST PERFMON SYSLOG SYS_ADMIN
SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG
WAKE_ALARM
"""
_MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"]
_READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
_PLAIN = ["nosuid", "nodev"]
_ESCAPED = re.compile("[\\\\\udc80-\udcff]")
_PIECE = 16 << 10


def needs_decoding(program: Program) -> bool:
    """Whether it has bytes that are not UTF-8, which the JSON of a spec cannot hold."""
    return not _is_utf8("".join((*program.argv, program.cwd, *program.variables.values())))


def _is_utf8(text: str) -> bool:
    return valid_text(text) == text


def _under_decoder(program: Program) -> Program:
    """The image's shell rebuilds the bytes from octal escapes, then becomes the program."""
    variables = {name: value for name, value in program.variables.items() if _is_utf8(value)}
    commands = [
        ["export", f"{name}={value}"]
        for name, value in program.variables.items()
        if name not in variables
    ]
    if not _is_utf8(cwd := program.cwd):
        commands.append(["cd", "-P", cwd])
        cwd = "/"
    script = " && ".join(map(shlex.join, [*commands, ["exec", *program.argv]]))
    # In pieces, since Linux limits the length of one argument.
    pieces = [
        _ESCAPED.sub(lambda found: f"\\0{ord(found[0]) & 0xFF:03o}", script[start : start + _PIECE])
        for start in range(0, len(script), _PIECE)
    ]
    argv = ["/bin/sh", "-c", 'eval "$(printf %b "$@")"', "sh", *pieces]
    return replace(program, argv=argv, variables=variables, cwd=cwd)


def process_spec(program: Program, isolation: Isolation) -> dict[str, Any]:
    if needs_decoding(program):
        program = _under_decoder(program)
    bounding = list(_CAPABILITIES)
    if isolation.may_write_as_root:
        bounding.remove("CAP_SETFCAP")
    if isolation.nesting == Nesting.CONTAINERS:
        bounding += (f"CAP_{name}" for name in _ENGINE_CAPABILITIES.split())
    ambient = ["CAP_DAC_OVERRIDE"] if isolation.settings.overrides_permissions else []
    held = bounding if program.user.uid == 0 else ambient
    sets = {"bounding": bounding, "effective": held, "permitted": held}
    size = program.terminal and rows_and_columns(program.terminal)
    return {
        **({"consoleSize": {"height": size[0], "width": size[1]}} if size else {}),
        "args": program.argv,
        "env": [f"{name}={value}" for name, value in program.variables.items()],
        "cwd": program.cwd,
        "terminal": program.terminal is not None,
        "user": {
            "uid": program.user.uid,
            "gid": program.user.gid,
            "additionalGids": program.user.groups,
        },
        "capabilities": sets | {"inheritable": ambient, "ambient": ambient} if ambient else sets,
        # For `sudo`. A setuid program gains no more than root inside has, under the same filter.
        "noNewPrivileges": False,
        # When memory runs out, the kernel should end a command and not the worker.
        "oomScoreAdj": 1000,
    }


def container_spec(
    program: Program, isolation: Isolation, id_count: int, *, joins_network: bool
) -> dict[str, Any]:
    """Everything but the seccomp filter."""
    network, users = isolation.network if joins_network else None, isolation.user_namespace
    # The kernel mounts another /proc only where no part of the first is covered.
    covers_proc = isolation.nesting < Nesting.MOUNTS
    ids = [
        {"containerID": inside, "hostID": outside, "size": size}
        for inside, outside, size in container_map(id_count)
    ]
    terminals = ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(isolation.root)},
        "process": process_spec(program, isolation),
        "mounts": [
            _mount("/proc", "proc", [*_PLAIN, "noexec"]),
            _mount("/dev", "tmpfs", ["nosuid", "mode=755", "size=65536k"]),
            _mount("/dev/pts", "devpts", terminals),
        ],
        "linux": {
            "namespaces": [
                *([{"type": "network", "path": network}] if network else []),
                {"type": "user", **({"path": users} if users else {})},
                *({"type": kind} for kind in ("pid", "mount", "ipc", "uts")),
            ],
            "uidMappings": ids,
            "gidMappings": ids,
            "maskedPaths": _MASKED if covers_proc else [],
            "readonlyPaths": _READ_ONLY if covers_proc else [],
        },
    }


def apply_settings(spec: dict[str, Any], settings: ContainerSettings) -> None:
    spec["hostname"] = settings.hostname
    options = [*_PLAIN, "mode=1777", f"size={settings.shm_bytes:d}"]
    spec["mounts"].append(_mount("/dev/shm", "tmpfs", options))


def _mount(destination: str, kind: str, options: list[str]) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": kind, "options": options}
