"""What tasks that were written for Docker expect of Dockerfiles, entrypoints and commands."""

from pathlib import Path
from urllib.parse import quote, urlencode

import hutch.aio

ENTRYPOINT_SECONDS = 3
"""After this long, a task starts while its entrypoint goes on in the background."""
CANNOT_RUN = 126
"""The status for a command that cannot start, as in a missing folder. It is no error in Docker."""


def built_from(dockerfile: Path, context: Path) -> str:
    """The name of the image that a Dockerfile builds."""
    options = urlencode({"context": context.absolute()})
    return f"dockerfile:{quote(str(dockerfile.absolute()))}?{options}"


async def run_entrypoint(env: hutch.aio.Environment) -> None:
    """Let the entrypoint prepare the environment. What it starts keeps running.

    Docker passes it a command that never ends, to keep the container. Hutch needs none.
    """
    await env.run(
        ["sh", "-c", ":"],
        use_entrypoint=True,
        patience=ENTRYPOINT_SECONDS,
        shared=False,
        explanation="The image's entrypoint",
    )
