"""`userEnvProbe`: the variables that the user's shell sets in its start-up files.

They are never stored, since they may hold secrets, and the files that set them are stored.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hutch.core.config import Config
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy, Process
from hutch.core.streams import Stream
from hutch.worker.environments.programs import NON_INTERACTIVE
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.watchdog import watchdog
from hutch.worker.layers.root import Root
from hutch.worker.sandbox.runtime import SHELL, Program
from hutch.worker.sandbox.sandbox import Sandbox

_SECONDS = 10
_MAX_BYTES = 256 << 10
_FLAGS = {"loginShell": "-lc", "interactiveShell": "-ic", "loginInteractiveShell": "-lic"}
_SYSTEM_FILES = (
    *("/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bashrc"),
    *("/etc/zsh/zshenv", "/etc/zsh/zprofile", "/etc/zsh/zshrc"),
)
_USER_FILES = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc"),
    *(".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish"),
)
_OF_THE_SHELL = {"_", "OLDPWD", "PWD", "SHLVL", "PS1", "TERM"}
_MARK = "hutch-env-probe-mark"
_SCRIPT = f"""\
while IFS=: read -r name x x x x x shell; do
    [ "$name" = "$USER" ] && SHELL=${{SHELL:-$shell}}
done </etc/passwd
case $SHELL in *sh) [ -x "$SHELL" ] || SHELL={SHELL} ;; *) SHELL={SHELL} ;; esac
export SHELL
exec "$SHELL" "$1" 'printf {_MARK}; cat /proc/self/environ; printf {_MARK}'
"""


@dataclass
class Probed:
    variables: dict[str, str] = field(default_factory=dict)
    """Those that differ from what the shell was given."""
    processes: list[Process] = field(default_factory=list)
    note: str | None = None

    def applied_to(self, program: Program) -> Program:
        # A command with no terminal must not wait in the user's editor or pager.
        kept = () if program.terminal else NON_INTERACTIVE
        taken = {name: value for name, value in self.variables.items() if name not in kept}
        return replace(program, variables=program.variables | taken)


def start_up_files(config: Config, root: Root, home: str) -> list[tuple[str, int, int]]:
    """The name, time and size of each file that a probe could read. Empty if none is needed."""
    found = []
    if config.container.probe in _FLAGS:
        for path in (*_SYSTEM_FILES, *(f"{home}/{name}" for name in _USER_FILES)):
            with suppress(OSError):
                status = root.status(path)
                found.append((path, status.st_mtime_ns, status.st_size))
    return found


def probe(resources: Resources, sandbox: Sandbox, config: Config, like: Program) -> Probed:
    """Ask the shell of the user of `like`, in a container that ends with it."""
    output = HeadAndTail(_MAX_BYTES)

    def on_output(stream: Stream, data: bytes) -> None:
        if stream is Stream.DATA:
            output.write(data)

    argv = [SHELL, "-c", _SCRIPT, "sh", _FLAGS[config.container.probe or ""]]
    # Without those of a command with no terminal, so that one answer serves both kinds.
    kept = {*like.variables} - {*NON_INTERACTIVE} | {*config.env}
    variables = {name: value for name, value in like.variables.items() if name in kept}
    program = replace(like, argv=argv, variables=variables, cwd="/", terminal=None, has_input=False)
    runtime, cgroup = resources.host.runtime(), resources.cgroup
    watchdog.follow(sandbox, cgroup, resources.writable_mounts)
    # Not by `launch`, which would mask a secret that a start-up file passes on to a variable.
    job = sandbox.run_alone(runtime, program, resources.network.namespace, cgroup, on_output)
    job.kill_after(_SECONDS, EndedBy.TIMEOUT)
    job.finished.wait()
    probed = Probed(processes=job.process_log.drain()[0])
    parts = os.fsdecode(output.getvalue()).split(_MARK)
    if len(parts) < 3 or not parts[1]:
        cause = f"took over {_SECONDS} s" if job.ended_by else "did not report its variables"
        probed.note = (
            f"The user's shell {cause}, so commands lack what its start-up files set. "
            'Mend those files, or set "userEnvProbe" to "none".'
        )
        return probed
    fixed = {*config.env, *resources.gateway.variables()}
    for name, equals, value in (each.partition("=") for each in parts[1].split("\0")):
        given = variables.get(name)
        if name == "PATH":
            value = _merged_path(value, given or "")
        is_extended = given is not None and given in value.split(":")
        is_free = name == "PATH" or name not in fixed or is_extended
        if name and equals and value != given and is_free and name not in _OF_THE_SHELL:
            probed.variables[name] = value
    return probed


def _merged_path(probed: str, given: str) -> str:
    """Debian's /etc/profile starts PATH afresh, which would lose the image's folders."""
    old, new = given.split(":"), probed.split(":")
    first_known = next((at for at, folder in enumerate(new) if folder in old), len(new))
    return ":".join(filter(None, dict.fromkeys([*new[:first_known], *old, *new])))
