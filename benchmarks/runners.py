"""A step on each runner, beside a local step and that runner's own way to run a command.

The servers run on this machine, so it needs root. A round trip is a call that does nothing.
"""

import os
import subprocess
import time
from contextlib import contextmanager
from unittest.mock import patch

import hutch
from benchmarks.harness import figure, measure, ratio, repository, scratch
from hutch.sdk.environment import connection_of
from hutch.wire.messages.worker import GetStatus
from tests.support import images, runners


def docker_exec(setup):
    return ["docker", "exec", setup.server.run("ps", "--quiet").strip(), "true"]


def ssh(setup):
    return [*setup.server.command.split(), "server", "true"]


def kubectl_exec(setup):
    return ["kubectl", "--namespace=agents", "exec", "hutch-0", "--", "true"]


RUNNERS = {
    "docker exec": (runners.docker, docker_exec),
    "ssh": (runners.ssh, ssh),
    "kubectl exec": (lambda: runners.cluster(workers=1), kubectl_exec),
}


@contextmanager
def environments(setup, path):
    with patch.dict(os.environ, setup.variables), hutch.open(path) as project:
        image = f"rootfs:{images.busybox_tar()}"
        yield [project.create(image=image, runner=each) for each in (setup.runner, "local")]


def wait_for_prewarm():
    """Both workers share this machine, and each starts its next container after a step."""
    time.sleep(0.05)


def compare(tool, argv, remote_env, local_env):
    name = remote_env.runner.partition(":")[0]
    cases = {
        f"a step on {name}": lambda: remote_env.run("true"),
        "a local step": lambda: local_env.run("true"),
        f"a round trip to {name}": lambda: connection_of(remote_env).worker.call(GetStatus()),
        f"{tool} true": lambda: subprocess.run(argv, stdin=subprocess.DEVNULL, check=True),
    }
    remote, local, trip, own = measure(
        cases, rounds=100, before=dict.fromkeys(cases, wait_for_prewarm)
    )
    ratio(remote, own, under=1)
    allowed = local.median + trip.median
    figure(
        f"{remote.name} / (a local step + a round trip)", remote.median / allowed, "x", at_most=1
    )


def main():
    with scratch() as folder:
        path = repository(folder / "repo", 100).path
        for tool, (start, command) in RUNNERS.items():
            with start() as setup, environments(setup, path) as (remote_env, local_env):
                compare(tool, command(setup), remote_env, local_env)
