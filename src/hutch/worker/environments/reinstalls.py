"""When `install` has to run again in a living environment.

It is due when the user's commits on the branch are no longer those of its last run, and the
difference touches what it depends on. They may have come by `sync` or by git inside, since the
branch has a merge for each. The agent's own edits never make it due.
"""

import os
import stat
from collections.abc import Collection

from hutch.core.patterns import Patterns
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.installs import files_in, is_among, used_source
from hutch.worker.environments.outgoing import outgoing_scrubber
from hutch.worker.environments.transaction import between_commits
from hutch.worker.git.upstream import merges_on


def is_due(env: Environment) -> bool:
    metadata, store, now = env.metadata, env.history.store, env.state.commit
    if metadata.needs_install or not metadata.config.install:
        return metadata.needs_install
    then = metadata.installed_commit or metadata.base.start
    if not store.objects.has(then):
        return True
    if not (changed := changed_inputs(env, then, now)):
        return False
    old, new = (
        {merge.theirs: merge.ours for merge in merges_on(store, tip, metadata.base.start)}
        for tip in (then, now)
    )
    for theirs in old.keys() ^ new.keys():
        with store.work.start("merge-base", (old | new)[theirs], theirs) as git:
            common = git.communicate()[0].decode().strip() or metadata.base.commit
        if changed & changed_inputs(env, common, theirs):
            return True
    return False


def changed_inputs(env: Environment, old: str, new: str) -> set[bytes]:
    """The files that differ between two commits, and that `install` depends on."""
    store, config = env.history.store, env.metadata.config
    if not config.install:
        return set()
    inputs, used = Patterns(config.install_inputs), set(env.metadata.installed_source)
    changed = store.trees.changed_files(*map(store.objects.tree_of, (old, new)))
    return {
        path for path, _, _ in changed if not inputs or inputs.matches(path) or is_among(path, used)
    }


def mark_installed(env: Environment, steps: Collection[int]) -> None:
    """Note that `install` has succeeded, as these steps."""
    # An installer leaves the copies that are current as they are, so earlier ones still count.
    used = {*env.metadata.installed_source, *_source_used_by(env, steps)}
    env.update_metadata(
        needs_install=False,
        install_failures=env.metadata.with_install_failure(env.state.step, None),
        installed_step=env.state.step,
        installed_commit=env.state.commit,
        installed_source=tuple(sorted(used)),
    )


def mark_failed(env: Environment, failure: str) -> None:
    """Note that a build was kept although its `install` failed."""
    text = outgoing_scrubber(env).text(failure)
    failures = env.metadata.with_install_failure(env.state.step, text)
    env.update_metadata(needs_install=True, install_failures=failures)


def _source_used_by(env: Environment, steps: Collection[int]) -> set[bytes]:
    config, store = env.metadata.config, env.history.store
    if not config.install_inputs:
        return set()
    with env.layers.lease():
        with between_commits(env):
            state, states = env.state, env.journal.read()
            layers = [each.own_layer for each in states if each.step in steps and each.own_layer]
            env.layers.retain({*state.layers, *layers})
        view, written = env.layers.view(state.layers), env.layers.view(layers)
        tracked, top = {}, config.workdir.strip("/")
        for name, _, _ in store.trees.changed_files(None, store.objects.tree_of(state.commit)):
            found = view.find(path := f"{top}/{os.fsdecode(name)}")
            if found and stat.S_ISREG(found.status.st_mode):
                tracked[path] = found
        return used_source(config, tracked, written, {path for path, _ in files_in(written)})
