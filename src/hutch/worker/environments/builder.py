"""Building an environment's file system: image, set-up, checkout, install."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from hutch.core.output import HeadAndTail
from hutch.core.records import MOST_LISTED
from hutch.core.text import one_line
from hutch.errors import Cancelled, SetupFailed
from hutch.wire.channel import Channel
from hutch.wire.messages.base import Stream
from hutch.wire.messages.commands import Command
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import Recipe
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.programs import find_user
from hutch.worker.environments.read_only import protected_paths
from hutch.worker.environments.scaffold import scaffolded
from hutch.worker.layers.copier import merge
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.sandbox.spec import User

_MOST_CACHE_LAYERS = 4
_SHOWN_OUTPUT = 4000
_HINTS = {
    "setup": "`setup` runs before the source arrives: "
    "a command that needs the repository's files belongs under `install`.",
    "install": "Fix it under `install` in the project's config.",
}


class Builder:
    def __init__(
        self, env: Environment, recipe: Recipe, draft: PendingStep, channel: Channel
    ) -> None:
        self._env = env
        self._store = env.worker.layers
        self._config = env.facts.config
        self._recipe = recipe
        self._draft = draft
        self._channel = channel
        self._image = env.worker.images.get(recipe.image)
        self._cache_key = f"caches {env.project} {recipe.image} {self._config.caches}"
        self.user = User()

    def progress(self, line: str) -> None:
        self._channel.send(line.encode(errors="replace"), Stream.PROGRESS)

    def floor(self, *, fresh: bool, fills_caches: bool) -> Stack:
        """The layers that environments share, up to the checkout."""
        env, config = self._env, self._config
        folders = [mount.to for mount in config.mounts if Path(mount.source).is_dir()]
        stack = scaffolded(self._store, self._image, (config.workdir, *folders))
        caches = () if fresh else self._store.recall(self._cache_key) or ()
        stack = (*stack, *caches, *self._set_up(stack, caches, fresh, fills_caches))
        self.user = find_user(config.user or self._image.user, self._store.view(stack))
        checkout = env.history.checkout(env.base, config, env.author, self.user.ids, self.progress)
        protected = protected_paths(self._store.view(checkout.layers), config)
        env.facts = replace(env.facts, objects=str(checkout.objects), protected=protected)
        return (*stack, *checkout.layers)

    def workspace_of(self, layers: Stack) -> Stack:
        """What those layers changed in the workspace, as one layer."""
        return self._extract(layers, [self._config.workdir])

    def included(self, stack: Stack, archive: IO[bytes]) -> Stack:
        binds = self._env.resources.binds(self._recipe.image, protected=False)
        with self._env.resources.mount(stack, binds) as machine:
            with machine.overlay.root.at("/", self.user.ids) as root:
                root.extract(archive, self._config.workdir)
            changes = machine.close()
        return (self._store.seal(changes),) if changes else ()

    def install(self, stack: Stack) -> Path | None:
        changes = self._run(stack, "install", self._config.install, self.user)
        self._draft.keep_output()
        return changes

    def fill_caches(self, layers: Stack) -> None:
        if not (self._config.caches and layers):
            return
        with self._store.building(self._cache_key):
            stack = self._store.recall(self._cache_key) or ()
            stack += self._extract(layers, self._config.caches)
            if len(stack) > _MOST_CACHE_LAYERS:
                stack = self._extract(stack, self._config.caches)
            self._store.remember(self._cache_key, stack)

    def _set_up(self, stack: Stack, caches: Stack, fresh: bool, fills_caches: bool) -> Stack:
        recipe, config = self._recipe, self._config
        if not recipe.setup:
            return ()
        inputs = (
            stack,
            recipe.setup,
            recipe.variables,
            config.mounts,
            config.secrets,
            config.network,
        )
        digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()
        key = f"setup {self._env.project} {digest}"
        with self._store.building(key):
            if not fresh and (cached := self._store.recall(key)) is not None:
                return cached
            changes = self._run((*stack, *caches), "setup", recipe.setup, User())
            layers = (self._store.seal(changes),) if changes else ()
            self._store.remember(key, layers)
        if fills_caches:
            self.fill_caches(layers)
        return layers

    def _run(self, stack: Stack, phase: str, lines: Sequence[str], user: User) -> Path | None:
        if not lines:
            return None
        resources = self._env.resources
        binds = resources.binds(self._recipe.image, protected=phase == "install")
        with resources.mount(stack, binds) as machine:
            for line in lines:
                self._run_line(machine, phase, line, user)
            return machine.close()

    def _run_line(self, machine: Sandbox, phase: str, line: str, user: User) -> None:
        self.progress(f"{phase}: {one_line(line, 200)}")
        resources, output = self._env.resources, HeadAndTail(_SHOWN_OUTPUT)

        def hear(stream: Stream, data: bytes) -> None:
            output.write(data)
            self._draft.transcript.write(stream, data)

        command = Command(argv=["sh", "-c", line], text=line)
        program = resources.program(command, self._recipe.image, user, self._recipe.variables)
        job = resources.launch(machine, program, hear)
        self._channel.on_close(lambda: job.kill("cancel"))
        if seconds := self._config.limits.command_seconds:
            job.kill_after(seconds, "time")
        job.finished.wait()
        processes = self._draft.record.processes
        processes += job.supervisor.drain()[0][: MOST_LISTED - len(processes)]
        if job.ended_by == "cancel":
            raise Cancelled("the set-up was given up")
        if job.exit_code:
            cause = f"failed with exit code {job.exit_code}"
            if job.ended_by:
                cause = f"ran into the {job.ended_by} limit"
            lines = [f"the {phase} command `{line}` {cause}", output.text().rstrip()]
            lines += self._env.guard.drain().notes
            raise SetupFailed("\n".join(filter(None, lines)), hint=_HINTS[phase])

    def _extract(self, layers: Stack, paths: Sequence[str]) -> Stack:
        with self._store.draft() as draft:
            only = [path.strip("/") for path in paths]
            merge([self._store.path(layer) for layer in layers], draft, only)
            return (self._store.seal(draft),) if any(draft.iterdir()) else ()
