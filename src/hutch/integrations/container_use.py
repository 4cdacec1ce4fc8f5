"""Migrating container-use's environments, from the refs and notes in the user's repository."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from hutch.client.config.container_use import from_container_use
from hutch.client.config.grants import grants
from hutch.client.config.readers import BadValue, path_name
from hutch.client.config.sources import Source
from hutch.client.git.transfer import fetch, send_commit, send_history
from hutch.client.git.upstream import MIGRATION
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.errors import ConfigError, Error
from hutch.sdk.environment import Environment, connection_of
from hutch.sdk.project import Project, context_of
from hutch.wire.messages.git import Sync

REMOTE = "container-use"
_BRANCHES = f"refs/remotes/{REMOTE}/"
_STATE_NOTES = "refs/notes/container-use-state"


@dataclass
class ContainerUseEnvironment:
    project: Project
    id: str
    tip: str

    def __post_init__(self) -> None:
        self._state = self._read_state()
        subject_prefix = f"Create environment {self.id}: "
        found = context_of(self.project).repository.git(
            "log", "-1", "--format=%P%n%s", "--fixed-strings", f"--grep={subject_prefix}", self.tip
        )
        parents, _, subject = found.partition("\n")
        self._started_from = parents.partition(" ")[0]
        title = self._state.get("title")
        self.title = (
            title if isinstance(title, str) and title else subject.removeprefix(subject_prefix)
        )

    def config(self, image: str | None = None) -> Config:
        """The project's config, with this environment's image, commands, variables and so on."""
        config = self.project.config()
        if "config" in self._state:
            try:
                settings, _ = from_container_use(self._state["config"])
            except BadValue as bad:
                raise ConfigError(
                    f"its config cannot be read: {path_name(bad.path)}: {bad.message}",
                    hint=bad.hint,
                ) from None
            own = Source(self.project.root, settings=settings).config()
            config = replace(
                config,
                image=own.image,
                workdir=own.workdir,
                setup=own.setup,
                install=own.install,
                env=own.env,
                services=own.services,
                secrets=own.secrets | config.secrets,
            )
        return replace(config, image=image or config.image)

    def untrusted_access(self, image: str | None = None) -> list[str]:
        """The access to the user's machine that it needs beyond the project's trusted config."""
        root, trusted = self.project.root, self.project.config()
        known = grants(trusted, root) + grants(Config(image=image), root)
        return [line for line in grants(self.config(image), root) if line not in known]

    def migrate(self, image: str | None = None) -> Environment:
        """Create it in Hutch. Its commits become one step on top of the merge base."""
        repository = context_of(self.project).repository
        base = self._base()
        env = self.project.create(self.title, name=self.id, config=self.config(image), base=base)
        connection = connection_of(env)
        try:
            send_history(repository, connection.worker, self.tip)
            send_commit(repository, connection.worker, self.tip, [base.commit])
            request = connection.request(
                Sync,
                ref=f"{REMOTE}/{self.id}",
                ours=env.inspect().commit,
                theirs=self.tip,
                merged=self.tip,
                explanation=MIGRATION,
            )
            if connection.call(request) is None:
                raise Error(f"{self.id} changed while it was brought over", hint="Try again.")
            fetch(repository, connection.worker, env.id)
        except BaseException:
            with suppress(Error):
                env.delete(force=True)
            raise
        return env

    def _base(self) -> Base:
        repository = context_of(self.project).repository
        head = repository.base()
        shared = repository.git("merge-base", head.commit, self.tip, check=False)
        # It may have started on another branch, whose commits are not its work.
        if self._started_from and not (
            shared and repository.is_ancestor(self._started_from, shared)
        ):
            return Base(self._started_from, self._started_from)
        return Base(head.ref, shared or self.tip)

    def _read_state(self) -> dict[str, Any]:
        note = context_of(self.project).repository.git(
            "notes", f"--ref={_STATE_NOTES}", "show", self.tip, check=False
        )
        with suppress(ValueError):
            # container-use's first releases kept a list of states, without a config.
            if isinstance(state := json.loads(note), dict):
                return {key: value for key, value in state.items() if value}
        return {}


def find_environments(project: Project) -> dict[str, ContainerUseEnvironment]:
    tips = context_of(project).repository.refs(_BRANCHES)
    ids = {ref.removeprefix(_BRANCHES): tip for ref, tip in tips.items()}
    return {
        id: ContainerUseEnvironment(project, id, tip) for id, tip in ids.items() if id != "HEAD"
    }
