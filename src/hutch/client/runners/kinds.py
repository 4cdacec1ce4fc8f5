"""From a runner's name to the code that reaches it."""

from hutch.client.runners.containers import ContainerRunner
from hutch.client.runners.kubernetes import KubernetesRunner
from hutch.client.runners.remote import RemoteRunner
from hutch.client.runners.ssh import SshRunner

_KINDS: dict[str, type[RemoteRunner]] = {
    "docker": ContainerRunner,
    "kubernetes": KubernetesRunner,
    "podman": ContainerRunner,
    "ssh": SshRunner,
}


def runner_class(runner: str) -> type[RemoteRunner]:
    return _KINDS[runner.partition(":")[0]]
