"""What compose files come to. Its paths start at the repository's top."""

from dataclasses import dataclass, field
from pathlib import Path

from hutch.client.config.readers import Table
from hutch.errors import ConfigError


class UnknownService(ConfigError):
    """The caller has named a service that the files lack, and knows where it was named."""

    name = ""


@dataclass
class Composition:
    services: dict[str, Table] = field(default_factory=dict)
    """Under the keys of `[services.NAME]`, without the main one."""
    main: Table = field(default_factory=dict)
    """The service that the environment stands for. It also has `limits`, `privileged`, `cap_add`,
    `security_opt`, `offline`, and `binds`: (source, target, read-only) for each path outside the
    repository."""
    aliases: list[str] = field(default_factory=list)
    """The names under which the services expect the environment."""
    secrets: Table = field(default_factory=dict)
    unsupported: list[str] = field(default_factory=list)
    beyond_the_environment: list[str] = field(default_factory=list)
    """What the main service has, and only a dev container's reader could make use of."""
    unset: list[str] = field(default_factory=list)
    """The variables that were taken to be empty."""
    missing: list[str] = field(default_factory=list)
    """The paths in the repository that services mount, and that do not exist."""
    local_variables: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    """A line for `hutch trust` about each file of the user's own."""
    files: list[Path] = field(default_factory=list)
    """All that the result depends on, whether or not they exist."""
