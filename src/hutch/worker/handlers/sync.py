"""Applying a merge that the client has made to an environment's files and branch."""

import os
import stat
from contextlib import suppress

from hutch.core.patterns import Patterns
from hutch.core.records import Step, StepKind
from hutch.core.text import one_line
from hutch.errors import Error, NotFound
from hutch.wire.channel import Channel
from hutch.wire.messages.git import Sync
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.transaction import (
    Mode,
    begin,
)
from hutch.worker.git.lfs import chunks_of
from hutch.worker.handlers import handles
from hutch.worker.layers.root import Root
from hutch.worker.worker import Worker


@handles(Sync)
def sync(worker: Worker, request: Sync, channel: Channel) -> Step | None:
    env = worker.environment(request)
    if hidden := [*filter(Patterns(env.config.files.hidden).matches, request.conflicts)]:
        raise Error(
            f"the conflict in {hidden[0]} cannot be resolved inside, where it is hidden",
            hint="Merge the environment instead, and resolve it in your checkout.",
        )
    with begin(env, Mode.FILES, request, StepKind.SYNC, f"sync {request.ref}") as step:
        if env.state.commit != request.ours:
            return None
        _write_files(env, step.files, request)
        step.pending.tree_from, step.pending.extra_parents = request.merged, [request.theirs]
        step.details.update(
            {"ref": request.ref, "commit": request.theirs, "conflicts": request.conflicts}
        )
        if request.conflicts:
            step.record.notes.append(
                f"{request.ref} conflicts with this environment's work in"
                f" {one_line(', '.join(request.conflicts), 1000)}. Edit the files to resolve"
                " that; both versions of a line are kept between <<<<<<< and >>>>>>>."
            )
        return step.commit()


def _write_files(env: Environment, files: Root, request: Sync) -> None:
    commits, hidden = (request.ours, request.merged), env.config.files.hidden
    with env.layers.draft() as layer:
        env.history.restore(*commits, layer, "", hidden)
        for path, is_kept in env.history.changed_paths(*commits, hidden):
            source = layer / path
            if not is_kept:
                with suppress(NotFound):
                    files.remove(path)
            elif stat.S_ISLNK(mode := source.lstat().st_mode):
                files.symlink(path, os.readlink(source))
            elif stat.S_ISDIR(mode):
                files.make_folders(path)
            else:
                files.write(path, chunks_of(source), stat.S_IMODE(mode))
