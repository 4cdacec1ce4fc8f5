"""A server, reached with the user's own `ssh`, config and agent."""

import shlex

from hutch.client.runners import scripts
from hutch.client.runners.remote import LONG_JOB_SECONDS, RemoteRunner
from hutch.errors import InvalidInput

_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ServerAliveInterval=15",
)


class SshRunner(RemoteRunner):
    root = scripts.IN_HOME
    saved_variables = ("HUTCH_SSH", "SSH_AUTH_SOCK")

    def shell(self, worker: str, script: str) -> list[str]:
        try:
            program = shlex.split(self.variables.get("HUTCH_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise InvalidInput(f"HUTCH_SSH is not a command: {error}") from None
        options = ["-T", "-a", "-x", *(f"-o{option}" for option in _OPTIONS)]
        return [*program, *options, self._destination, shlex.join(["sh", "-c", script])]

    def provision(self) -> None:
        self.install(self.name)

    def remove(self) -> None:
        self.stop(self.name)
        self.run(self.shell(self.name, scripts.erase(self.root)), seconds=LONG_JOB_SECONDS)

    def connection_hint(self) -> str:
        return f"Check that `ssh {self._destination} python3 -V` works without asking anything."

    @property
    def _destination(self) -> str:
        plain = self.name.removeprefix("ssh://")
        return self.name if ":" in plain else plain  # Only the long form can carry a port.
