"""The names of runners and of their workers."""

import re
import sys

from hutch.errors import InvalidInput

LOCAL = "local"

# Strict, because the parts become arguments of other programs.
_RUNNER = re.compile(
    r"""local | docker | podman
    | ssh://(\w[\w.@+-]*@)? (\w[\w.-]* | \[[0-9a-fA-F:]+\]) (:\d{1,5})?
    | kubernetes://\w[\w.:@/+=-]*/[a-z0-9][a-z0-9-]{0,62}""",
    re.VERBOSE | re.ASCII,
)


def default_runner() -> str:
    return LOCAL if sys.platform == "linux" else "docker"


def runner_of(name: str) -> str:
    """The runner that `name` names. A cluster's workers are named `RUNNER#NUMBER`."""
    runner, mark, number = name.partition("#") if isinstance(name, str) else ("", "", "")
    is_pod = runner.startswith("kubernetes:") and number.isascii() and number.isdigit()
    if not _RUNNER.fullmatch(runner) or (mark and not is_pod):
        raise InvalidInput(
            f"{name!r} is not a runner",
            hint="A runner is local, docker, podman, ssh://[USER@]NAME or "
            "kubernetes://CONTEXT/NAMESPACE.",
        )
    return runner
