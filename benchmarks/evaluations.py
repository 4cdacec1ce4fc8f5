"""One Inspect evaluation in Hutch and in Inspect's Docker sandbox, with the same Compose file.

Each sample has a scripted model that runs five commands. Both sides have Inspect's default
concurrency, and have the image already. The time is that of Inspect's `eval`, which first runs one
sample untimed.
"""

from pathlib import Path

from benchmarks.harness import Timing, ratio, scratch, show, size
from tests.support import frameworks, images, servers
from tests.support.dockerd import recent_dockerd
from tests.support.tools import tool

COMPOSE = """
services:
  default:
    image: evaluation
    x-local: true
    command: tail -f /dev/null
    init: true
    network_mode: none
    stop_grace_period: 1s
"""


def main():
    samples = size(100, 8)
    with scratch() as folder, servers.docker(recent_dockerd()) as engine:
        engine.run("import", "--change", "WORKDIR /work", images.debian_tar(), "evaluation")
        settings = Path(engine.variables["DOCKER_CONFIG"])
        (settings / "cli-plugins").mkdir(parents=True)
        compose = tool("docker-compose")
        (settings / "cli-plugins/docker-compose").symlink_to(compose)
        (folder / "compose.yaml").write_text(COMPOSE)

        def timed(sandbox):
            argv = ["-m", "benchmarks._inspect_task", sandbox, samples]
            output = frameworks.run(*argv, cwd=folder, env=engine.variables)
            seconds = float(output.splitlines()[-1])
            return show(Timing(f"{samples} Inspect samples, {sandbox}", [seconds]))

        timed("local")  # No sandbox: the part of the time that is Inspect's own.
        ratio(timed("hutch"), timed("docker"), at_most=0.2)
