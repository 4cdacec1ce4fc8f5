"""Granting and revoking the user's trust in a project's config and in pulled environments."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from msgspec import Struct

from hutch.client.config.bounds import limit_text
from hutch.client.config.sources import project_source
from hutch.client.config.trust import Trust
from hutch.client.host.destinations import look_up
from hutch.core.network.addresses import Address, Scope
from hutch.sdk.project import Project, context_of
from hutch.sdk.records import awaiting_trust
from hutch.sharing.pull import PulledEnvironment
from hutch.wire.messages.worker import GetStatus

_ASKING_SECONDS = 10


class TrustReport(Struct, frozen=True):
    trusted: bool
    """Whether nothing is left that needs trust."""
    file: str | None
    asks: list[str]
    """What the config asked for that was not trusted before."""
    pulled: list[dict[str, str]]
    """The `id` and `description` of each pulled environment that was not trusted before."""


class TrustReview:
    """The config is read once, so that accepting it cannot accept an edit made meanwhile."""

    def __init__(self, project: Project) -> None:
        self._project = project
        context = context_of(project)
        source = project_source(context.root, context.folder)
        self._trust = Trust(context.repository, context.home, source)
        self.file_name = self._trust.source.name
        """None if the project has no config file."""

    def has_pending(self) -> bool:
        """Whether the config has anything that keeps environments from being created."""
        return bool(self._trust.pending())

    def config_requests(self) -> list[str]:
        """A line for each thing in the config that the user has not agreed to yet."""
        private = [
            f"network.allow: {rule} leads to the private address {address}"
            for rule, address in self._private_rules.items()
        ]
        raised = [
            f"limits.{key}: {limit_text(key, amount)}, above the default of "
            + limit_text(key, default)
            for key, (amount, default) in self._raised_limits.items()
        ]
        return self._trust.pending() + private + raised

    def accept_config(self) -> None:
        self._trust.accept(self._private_rules)
        self._trust.accept_limits({key: amount for key, (amount, _) in self._raised_limits.items()})

    @cached_property
    def _raised_limits(self) -> dict[str, tuple[int, int]]:
        """Each that is above the default of a worker, with the lowest such default."""
        if not (asked := self._trust.untrusted_limits()):
            return {}
        replies, _ = context_of(self._project).workers.ask_all(GetStatus(), seconds=_ASKING_SECONDS)
        raised = {}
        for key, amount in asked.items():
            defaults = (each.default_limits.get(key, amount) for each in replies.values())
            if (default := min(defaults, default=amount)) < amount:
                raised[key] = amount, default
        return raised

    @cached_property
    def _private_rules(self) -> dict[str, Address]:
        """Looked up once, so that only what was shown is accepted."""
        names = self._trust.untrusted_names()
        with ThreadPoolExecutor(16) as pool:
            return {
                rule: each.address
                for rule, found in zip(names, pool.map(look_up, names.values()), strict=True)
                for each in found
                if each.address and each.scope is Scope.PRIVATE
            }

    def revoke_config(self) -> None:
        self._trust.revoke()

    def pulled_environments(self) -> list[PulledEnvironment]:
        """Those that are not trusted yet."""
        return awaiting_trust(self._project)

    def report(self, *, accept: bool) -> TrustReport:
        """Everything that needs trust. With `accept`, all of it is trusted afterwards."""
        requests, pulled = self.config_requests(), self.pulled_environments()
        described = [{"id": each.id, "description": each.describe()} for each in pulled]
        if accept:
            self.accept_config()
            for each in pulled:
                each.trust()
        return TrustReport(accept or not (requests or pulled), self.file_name, requests, described)
