"""What deleting an environment would lose, apart from its branch and what is in its .git."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from hutch.core.patterns import Patterns
from hutch.core.record_format import LARGEST_FILE
from hutch.core.records import MOST_LISTED, LeftOut, LeftOutReason, Step, StepKind
from hutch.core.text import one_line, path_from_text, path_text
from hutch.errors import NotFound, UnmergedWork
from hutch.wire.messages.environments import Leftovers
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.transaction import between_commits, between_steps, flush
from hutch.worker.git.conversion import WrongEncoding, to_git
from hutch.worker.git.ignores import AttributeRules, Ignores
from hutch.worker.git.index import read_index
from hutch.worker.git.lfs import digest_in
from hutch.worker.git.staging import rules_in
from hutch.worker.git.trees import FOLDER, SUBMODULE, Entry
from hutch.worker.layers.view import Found, View


def leftovers_of(env: Environment) -> Leftovers:
    """This reads the environment's records and own layers, so it is not for a step."""
    running = steps_under_way(env)
    flush(env, thorough=True)
    workspace = _Workspace(env)
    repositories, left_out = workspace.search()
    found = Leftovers(
        step=workspace.step, running=running, repositories=repositories, left_out=left_out
    )
    return env.policy.scrubber.record(found)


def left_out_of(env: Environment) -> list[LeftOut]:
    """The changes that the branch lacks, as of the last step."""
    return _Workspace(env).search()[1]


def left_out_by_step(env: Environment) -> dict[int, list[LeftOut]]:
    """What each step left out, without the new files that have been removed since."""
    state, top = env.state_at(None), env.metadata.config.workdir.strip("/")
    views = [
        env.layers.view(each) for each in (state.layers, state.layers[: env.recipe.base_depth])
    ]

    def is_gone(each: LeftOut) -> bool:
        if each.unlisted or "***" in each.path:
            return False
        return not any(view.find(f"{top}/{path_from_text(each.path)}") for view in views)

    steps = list(env.history.read_steps(state.record, range(state.step + 1)))
    # The files of steps that were pulled were never here.
    pulled = max((step.step for step in steps if step.kind == StepKind.PULL), default=-1)
    found = {
        step.step: [each for each in step.left_out if step.step <= pulled or not is_gone(each)]
        for step in steps
    }
    return {number: left_out for number, left_out in found.items() if left_out}


def steps_under_way(env: Environment) -> list[str]:
    """Commands and terminals that somebody waits for. Background commands are not among them."""
    background = {each.job for each in env.processes.all()}
    jobs = [step for job, step in list(env.live.jobs.items()) if job not in background]
    commands = [env.live.foreground, *map(_described, jobs)]
    scrubbed = env.policy.scrubber.record([each for each in commands if each is not None])
    return [one_line(each, 80) for each in dict.fromkeys(scrubbed)]


def _described(step: PendingStep) -> str:
    if step.is_login:
        return f"over SSH: {step.record.command or 'a shell'}"
    return step.record.command or step.record.kind


@contextmanager
def unchanged_since(env: Environment, step: int) -> Iterator[None]:
    """Keep new steps out during the block. Raises if one since `step` may have made new work."""
    _require_no_step(env)  # Before the step lock, which a command may hold for long.
    with between_steps(env, cancellable=True), between_commits(env):
        _require_no_step(env)
        flush(env, thorough=True)
        newer = env.history.read_steps(env.state.record, range(step + 1, env.state.step + 1))
        if any(map(_may_hold_work, newer)):
            raise _refusal(env, "it changed while it was checked")
        yield


def _require_no_step(env: Environment) -> None:
    if running := steps_under_way(env):
        raise _refusal(env, f"it has a step under way: {running[0]}")


def _refusal(env: Environment, reason: str) -> UnmergedWork:
    return UnmergedWork(
        f"{env.id} was not deleted, since {reason}", hint="Try again, or delete it with --force."
    )


def _may_hold_work(step: Step) -> bool:
    """A server that only writes its ignored log must not keep an environment for ever."""
    return (
        bool(step.commit or step.left_out or "other_files" in step.omitted)
        or step.kind in (StepKind.REWIND, StepKind.UNREADABLE)
        or any("/.git/" in f"{each.path}/" for each in step.other_files)
    )


class _Workspace:
    """The workspace after the last step. Paths are relative to it."""

    def __init__(self, env: Environment) -> None:
        state, self._env = env.state_at(None), env
        depth = env.metadata.recipes[state.recipe].base_depth
        self.step = state.step
        self._top = env.metadata.config.workdir.strip("/") + "/"
        self._now, self._base, self._own = (
            env.layers.view(stack)
            for stack in (state.layers, state.layers[:depth], state.layers[depth:])
        )
        self._trees = env.history.store.trees
        self._tree = self._trees.objects.tree_of(state.commit)
        read = partial(rules_in, self._now, self._top)
        self._ignores, self._attributes = Ignores(read), AttributeRules(read)
        steps = env.history.read_steps(state.record, range(state.step + 1))
        recorded = [each for step in steps for each in step.left_out]
        self._recorded = {
            each.path: LeftOut(each.path, each.reason, each.detail) for each in recorded
        }
        # A record lists only so many paths, and masks a secret in one.
        self._is_cut = any(each.unlisted or "***" in each.path for each in recorded)
        self._included = Patterns(env.metadata.config.files.include)

    def search(self) -> tuple[list[str], list[LeftOut]]:
        """The nested repositories, and the changes that the branch still lacks."""
        repositories: list[str] = []
        lost: list[LeftOut] = []
        for path, found in self._own_files():
            if (folder := path.removesuffix("/.git")) != path and self._is_repository(path, found):
                if self._is_own_repository(folder, found):
                    repositories.append(path_text(folder))
                continue
            known = self._recorded.get(path_text(path))
            if known is None and self._included.matches(path):
                if self._is_lost(path, found, None) and not self._is_as_installed(path, found):
                    lost.append(LeftOut(path_text(path), LeftOutReason.UNKNOWN, "in files.include"))
            elif (known or self._is_cut) and self._is_lost(path, found, known):
                lost.append(known or LeftOut(path_text(path), LeftOutReason.UNKNOWN))
        for known in self._recorded.values():
            where = self._top + path_from_text(known.path)
            is_in_submodule = known.reason == LeftOutReason.IN_SUBMODULE
            if is_in_submodule and not self._now.find(where):
                name = os.fsencode(path_from_text(known.path))
                lost += [known] if self._trees.find(self._with_submodules, name) else []
        return sorted(repositories)[:MOST_LISTED], lost[:MOST_LISTED]

    def _own_files(self) -> Iterator[tuple[str, Found]]:
        """Each file that a step wrote, and each nested .git as a whole."""
        pending = [""]
        while pending:
            folder = pending.pop()
            for name, found in sorted(self._own.list((self._top + folder).rstrip("/")).items()):
                if (path := folder + name) == ".git":
                    continue
                is_whole = name == ".git" and self._is_repository(path, found)
                if stat.S_ISDIR(found.status.st_mode) and not is_whole:
                    pending.append(f"{path}/")
                else:
                    yield path, found

    def _is_repository(self, path: str, found: Found) -> bool:
        if stat.S_ISDIR(found.status.st_mode):
            return self._now.find(f"{self._top}{path}/HEAD") is not None
        return rules_in(self._now, self._top, os.fsencode(path)).startswith(b"gitdir:")

    def _is_own_repository(self, folder: str, found: Found) -> bool:
        """Not a submodule, whose commits the .git at the top holds, nor what `install` cloned."""
        if not stat.S_ISDIR(found.status.st_mode):
            return not self._is_in_submodule(folder)
        return not all(
            self._is_as_installed(path.removeprefix(self._top), each)
            for path, each in self._own.walk(f"{self._top}{folder}/.git")
            if not (stat.S_ISDIR(each.status.st_mode) or path.endswith("/.git/index"))
        )

    def _is_as_installed(self, path: str, found: Found) -> bool:
        return _is_same(found, self._installed.find(self._top + path) if self._installed else None)

    @cached_property
    def _installed(self) -> View | None:
        with suppress(NotFound):
            return self._env.view(0)
        return None

    @cached_property
    def _with_submodules(self) -> str:
        return self._env.history.store.visible_trees.with_submodules(self._tree)

    def _is_in_submodule(self, path: str) -> bool:
        while path and (entry := self._tracked(path)) is None:
            path = path.rpartition("/")[0]
        return bool(path and entry and entry.mode == SUBMODULE)

    def _tracked(self, path: str) -> Entry | None:
        return self._trees.find(self._tree, os.fsencode(path))

    def _is_lost(self, path: str, found: Found, known: LeftOut | None) -> bool:
        """A file that was left out may have been mended, put back or ignored since."""
        name, tracked = os.fsencode(path), self._tracked(path)
        if known and known.reason == LeftOutReason.IN_SUBMODULE:
            tracked = self._trees.find(self._with_submodules, name)
        if tracked and tracked.mode != FOLDER:
            return known is not None and not self._is_committed(name, found, tracked)
        if self._ignores.covers(name):
            index = read_index(self._now, self._top + ".git", self._trees.objects.algorithm)
            if not (index and index.find(name)):
                return False
        return not _is_same(found, self._base.find(self._top + path))

    def _is_committed(self, path: bytes, found: Found, tracked: Entry) -> bool:
        attributes = self._attributes.of(path)
        is_lfs = attributes.get(b"filter") == b"lfs" and stat.S_ISREG(found.status.st_mode)
        if is_lfs and (digest := digest_in(self._trees.objects.read(tracked.oid))):
            with found.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        if (data := _contents(found)) is None:
            return False
        forms = [data]
        with suppress(WrongEncoding):
            forms.append(to_git(data, attributes, bytes))
        return any(self._trees.objects.name(b"blob", form) == tracked.oid for form in forms)


def _is_same(found: Found, other: Found | None) -> bool:
    if other is None or found.status.st_size != other.status.st_size:
        return False
    if found.source == other.source:
        return True
    return (data := _contents(found)) is not None and data == _contents(other)


def _contents(found: Found) -> bytes | None:
    """None for what git could not hold."""
    if stat.S_ISLNK(found.status.st_mode):
        return os.fsencode(os.readlink(found.source))
    if not stat.S_ISREG(found.status.st_mode) or found.status.st_size > LARGEST_FILE:
        return None
    with found.open() as file:
        return file.read()
