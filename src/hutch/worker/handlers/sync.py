"""Bringing the user's commits into an environment: its files, its repository and its branch."""

import os
import shutil
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from hutch.core.conflicts import conflict_list
from hutch.core.patterns import Patterns
from hutch.core.records import Step, StepKind
from hutch.core.summaries import short_list
from hutch.core.text import one_line, path_text
from hutch.errors import Conflict, Error, NotFound, Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.git import OpenConflicts, Sync
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.leftovers import left_out_of
from hutch.worker.environments.overwrites import overwritten
from hutch.worker.environments.reinstalls import changed_inputs
from hutch.worker.environments.transaction import Mode, Transaction, begin
from hutch.worker.git.clone import Clone
from hutch.worker.git.conflicts import open_conflicts, parse_stages, still_open, write_stages
from hutch.worker.git.lfs import chunks_of
from hutch.worker.git.private_git import write_submodules
from hutch.worker.git.sync import Outcome, Synchronizer
from hutch.worker.handlers import handles
from hutch.worker.handlers.git import clone_in
from hutch.worker.layers.root import Root
from hutch.worker.worker import Worker

_MERGE_STATE = ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "AUTO_MERGE")


@handles(Sync)
def sync(worker: Worker, request: Sync, channel: Channel) -> Step | None:
    env = worker.environment(request)
    if hidden := [*filter(Patterns(env.config.files.hidden).matches, request.conflicts)]:
        raise Error(
            f"the conflict in {hidden[0]} cannot be resolved inside, where it is hidden",
            hint="Merge the environment instead, and resolve it in your checkout.",
        )
    command = f"sync {'--rebase ' * request.rebase}{request.ref}"
    with begin(env, Mode.FILES, request, StepKind.SYNC, command) as step, ExitStack() as stack:
        if (state := env.state_at(None)).commit != request.ours:
            return None
        clone, objects = clone_in(env, state), env.history.store.objects
        _require_ready(env, clone, request)
        if clone.git.is_clone:
            quarantine, metadata = stack.enter_context(clone.quarantine()), env.metadata
            title = env.policy.scrubber.record(one_line(metadata.title))
            synchronizer = Synchronizer(clone, quarantine, request, metadata.author, title)
            outcome = synchronizer.run(list(env.policy.scrubber.secrets()))
        else:
            outcome = Outcome(objects.tree_of(request.merged), parse_stages(request.stages))
        _describe(step, clone, request, outcome)
        merged = objects.write_commit(outcome.tree, [request.ours], env.metadata.author, command)
        _require_nothing_lost(env, clone, request.ours, merged)
        _write(env, step.files, clone, request.ours, merged, outcome)
        step.pending.tree_from, step.pending.extra_parents = merged, [request.theirs]
        if step.details["conflicts"] and changed_inputs(env, request.ours, merged):
            step.record.notes.append("Sync again after resolving them, to run `install`.")
        env.history.store.release_upload_lease()
        return step.commit()


def _require_ready(env: Environment, clone: Clone, request: Sync) -> None:
    if clone.git.is_rebasing:
        raise Conflict(
            f"a rebase is under way in {env.id}",
            hint="Run `git rebase --continue` or `git rebase --abort` there, then sync again.",
        )
    earlier = open_conflicts(clone, clone.store.objects.tree_of(request.ours))
    if earlier != OpenConflicts():
        raise Conflict(
            f"{env.id} has open conflicts in {conflict_list(earlier.unmarked, earlier.marked)}",
            hint="Resolve them there, or run `git merge --abort`, then sync again.",
        )
    if request.rebase and not clone.git.is_clone:
        raise Refused(
            f"the repository inside {env.id} was removed or replaced, so it cannot be rebased",
            hint="Sync without --rebase.",
        )
    if request.rebase and clone.config.files.hidden and clone.base.dirty:
        raise Refused(
            f"{env.id} has hidden files and started from uncommitted work, so it cannot be rebased",
            hint="Sync without --rebase.",
        )


def _require_nothing_lost(env: Environment, clone: Clone, old: str, new: str) -> None:
    """As git does for local changes, refuse to overwrite what is ignored or was left out."""
    paths = {
        path_text(path)
        for path, _ in env.history.changed_paths(old, new, clone.config.files.hidden)
        if clone.was_written(path)
    }
    lost = {each.path for each in left_out_of(env) if each.path in paths} if paths else set()
    lost.update(path_text(path) for path in overwritten(env, new) if clone.was_written(path))
    if lost:
        names = short_list([one_line(path, 200) for path in sorted(lost)], 10)
        raise Conflict(
            f"sync would overwrite changes that are not in git: {names}",
            hint="Nothing was changed. Move, delete or restore those files inside, and sync again.",
        )


def _describe(step: Transaction, clone: Clone, request: Sync, outcome: Outcome) -> None:
    paths = [*map(path_text, outcome.stages)] or ([] if request.rebase else request.conflicts)
    step.details.update({"ref": request.ref, "commit": request.theirs, "conflicts": paths})
    if not paths:
        return
    with_markers = still_open(clone, outcome.tree, outcome.stages)[0]
    marked = set(with_markers)
    unmarked = [path for path in paths if path not in marked]
    listed = conflict_list(unmarked, with_markers)
    if unmarked and not clone.git.is_clone:
        raise Conflict(
            f"{request.ref} conflicts with the work in {listed}, and the repository inside, which"
            " would keep both versions, was removed or replaced",
            hint="Merge the environment instead, and resolve them in your checkout.",
        )
    if request.rebase:
        advice = (
            f"`--ours` is {request.ref}, and `--theirs` is this environment's commit. Resolve and"
            " `git add` them, then run `GIT_EDITOR=true git rebase --continue`."
            " `git rebase --abort` undoes the sync."
        )
    else:
        advice = (
            "Rewrite each file without its <<<<<<< and >>>>>>> markers, or take a side with"
            f" `git checkout --ours` or `--theirs` (which is {request.ref}) and `git add`."
            " `git merge --abort` undoes the sync."
        )
    advice += " If the image has no git, `hutch rewind` to the step before this one undoes it."
    notes = step.record.notes
    notes.append(f"{request.ref} conflicts with this environment's work in {listed}. {advice}")
    if outcome.has_committed:
        notes.append("Uncommitted work was committed inside first.")


def _write(
    env: Environment, files: Root, clone: Clone, old: str, new: str, outcome: Outcome
) -> None:
    history, hidden, git = env.history, clone.config.files.hidden, clone.git
    with env.layers.draft() as draft:
        workspace, index = draft / "workspace", draft / "index"
        if original := clone.original.find("index"):
            shutil.copy2(original.source, index)  # It knows the files that were never touched.
        old_tree = history.store.objects.tree_of(old)
        history.checkouts.write_update(old_tree, outcome.tree, hidden, workspace, index)
        for path, is_kept in history.changed_paths(old, new, hidden):
            if is_kept:
                _copy(workspace / path, files, path)
            else:
                with suppress(NotFound):
                    files.remove(path)
        if not git.is_clone:
            return
        if not hidden:
            author = env.metadata.author
            for path in write_submodules(history.store, workspace, outcome.tree, old_tree, author):
                _copy(workspace / path / ".git", files, f"{path}/.git")
            for source in workspace.glob(".git/modules/**/*"):
                path = str(source.relative_to(workspace))
                if source.name != "config" or not git.find(path.removeprefix(".git/")):
                    _copy(source, files, path)
        write_stages(history.store.work, index, outcome.stages)
        for name in filter(git.find, _MERGE_STATE):
            files.remove(f".git/{name}")
        for name, contents in {**outcome.git_files, "index": index}.items():
            chunks = [contents] if isinstance(contents, bytes) else chunks_of(contents)
            files.write(f".git/{name}", chunks, 0o644)


def _copy(source: Path, files: Root, path: str) -> None:
    status = source.lstat()
    if stat.S_ISDIR(status.st_mode):
        files.make_folders(path)
        return
    if stat.S_ISLNK(status.st_mode):
        files.symlink(path, os.readlink(source))
    else:
        files.write(path, chunks_of(source), stat.S_IMODE(status.st_mode))
    # The index has this time, and `git merge --abort` refuses a file whose time differs.
    with files.parent(path) as (folder, name):
        times = status.st_atime_ns, status.st_mtime_ns
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
