"""Naming the config key that a command needed, from what it printed."""

import re
from collections.abc import Iterator

from hutch.core.config import Config
from hutch.core.records import Step

_SEARCHED = 16 << 10
_NO_CLIENT = re.compile(r"\bdocker(-compose)?: (command )?not found|command not found: docker\b")
_NO_ENGINE = re.compile(
    r"(Cannot|failed to) connect to the docker (daemon|API)"
    r"|Error while fetching server API version"  # Python's client
    r"|Could not find a (valid Docker environment|working container runtime)"  # Testcontainers
    r"|rootless Docker not found|ENOENT /var/run/docker\.sock",
    re.IGNORECASE,
)
_NO_NAMESPACE = re.compile(
    r"^bwrap: .*(namespace|Function not implemented|Operation not permitted|uid map)"
    r"|\bunshare: .*(Function not implemented|Operation not permitted)"
    r"|sandbox/linux/.*Function not implemented"  # Chromium
    r"|No usable sandbox|Failed to move to new (PID )?namespace",
    re.MULTILINE,
)
_HOW = "The user can set `{} = true` in the config, and run `hutch trust` and `hutch config apply`."
_PROGRAMS = re.compile(r"docker|bwrap|unshare|chrom")


def notes_on_keys(step: Step, config: Config) -> Iterator[str]:
    """A pipe can hide the failure, but a command that only shows a log gets no note."""
    if step.exit_code or _PROGRAMS.search(step.command or ""):
        yield from notes_on_output(step.output, config)


def notes_on_output(output: str, config: Config) -> Iterator[str]:
    if len(output) > 2 * _SEARCHED:
        output = f"{output[:_SEARCHED]}\n{output[-_SEARCHED:]}"
    lacks_client = "docker" in output and _NO_CLIENT.search(output)
    if config.docker and lacks_client:
        yield (
            "The environment has a Docker engine, but neither the image nor the runner has that "
            "client. Install it in `setup`, or see `hutch doctor`."
        )
    elif not config.docker and (lacks_client or _NO_ENGINE.search(output)):
        yield f"The environment has no Docker engine. {_HOW.format('docker')}"
    if not _NO_NAMESPACE.search(output):
        return
    if not (config.nested or config.docker):
        yield f"Commands here cannot make namespaces. {_HOW.format('nested')}"
    elif any(mount.writable for mount in config.mounts):
        yield "With a writable mount, `nested` allows namespaces but no mounts."
    else:
        yield (
            "With `nested`, a sandbox must make a user namespace (`--unshare-user`), and cannot "
            "make a cgroup namespace (`--unshare-all`, `--unshare-cgroup`)."
        )
