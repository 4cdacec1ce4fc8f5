"""Which features a dev container needs, and the order in which they are installed."""

import posixpath
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hutch.client.config.folders import feature_from_top
from hutch.client.config.readers import at
from hutch.client.devcontainer.manifest import Manifest
from hutch.core.feature_names import parse_feature, provides_docker, without_version
from hutch.errors import ConfigError, InvalidInput

MOST_FEATURES = 64

Fetch = Callable[[str], tuple[str, Manifest]]
"""From a reference to its digest and manifest."""


@dataclass(eq=False)
class Node:
    reference: str
    options: dict[str, str]
    digest: str
    manifest: Manifest
    needs: list["Node"] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """What other features may call it. It may have been renamed since they were written."""
        own = without_version(self.reference)
        if self.reference.startswith("./") or "://" in own:
            return {own}
        return {own, *(posixpath.join(posixpath.dirname(own), it) for it in self.manifest.ids)}


class Graph:
    def __init__(self, wanted: Mapping[str, dict[str, str]], folder: str, fetch: Fetch) -> None:
        """The references to folders in a feature's manifest start at `folder`."""
        self.nodes: list[Node] = []
        self.wants_engine = False
        """Whether one is a Docker feature. Those are not installed."""
        self._folder = folder
        pending = deque[tuple[str, dict[str, str], Node | None]](
            (name, options, None) for name, options in wanted.items()
        )
        while pending:
            reference, options, dependent = pending.popleft()
            if provides_docker(reference):
                self.wants_engine = True
                continue
            node = Node(reference, options, *fetch(reference))
            same = next((it for it in self.nodes if _identity(it) == _identity(node)), None)
            if dependent:
                dependent.needs.append(same or node)
            if not same:
                self.nodes.append(node)
                needed = node.manifest.depends_on.items()
                pending += ((self._dependency(node, name), it, node) for name, it in needed)
            if (
                len(self.nodes) + len(pending) > 4 * MOST_FEATURES
                or len(self.nodes) > MOST_FEATURES
            ):
                raise ConfigError(
                    f"a dev container can have at most {MOST_FEATURES} features, "
                    "with those that they depend on",
                    hint="Take some out of `features`.",
                )

    def in_order(self, first: Sequence[str]) -> list[Node]:
        """The specification's rounds: each takes what is ready and has the highest priority."""
        waits = {
            node: {*node.needs, *self._named(node.manifest.installs_after)} - {node}
            for node in self.nodes
        }
        priority = dict.fromkeys(self.nodes, 0)
        for rank, name in enumerate(reversed(first), 1):
            priority |= dict.fromkeys(self._named([name], is_from_top=True), rank)
        ordered: list[Node] = []
        while waits:
            ready = [node for node, others in waits.items() if others.issubset(ordered)]
            if not ready:
                names = ", ".join(each.reference for each in waits)
                raise ConfigError(
                    f"these features wait for each other: {names}",
                    hint="Take one out of another's `dependsOn` or `installsAfter`.",
                )
            highest = max(priority[node] for node in ready)
            ordered += sorted((it for it in ready if priority[it] == highest), key=_sort_key)
            waits = {node: others for node, others in waits.items() if node not in ordered}
        return ordered

    def _dependency(self, node: Node, name: str) -> str:
        with node.manifest.document.locating_errors():
            with at("dependsOn", name):
                parse_feature(name)
                if name.startswith(".") and not node.reference.startswith("./"):
                    raise InvalidInput("a published feature cannot depend on a folder of yours")
            with at("dependsOn"):
                return feature_from_top(self._folder, name)

    def _named(self, names: Sequence[str], *, is_from_top: bool = False) -> list[Node]:
        wanted = set()
        for name in names:
            with suppress(InvalidInput):  # It names no feature that is installed.
                path = (
                    name
                    if is_from_top
                    else "./" + posixpath.normpath(posixpath.join(self._folder, name))
                )
                wanted.add(without_version(path if name.startswith(".") else name))
        return [node for node in self.nodes if not node.names.isdisjoint(wanted)]


def _identity(node: Node) -> object:
    return node.digest, node.options, node.reference if node.reference[0] == "." else None


def _sort_key(node: Node) -> tuple[object, ...]:
    name, options = without_version(node.reference), sorted(node.options.items())
    return (*posixpath.split(name), node.reference, len(options), options, node.digest)
