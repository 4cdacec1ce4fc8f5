"""From the config that a file declares to the one that an environment is built from."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from functools import cache

from hutch.client.connection.project import ProjectContext
from hutch.client.devcontainer.failures import naming_the_file
from hutch.client.devcontainer.manifest import Manifest
from hutch.client.devcontainer.merge import Merge
from hutch.client.devcontainer.order import Graph
from hutch.client.devcontainer.store import FeatureStore
from hutch.core.config import Config, Network
from hutch.core.devcontainer import Feature
from hutch.core.feature_names import host_of
from hutch.core.runner_names import LOCAL
from hutch.core.text import one_line, size_text
from hutch.wire.messages.images import GetImageSettings
from hutch.wire.messages.worker import GetStatus


def resolve(
    project: ProjectContext, runner: str, config: Config, image: str, commit: str
) -> tuple[Config, list[str]]:
    """`config` with what the image `image` and the features add, and notes. The worker gets them.

    A config that was resolved before stays as it is. Its folders are looked for in `commit`.
    """
    if config.container.added is not None:
        restore_features(project, runner, config, config.container.features, commit)
        return config, []
    graph = feature_graph(project, runner, config)
    settings = project.workers.connection(runner).call(GetImageSettings(id=image))
    notes = []
    if config.devcontainer and settings.devcontainer is None and not image.startswith("host:"):
        notes.append(
            f"An earlier release stored {config.image} without its dev container settings. "
            "`hutch image pull` fetches them."
        )
    merge = Merge(config, settings, graph.in_order(config.container.declared.install_order))
    resolved, left_out = merge.config(), merge.left_out
    if graph.wants_engine and not config.docker:
        left_out.append("a feature depends on a Docker engine (`docker = true` gives it one)")
    notes += (f"Left out: {one_line(line, 600)}." for line in left_out)
    notes += (
        one_line(f"The feature {node.reference} {mistake}", 600)
        for node in graph.nodes
        if config.features.get(node.reference) == node.options  # The user can mend only these.
        for mistake in node.manifest.mistakes_in(node.options)
    )
    if short := list(_unmet(project, runner, config, merge.requirements())):
        notes.append(f"{config.devcontainer} asks for {' and '.join(short)}.")
    return resolved, notes


def restore_features(
    project: ProjectContext, runner: str, config: Config, features: Sequence[Feature], commit: str
) -> None:
    """Have the worker hold features that a record names."""
    store = FeatureStore(project, runner, config)
    for feature in features:
        store.restore(feature, commit, _rules_for(config, feature.reference))


def feature_graph(
    project: ProjectContext, runner: str, config: Config, *, latest: bool = False
) -> Graph:
    """The worker gets each feature that it lacks. With `latest`, tags are looked up again."""
    store = FeatureStore(project, runner, config)

    @cache
    def fetch(reference: str) -> tuple[str, Manifest]:
        locked = config.container.declared.locked.get(reference)
        with naming_the_file(config):
            return store.get(reference, locked, _rules_for(config, reference), latest=latest)

    folder = posixpath.dirname(config.devcontainer) if config.devcontainer else config.config_folder
    return Graph(config.features, folder, fetch)


def _rules_for(config: Config, reference: str) -> Network | None:
    """A host that only another feature names must be public, and gets no login."""
    return None if _server(reference) in map(_server, config.features) else Network()


def _server(reference: str) -> str | None:
    return host_of(reference) and reference.split("://")[-1].partition("/")[0].lower()


def _unmet(
    project: ProjectContext, runner: str, config: Config, wanted: dict[str, int]
) -> Iterator[str]:
    if not wanted:
        return
    limits, status = config.limits, project.workers.connection(runner).call(GetStatus())
    cpus = limits.cpus or (os.cpu_count() if runner == LOCAL else None)
    if cpus and wanted.get("cpus", 0) > cpus:
        yield f"{wanted['cpus']} CPUs (there are {cpus:g})"
    for key, most in (
        ("memory", limits.memory or status.default_limits.get("memory")),
        ("storage", limits.disk),
    ):
        if most and wanted.get(key, 0) > most:
            yield f"{size_text(wanted[key])} of {key} (the limit is {size_text(most)})"
