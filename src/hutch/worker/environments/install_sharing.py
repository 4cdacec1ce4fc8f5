"""One creation's part in sharing `install`: waiting for a result, taking it or publishing it."""

import os
import re
from contextlib import ExitStack, suppress
from typing import Self

import msgspec

from hutch.core.services import is_basic
from hutch.core.text import one_line, path_text
from hutch.errors import Error
from hutch.wire.messages.environments import Create
from hutch.worker.environments.builder import Builder
from hutch.worker.environments.environment import Components, Environment
from hutch.worker.environments.installs import (
    Installed,
    Installs,
    Keys,
    copied,
    digest_of,
    files_in,
    may_hold,
)
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.services.plan import before_install, source_of
from hutch.worker.layers.store import Stack

_REUSED = "install: reused an earlier result (`hutch create --fresh` runs it again)"
_DATA_REUSED = "services: reused the data of a first start (`hutch create --fresh` starts anew)"
_NOT_REPEATED = "install: what it reads or writes in mounts and databases was not repeated"
_MAY_BE_AN_AGENTS = re.compile(r"(^|/)hutch/|^[\da-f]{7,64}\b")
"""An environment's branch, or a bare commit, which could be on one."""


class SharedInstall:
    """While the block lasts, other creations with the same inputs wait for its result."""

    def __init__(
        self,
        parts: Components,
        builder: Builder,
        pending: PendingStep,
        request: Create,
        included: Stack,
    ) -> None:
        self.is_trusted = not (request.temporary or _MAY_BE_AN_AGENTS.search(request.base.ref))
        """False if `install` may be running what an agent wrote."""
        self.reused: Installed | None = None
        self._parts, self._builder, self._pending = parts, builder, pending
        self._request, self._included = request, included
        self._store = parts.resources.host.layers
        self._installs = Installs(self._store, parts.history, request.config, request.base.start)
        is_wanted = request.install if request.config.install else self._shares_first_start()
        self._keys = self._make_keys() if is_wanted else None
        self._locks = ExitStack()

    def __enter__(self) -> Self:
        if self._keys and not self._request.fresh:
            with ExitStack() as locks:
                self.reused = self._find(self._keys, locks)
                self._locks = locks.pop_all()
        if self.reused:
            self._take(self.reused)
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    def publish(self, env: Environment, below: Stack) -> None:
        """Offer the result of `env`'s first step, whose `install` ran on the stack `below`."""
        step, state, builder = self._pending.record, env.state, self._builder
        if self.reused:
            _note_used_source(env, self.reused)
        if self._keys is None or self.reused or step.ended_by or builder.failure:
            return
        services = env.services
        if services.still_preparing() or not (env.config.install or services.have_answered):
            return
        result = Installed(
            tree=self._installs.tree,
            layer=state.own_layer,
            services=state.services,
            caches=builder.cache_layers,
            builds=builder.caches.builds,
            programs=builder.programs_used(self._request.config.install),
            record=None if step.commit or step.left_out else state.record,
        )
        result = self._installs.describe(result, below, builder.checkout)
        _note_used_source(env, result)
        if self._is_private(env, result):
            if self._request.config.install:
                builder.progress("install: its result may hold a secret, so it will not be reused")
            result = Installed(tree=result.tree, is_private=True)
        dropped = self._installs.remember(self._keys.tree, result)
        if self._keys.inputs and self.is_trusted:
            dropped |= self._installs.remember(self._keys.inputs, result)
        self._store.later(lambda: env.listener.collect(dropped))

    def _shares_first_start(self) -> bool:
        """With no `install`, whether the data that services make as they start is worth keeping.

        Those that mount the environment's files start only after its first step. Basic ones are
        promised a start of their own in each environment.
        """
        recipe, config = self._builder.recipe, self._request.config
        names = before_install(recipe, self._parts.resources.host.images)
        early = [recipe.services[name] for name in names]
        has_files = any(source_of(config, volume) for each in early for volume in each.volumes)
        return not (has_files or all(map(is_basic, early)))

    def _make_keys(self) -> Keys:
        config, parts = self._request.config, self._parts
        included = files_in(self._store.view(self._included))
        return self._installs.keys(
            (
                self._builder.set_up_identity,
                (config.install, config.install_inputs, config.env, config.shell, config.caches),
                (config.workdir, config.user, config.files, config.mounts, config.limits.disk),
                (config.services, self._request.service_images, self._request.keeps_strays),
                (config.volumes, config.aliases, self._mounted_by_services()),
                (config.network, config.secrets, config.databases, config.folder),
                (config.container, config.docker, config.nested),
                parts.resources.gateway.settings.host_settings,
                parts.history.store.excludes,
                [(path_text(path), digest_of(found)) for path, found in included],
            )
        )

    def _mounted_by_services(self) -> list[object]:
        """What the services that run during `install` see of the source, such as init scripts."""
        recipe, trees, tree = (
            self._builder.recipe,
            self._parts.history.store.trees,
            self._installs.tree,
        )
        names = sorted(before_install(recipe, self._parts.resources.host.images))
        paths = (volume.source for name in names for volume in recipe.services[name].volumes)
        return [tree if it == "." else trees.find(tree, os.fsencode(it)) for it in paths if it]

    def _find(self, keys: Keys, locks: ExitStack) -> Installed | None:
        """A result that fits. Without one, `locks` has the keys that others should wait for."""
        reason = None
        for key in filter(None, (keys.inputs, keys.tree)):
            with ExitStack() as lock:
                result = self._installs.recall(key)
                if result is None or self._misfit(result):
                    if (known := self._installs.recall(keys.tree)) and not self._misfit(known):
                        result = known
                    else:
                        lock.enter_context(self._builder.building(key, "install"))
                        result = self._installs.recall(key)
                if result and (result.is_private or not (reason := self._misfit(result))):
                    locks.close()
                    return None if result.is_private else result
                # Nobody waits for a result that they would not be given.
                if key == keys.tree or (self.is_trusted and result is None):
                    locks.enter_context(lock.pop_all())
        if reason:
            self._builder.progress(f"install: runs again, since {one_line(path_text(reason), 300)}")
        return None

    def _misfit(self, result: Installed) -> str | None:
        if result.is_private:
            return None
        if not self._builder.has_programs(result.programs):
            return "a program on your PATH has changed"
        return self._installs.misfit(result, self._builder.checkout)

    def _take(self, result: Installed) -> None:
        pending, record = self._pending, self._pending.record
        if not self._request.config.install:
            self._builder.progress(_DATA_REUSED)
            return
        self._builder.progress(_REUSED)
        if self._request.config.mounts or self._request.config.databases:
            self._builder.progress(_NOT_REPEATED)
        pending.details["install_reused"] = True
        pending.notes.append("`install` did not run: an earlier result was reused.")
        pending.shared_layer = result.layer
        if result.record and self._installs.has_same_rules(result):
            with suppress(Error):  # The records go some time after their environment.
                first = self._parts.history.read_step(result.record, 0)
                record.other_files, pending.is_staged = first.other_files, True
                record.omitted |= {k: n for k, n in first.omitted.items() if k == "other_files"}

    def _is_private(self, env: Environment, result: Installed) -> bool:
        config, store = self._request.config, self._store
        named = msgspec.json.encode(config.services).decode()
        # A database keeps a password in a form that no search finds.
        if any(name in named for name, secret in config.secrets.items() if not secret.hosts):
            return True
        credentials = (each.encode() for each in env.metadata.included_secrets or ())
        secrets = env.policy.secrets.readable.union(credentials)
        included = dict(files_in(store.view(self._included)))
        written = store.view(filter(None, [result.layer]))
        if any(map(written.find, included)):
            return True
        images = map(env.resources.host.images.get, env.recipe.service_images.values())
        given = {layer for image in images for layer in image.layers}
        stacks = result.services.values()
        data = (store.view(layer for layer in stack if layer not in given) for stack in stacks)
        return any(may_hold(view, secrets) or copied(included, view) for view in (written, *data))


def _note_used_source(env: Environment, result: Installed) -> None:
    if result.used_source:
        env.update_metadata(installed_source=tuple(result.used_source))
