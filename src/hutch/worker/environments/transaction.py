"""The step transaction: the one way in which an environment changes.

    with begin(env, Mode.FILES, request, StepKind.DELETE, "delete a.txt") as step:
        step.files.remove("a.txt")
        return step.commit()

The rules of a step
-------------------

1. **Wait.** An exclusive step waits for the one before it. Terminals, shared commands and notes
   do not wait, and are not waited for. A caller who waits is told what for, and if they give up,
   the step never begins. `Mode` says which of rules 1 to 3 apply.
2. **Admit.** The step is refused if the environment is deleted, untrusted, paused, over its budget,
   out of disk or without its secrets, or if the agent has yet to read a message that came with a
   pause. A refused step has changed nothing.
3. **Prepare.** What running commands have written is recorded first, as a step of their own, and
   services that are not running are started.
4. **Mount.** The file system is mounted when the step first needs it. Steps that overlap share one
   mount, and the last of them closes it or keeps it for the next command. Services that mount a
   part of it keep it open too. A command's call is noted on disk before the command starts, so
   that no retry starts it again.
5. **Commit.** The changes are sealed as a layer, committed to git and described in a record. Then
   one line is appended to the journal, and from that moment the step exists. The refs, the budget
   and the watchers follow.
6. **Roll back.** A block that ends without a commit leaves no step. Its changes are dropped, unless
   another step shares the mount; then they are recorded with that one.

An environment's first step has no environment to lock yet: see `commit_first_step`.

The two locks
-------------

The *step lock* is held for the whole of an exclusive step. The *state lock* is held briefly, around
each change of the mount, the services and the journal. The step lock is always taken first, and
the locks of an older environment before those of a newer one.

No other module takes them. Code that is not a step holds an environment still with one of:

- `between_commits`: no step is recorded and nothing is mounted or unmounted. Commands run on.
- `beside_commands`: the same, and the only exclusive step that may be under way is a command.
- `between_steps`: no exclusive step is under way. Terminals and background commands run on.
- `unmounted`: all of those, and nothing runs or is mounted.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hutch.core.editors import EDIT, is_editors_own
from hutch.core.records import Actor, Caller, EndedBy, ModelTurn, Step, StepDetails, StepKind
from hutch.core.scratch import resume_hint
from hutch.core.services import with_dependencies
from hutch.core.text import counted, one_line
from hutch.errors import Error, NotFound, Paused, Refused, Untrusted
from hutch.util.threads import try_locks
from hutch.wire.messages.base import StepRequest
from hutch.worker.environments import quota, reclaiming
from hutch.worker.environments.disks import GuardedRoot, require_floor
from hutch.worker.environments.environment import Components, Environment
from hutch.worker.environments.journal import Metadata, Recipe, Snapshot, State, deleted_error
from hutch.worker.environments.pending_step import Origin, PendingStep
from hutch.worker.environments.services import startup
from hutch.worker.environments.services.container import ServiceContainer
from hutch.worker.environments.services.plan import Plan
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import Root
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.job import Job, Sink
from hutch.worker.sandbox.runtime import Program
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import waiting
from hutch.worker.system.deferred import defer

_SEPARATING_SECONDS = 10

log = logging.getLogger(__name__)


class Mode(Enum):
    """What happens before a step begins."""

    COMMAND = "wait", "admit", "flush", "services"
    SHARED_COMMAND = "admit", "flush", "services"
    """Terminals, and agents that run inside."""
    FILES = "wait", "admit", "flush"
    SHARED_FILES = "admit", "flush"
    """What a login saves."""
    CONFIGURE = "wait", "admit"
    """Rewinding, rebuilding and adding a service."""
    UNCONDITIONAL = ("wait",)
    """Stopping services and recovering, which must work when other steps are refused."""
    NOTE = ()
    """Messages, model turns and changes of policy. They change no file."""

    def __init__(self, *rules: str) -> None:
        self.is_exclusive = "wait" in rules
        self.admits = "admit" in rules
        self.flushes = "flush" in rules
        self.starts_services = "services" in rules


@contextmanager
def begin(
    env: Environment,
    mode: Mode,
    origin: Origin | StepRequest[Any],
    kind: StepKind,
    command: str | None = None,
) -> Iterator["Transaction"]:
    """Begin a step. It is rolled back unless the block calls `commit`."""
    notified = env.metadata.last_notified
    if mode.is_exclusive:
        _take_turn(env, cancellable=mode.admits)
    behind = env.live.exclusive
    try:
        if mode.is_exclusive:
            env.live.exclusive = command
        if mode.admits:
            wait_for_state(env)
            admit(env, origin.caller)
            if isinstance(origin, StepRequest) and origin.takes_notices:
                env.require_message_read(notified)
        if mode.flushes:
            flush(env)
        elif mode is Mode.NOTE:  # It stores the services' data too.
            _reclaim_disk_between_mounts(env)
        if mode.starts_services:
            start_services(env)
        step = Transaction(env, PendingStep(origin, kind, command))
        try:
            yield step
        finally:
            step.close()
        if mode.flushes:
            _reclaim_disk_between_mounts(env)
    finally:
        if mode.is_exclusive:
            env.live.exclusive = behind
            env.locks.step.release()


def _take_turn(env: Environment, *, cancellable: bool) -> None:
    def reason() -> str:
        if not (command := env.live.exclusive):
            return f"the step that is under way in {env.id}"
        return f"`{one_line(env.policy.scrubber.record(command), 80)}` to end in {env.id}"

    env.locks.step.wait(reason, cancellable=cancellable)


def wait_for_state(env: Environment) -> None:
    """Wait until the state lock is free, at a point where the caller can still give up."""
    with waiting.holding(
        env.locks.state,
        lambda: f"{env.id} to start its container or record a step",
        after=waiting.LONG_MOMENT,
    ):
        pass


class Transaction:
    """A step that has begun. Make one with `begin`."""

    def __init__(self, env: Environment, pending: PendingStep) -> None:
        self.pending = pending
        self._env = env
        self._sandbox: Sandbox | None = None
        self._files: GuardedRoot | None = None
        self._job: Job | None = None
        self._has_detached = False
        self._is_foreground = False
        self._is_brief = False

    @property
    def record(self) -> Step:
        return self.pending.record

    @property
    def details(self) -> StepDetails:
        return self.pending.details

    @property
    def has_job(self) -> bool:
        """Whether it has started a command that is not recorded yet."""
        return self._job is not None

    def atomically(self) -> AbstractContextManager[object]:
        """No other step is recorded, mounts or unmounts during the block. Keep it short."""
        return self._env.locks.state

    @property
    def files(self) -> GuardedRoot:
        """The environment's files, to change as part of this step."""
        if self._files is None:
            env, workdir = self._env, self._env.metadata.config.workdir
            with env.locks.state:
                overlay = self._mount().overlay
                owner = env.resources.user(env.metadata, env.state).ids
                if not self.pending.is_login:
                    self._enter_foreground()
            mounts = env.resources.writable_mounts
            if self.record.kind == StepKind.SYNC:
                # The user's own commits may change what is read-only for everybody else.
                with overlay.without_binds() as root:
                    self._files = GuardedRoot(root, workdir, owner, mounts)
            else:
                self._files = GuardedRoot(overlay.root, workdir, owner, mounts)
        return self._files

    def launch(
        self,
        make_program: Callable[[Sandbox], Program],
        sink: Sink,
        *,
        foreground: bool,
        is_command: bool,
        unmasked: Sink | None = None,
    ) -> Job:
        """Start the step's program. `is_command` says that a caller waits for it to end soon."""
        env = self._env
        with env.locks.state:
            program = make_program(sandbox := self._mount())
            if not (sandbox.has_container or unmasked):
                reason = f"the container of {env.id} to start"
                with waiting.announced(reason, after=waiting.LONG_MOMENT):
                    env.resources.container(sandbox, program)
            waiting.require_caller()
            env.calls.note_started(self.pending.call_id)
            # A shared command that overlaps with no other is as quick as any.
            self._is_brief = foreground or (is_command and not env.live.jobs)
            if unmasked:
                job = env.resources.launch_login(sandbox, program, sink, unmasked)
            else:
                job = env.resources.launch_shared(sandbox, program, sink, is_brief=self._is_brief)
            env.live.jobs[job], self._job = self.pending, job
            if is_command:
                env.live.commands.add(self.pending)
        if foreground:
            self._enter_foreground()
            env.changed()
        return job

    def detach(self, pending: PendingStep) -> "Transaction":
        """Pass the command and the mount to a new transaction, which will record the command's end.

        This one then commits what has been written so far. The new one is committed in a
        `between_steps` block, so that it does not claim what a foreground command is writing.
        """
        assert self._job, "the step has no command"
        successor = Transaction(self._env, pending)
        with self._env.locks.state:
            self._env.live.jobs[self._job] = pending
            successor._job, successor._sandbox = self._job, self._sandbox
            self._job, self._sandbox, self._has_detached = None, None, True
        return successor

    def share(self, orphan: Job, pending: PendingStep) -> "Transaction":
        """A new transaction that keeps this mount open for a process that was left behind."""
        successor = Transaction(self._env, pending)
        with self._env.locks.state:
            self._env.resources.acquire()
            self._env.live.jobs[orphan] = pending
            successor._job, successor._sandbox = orphan, self._sandbox
        return successor

    def hold(self, job: Job) -> None:
        """Keep the mount open for a job that the worker has started on it."""
        with self._env.locks.state:
            self._mount()
            self._env.live.jobs[job], self._job = self.pending, job

    def commit(self, changes: Path | None = None, *, onto: Snapshot | None = None) -> Step:
        """Record the step, with the changes made in its mount or else with the draft `changes`.

        They go on top of the present state, or of `onto`.
        """
        env, pending, used_files = self._env, self.pending, self._close_files()
        with env.layers.lease(), env.locks.state:
            stack = None
            try:
                state = env.state = self._write(changes, onto)
                stack = state.layers
            finally:
                env.resources.settle(stack)
            env.recount_disk()
            env.calls.note_recorded(state)
            if state.words is not None:
                env.last_words = state.words
            if state.has_notice:
                env.notices.append(state.step)
            publish(env)
        _charge(env, pending)
        env.listener.step_recorded(env, pending.record.kind)
        if used_files and pending.record.ended_by == EndedBy.DISK:
            fate: quota.Fate = "unrecorded" if env.resources.is_in_use else "dropped"
            raise Refused(
                quota.note(env.metadata.config.limits.disk, env.layers.folder, fate),
                hint="Delete files, or ask the user to raise the limit.",
            )
        return pending.record

    def close(self) -> None:
        """Roll back whatever has not been committed."""
        env, used_files = self._env, self._close_files()
        try:
            with env.locks.state:
                env.calls.note_failed(self.pending.call_id)
                if job := self._job:
                    self._job = None
                    for each in (job, *job.left_behind):
                        each.kill(EndedBy.STOP)
                    del env.live.jobs[job]
                if self._sandbox:
                    self._sandbox = None
                    env.resources.roll_back()
        finally:
            env.live.commands.discard(self.pending)
            if self._is_foreground:
                env.live.foreground = None
                if used_files or self.record.kind == StepKind.COMMAND:
                    defer(env.changed)

    def _write(self, changes: Path | None, onto: Snapshot | None) -> State:
        env, pending, job = self._env, self.pending, self._job
        if job:
            del env.live.jobs[job]
            self._job = None
        if sandbox := self._sandbox:
            self._sandbox = None
            changes = env.resources.release(
                may_keep=bool(job) and self._is_brief, of_logins=pending.is_login
            )
            # What is started ahead would count against a limit on processes.
            if job and self._is_brief and not env.metadata.config.limits.processes:
                sandbox.expect_another(job)
        elif self._has_detached:
            changes = env.resources.capture(of_logins=pending.is_login)
        if env.is_deleted:
            if changes:
                env.layers.discard(changes)
            raise deleted_error(env.id)
        if onto and onto.layers != env.state.layers and env.resources.sandbox:
            raise Refused(
                f"a terminal or a login over SSH was opened in {env.id}",
                hint=f"The user can close it, or run `hutch stop {env.id}`. Then try again.",
            )
        if pending.is_login:
            # A command's result must tell of the hosts that were refused to it.
            pending.has_reader, pending.takes_activity = False, not env.live.commands
        if pending.has_reader:
            pending.notes.extend(env.processes.take_news(pending.caller))
        if thinned := pending.has_reader and env.metadata.thinned_unasked:
            pending.notes.append(
                f"To free disk space, Hutch thinned {counted(thinned, 'earlier step')}. A thinned "
                "step keeps its commit and its record, but cannot be forked or rewound to."
            )
        room = env.disk_room() if changes or env.resources.docker.may_have_changes else None
        if room is not None:
            room -= env.resources.disk_use.unrecorded(beside=env.resources.sandbox)
        # The half of its work that a killed command leaves is not worth the earlier steps.
        is_whole = pending.record.ended_by != EndedBy.DISK
        may_thin = is_whole and (not onto or onto.layers == env.state.layers)
        state = env.writer.write(
            pending,
            changes,
            metadata=env.metadata,
            onto=onto or env.state,
            previous=env.state,
            room=room,
            update_metadata=env.update_metadata,
            may_overdraw=partial(reclaiming.fits_when_thinned, env) if may_thin else None,
        )
        if thinned:
            _note_thinned(env, -thinned)
        return state

    def _mount(self) -> Sandbox:
        env = self._env
        if self._sandbox is None:
            if env.is_deleted:
                raise deleted_error(env.id)
            if (sandbox := env.resources.sandbox) is None:
                _reclaim_disk(env)
                sandbox = env.resources.open_sandbox(env.metadata, env.state, env.disk_room())
            elif sandbox.overlay.has_stale_binds():
                self.pending.notes.append(
                    "A file in `mounts` was replaced on the user's machine. The environment "
                    "has the old one until all its background processes have ended."
                )
            if self.pending.is_login:
                sandbox.record_others = partial(_flush_others, env, sandbox)
            env.resources.acquire()
            self._sandbox = sandbox
        return self._sandbox

    def _enter_foreground(self) -> None:
        self._is_foreground = True
        self._env.live.foreground = self.record.command

    def _close_files(self) -> bool:
        """Returns whether they were open."""
        files, self._files = self._files, None
        if files:
            files.close()
        return files is not None


def commit_first_step(
    components: Components,
    metadata: Metadata,
    pending: PendingStep,
    onto: Snapshot,
    *,
    changes: Path | None = None,
) -> Environment:
    """Record a creation or a fork, and return the new environment.

    A fork's journal has the earlier steps already, and `onto` is the last of them.
    Nothing else can reach the environment yet, so no lock is needed. The current lease must hold
    its layers until the registry has it.
    """
    own_layers = onto.layers[metadata.recipes[onto.recipe].base_depth :]
    room = components.quota.room({*own_layers, *components.services.layers()}) if changes else None
    updates: dict[str, Any] = {}
    state = components.writer.write(
        pending,
        changes,
        metadata=metadata,
        onto=onto,
        previous=onto if isinstance(onto, State) else None,
        room=room,
        update_metadata=updates.update,
    )
    metadata = replace(metadata, **updates)
    env = Environment(components, metadata, [state])
    env.recount_disk()
    publish(env)
    _charge(env, pending)
    components.journal.write_metadata(metadata)
    return env


def record_model_turn(env: Environment, turn: ModelTurn, seconds: float) -> None:
    """Record a turn that the gateway metered, after what the agent wrote before it."""
    try:
        flush(env)
        with begin(env, Mode.NOTE, Origin(Caller(Actor.AGENT, turn.name)), StepKind.MODEL) as step:
            step.record.model, step.record.seconds = turn, seconds
            step.commit()
    except Error:
        if not env.is_deleted:
            raise


# Before and after a step


def admit(
    env: Environment, caller: Caller, *, temporary: bool = False, step: int | None = None
) -> float | None:
    """Raise unless `caller` may make a step now. Returns the seconds that the budget has left.

    `temporary` says that the step makes a temporary fork, and `step` is where a fork starts.
    """
    metadata = env.metadata
    if env.is_deleted:
        raise deleted_error(env.id)
    trusted = metadata.trusted_step
    if metadata.untrusted and (step is None or trusted is None or step > trusted):
        raise Untrusted(
            f"{env.id} was pulled and is not trusted yet",
            hint="Look at it with `hutch log` and `hutch diff`, then run `hutch trust`.",
        )
    if metadata.paused and not caller.is_person:
        raise Paused(
            f"the user has paused {env.id}, and nothing was done",
            hint=resume_hint(metadata.project, env.id),
        )
    if caller.is_person and (temporary or metadata.temporary):
        env.gateway.require_access()
        return None  # The user's checks are not the agent's spending.
    require_floor(env.layers.folder, env.resources.writable_mounts)
    budget = env.policy.budget
    budget.check()
    env.gateway.require_access()
    if not caller.is_person:
        env.live.last_agent_step = time.monotonic()
        if metadata.finished or metadata.failure:
            env.update_metadata(finished=False, failure=None)
    return budget.seconds_left()


def flush(env: Environment, *, thorough: bool = False) -> None:
    """Record what running commands have written, unless an exclusive step is about to."""
    if not thorough:  # Such a caller may be in the middle of replacing the layers.
        _reclaim_disk_between_mounts(env)
    if env.resources.sandbox is None:
        return
    flush_logins(env, thorough=thorough)
    with try_locks(env.locks.step) as is_free:
        if not is_free:
            return
        # The caller's lease would keep what the capture compares with, even once that is thinned.
        with env.layers.lease(), env.locks.state:
            sandbox = env.resources.sandbox
            is_due = sandbox and (thorough or sandbox.may_have_changes())
            if not (is_due and (changes := env.resources.capture(thorough=thorough))):
                return
            Transaction(env, _on_behalf_of_writers(env)).commit(changes)
        if not thorough:
            _reclaim_disk_between_mounts(env)


def flush_logins(env: Environment, *, thorough: bool = False) -> None:
    """Record what logins have written, even during a command. An editor's logs can wait."""
    written = sandbox.login_writes if (sandbox := env.resources.sandbox) else ()
    if any(thorough or not is_editors_own(path) for path in written):
        with try_beside_commands(env) as may_commit:
            if may_commit and (changes := env.resources.capture(thorough=thorough, of_logins=True)):
                pending = PendingStep(Origin(env.live.logged_in, EDIT), StepKind.TERMINAL)
                pending.is_login = True
                Transaction(env, pending).commit(changes)


def _flush_others(env: Environment, sandbox: Sandbox) -> None:
    """Record what all but logins have written, even during a command.

    A login's system call waits for this, and a lock's holder may wait for that. So it can give up.
    """
    deadline = time.monotonic() + _SEPARATING_SECONDS
    while env.resources.sandbox is sandbox and not env.is_deleted and time.monotonic() < deadline:
        jobs = list(env.live.jobs.values())
        if all(j.is_login for j in jobs) and not (env.live.foreground or env.services.holds_mount):
            return
        with try_locks(env.locks.state) as is_free:
            if is_free and env.resources.sandbox is sandbox:
                with try_beside_commands(env) as may_commit:
                    if may_commit:
                        _commit_others(env)
                        return
        time.sleep(0.005)


def _commit_others(env: Environment) -> None:
    try:
        if changes := env.resources.capture():
            commands = [each for each in env.live.jobs.values() if each in env.live.commands]
            pending = _on_behalf_of_writers(env, commands)
            pending.takes_activity = not commands
            number = Transaction(env, pending).commit(changes).step
            for each in commands:
                each.notes.append(
                    f"The user changed a file that this command had written. Step {number} has "
                    "the command's changes up to then."
                )
    except (Error, OSError):
        log.exception("what others wrote before a login did was not recorded")


def _on_behalf_of_writers(env: Environment, likeliest: Collection[PendingStep] = ()) -> PendingStep:
    """A step for what commands and services wrote. With a terminal, it is the person's."""
    running, services = list(likeliest or env.live.jobs.values()), env.services.sharing_files()
    if services or not all(each.is_login for each in running):
        running = [each for each in running if not each.is_login]
    if terminals := [each for each in running if each.record.kind == StepKind.TERMINAL]:
        return PendingStep(Origin(terminals[-1].caller), StepKind.TERMINAL)
    agents = {each.caller for each in running if not each.caller.is_person}
    writers = [*(each.record.command or "" for each in running), *services]
    commands = ", ".join(writers) or "a service"
    caller = agents.pop() if len(agents) == 1 else Caller(Actor.BACKGROUND)
    pending = PendingStep(Origin(caller, f"Written by {commands}"), StepKind.BACKGROUND)
    if any(each.details.get("agent_program") for each in running):
        pending.details["agent_program"] = True
    return pending


def start_services(
    env: Environment,
    only: Collection[str] | None = None,
    *,
    required: Collection[str] = (),
    recipe: Recipe | None = None,
) -> list[str]:
    """Start the declared services that are due, and wait until all are ready.

    One that has the environment's files may fail because of them, and a command may be what mends
    it. So unless it is `required`, its failure is only a note. Returns those notes.
    """
    services, notes = env.services, list[str]()
    if not (recipe or env.recipe).services:
        return notes
    with waiting.holding(services.starting, lambda: f"the services of {env.id} to start"):
        plan = services_plan(env, recipe or env.recipe)
        wanted = with_dependencies(plan.services, plan.services if only is None else only)
        try:
            if due := [name for name in services.due(plan) if name in wanted]:
                optional = [
                    name for name in due if name not in required and plan.shares_files(name)
                ]
                notes = startup.start(services, plan, due, optional)
        finally:
            with env.locks.state:
                services.remove_completed()
                services.list_completed(plan)
                _release_unshared_mount(env)
    if notes:
        notes.append(
            "A service that failed is tried again after a tracked file changes, after `install`, "
            "or after you stop it."
        )
    for note in notes:
        env.policy.activity.note(note)
    return notes


def restart_service(env: Environment, container: ServiceContainer) -> None:
    """If that fails, the next command tries again and says why."""
    if env.services.is_present(container):
        with env.layers.lease(), suppress(Error, OSError):
            start_services(env, [container.name])


def services_plan(env: Environment, recipe: Recipe) -> Plan:
    resources = env.resources

    def mount() -> Sandbox:
        if (sandbox := resources.sandbox) is None:
            sandbox = resources.open_sandbox(env.metadata, env.state, env.disk_room())
        if not env.services.holds_mount:
            resources.acquire()
            env.services.holds_mount = True
        return sandbox

    @contextmanager
    def locked() -> Iterator[None]:
        with env.locks.state:
            if env.is_deleted:
                raise deleted_error(env.id)
            yield

    def data() -> dict[str, Stack]:
        return env.state.services

    return Plan(env.metadata, recipe, data, env.disk_room, mount, locked, env.state.commit)


def end_file_sharing(env: Environment) -> None:
    """End the services that have the environment's files, and record what they wrote there."""
    if env.services.holds_mount:
        with between_steps(env), env.locks.state:
            flush(env, thorough=True)
            for name in env.services.sharing_files():
                env.services.remove(name, keep=True)
            _release_unshared_mount(env)


def remove_services(env: Environment, names: Collection[str]) -> None:
    """For those that have ended, and whose data is recorded."""
    with env.locks.state:
        for name in names:
            env.services.remove(name, keep=False)
        _release_unshared_mount(env)


def _release_unshared_mount(env: Environment) -> None:
    """Call it between commits. During another's step, it is left for later."""
    if env.services.holds_mount and not env.services.sharing_files():
        with try_locks(env.locks.step) as is_free:
            if is_free and not env.is_deleted:
                flush(env, thorough=True)
                env.services.release_mount()


def publish(env: Environment) -> None:
    """Set the refs from the present state. Call it between commits."""
    env.history.publish(env.id, env.state.commit, env.state.record)


def _charge(env: Environment, pending: PendingStep) -> None:
    if not (pending.is_login or (env.metadata.temporary and pending.caller.is_person)):
        record = pending.record
        env.policy.charge(replace(record, seconds=0) if pending.has_turns else record)
    if not pending.caller.is_person:
        env.live.last_agent_step = time.monotonic()


# Reading


@contextmanager
def read_files(env: Environment, step: int | None = None) -> Iterator[Root]:
    """The files as they are now, with what is not recorded yet, or as they were after a step."""
    with ExitStack() as opened:
        with env.locks.state:
            root = env.resources.mounted_root(env.state.layers) if step is None else None
            if root is None:
                state, metadata = env.state_at(step), env.metadata
                image = metadata.recipes[state.recipe].image
                binds = env.resources.binds(metadata, image, protected=False)
                overlay = opened.enter_context(closing(Overlay(env.layers, state.layers, binds)))
                root = overlay.root.at(metadata.config.workdir)
        yield opened.enter_context(root)


# Holding an environment still


def between_commits(env: Environment) -> AbstractContextManager[object]:
    """No step is recorded, and nothing is mounted or unmounted, during the block."""
    return env.locks.state


@contextmanager
def between_steps(env: Environment, *, cancellable: bool = False) -> Iterator[None]:
    """Wait for the exclusive step that is under way, and keep others waiting during the block.

    With `cancellable`, it raises if the caller gives up first.
    """
    _take_turn(env, cancellable=cancellable)
    try:
        yield
    finally:
        env.locks.step.release()


@contextmanager
def beside_commands(env: Environment) -> Iterator[None]:
    """As `between_commits`, once no exclusive step but a running command is under way.

    A sync or a rebuild would put its result over a step that was recorded meanwhile.
    """
    while True:
        with try_beside_commands(env) as may_commit:
            if may_commit:
                yield
                return
        waiting.require_caller()
        time.sleep(0.02)


@contextmanager
def try_beside_commands(env: Environment) -> Iterator[bool]:
    """As `beside_commands`, but it yields False instead of waiting for a step."""
    with try_locks(env.locks.step) as is_free, env.locks.state:
        running = {each.record.command for each in list(env.live.commands)} - {None}
        yield is_free or env.live.foreground in running


@contextmanager
def unmounted(env: Environment) -> Iterator[None]:
    """Hold an environment with no mount, service or step. Refused while a command is running."""
    if not env.is_deleted:
        require_idle(env)  # Before the step lock, which a command may hold for long.
    with between_steps(env), env.locks.state:
        if not env.is_deleted:
            require_idle(env)
            with suppress(Error, OSError):  # The repair of a damaged one comes this way too.
                end_file_sharing(env)
        env.services.remove_all()
        env.resources.close()
        yield


def require_idle(env: Environment) -> None:
    if env.live.jobs:
        raise Refused(
            f"something is running in {env.id}", hint=f"Run `hutch stop {env.id}`, and try again."
        )


def close_if_idle(env: Environment) -> None:
    """Free the resources of an environment that has not been used for a while. Never waits."""
    with try_locks(env.locks.step, env.locks.state) as is_free:
        if is_free and env.services.is_empty:
            env.resources.close_if_idle()


def shut_down(env: Environment) -> None:
    """Unmount for good, because the worker is exiting. No step is recorded after this."""
    env.locks.state.acquire()
    env.services.remove_all()
    env.resources.close()


def mark_deleted(env: Environment) -> bool:
    """Refuse all further steps, and kill the commands. False if that has been done already."""
    with env.locks.state:
        if env.is_deleted:
            return False
        env.is_deleted = True
        for job in env.live.jobs:
            job.kill(EndedBy.STOP)
    env.live.disconnect_readers(deleted_error(env.id))
    return True


# Rewriting the journal


def rewrite_journal(env: Environment, states: list[State], present: State | None = None) -> None:
    """Replace the journal. The last state becomes the present one, unless `present` is given."""
    with env.locks.state:
        env.resources.drop_spare()  # It may be mounted on the layers of an earlier step.
        env.replace_steps(states)
        env.state = present or states[-1]


def thin(
    env: Environment,
    keep: Callable[[State], bool],
    present: State | None = None,
    *,
    unasked: bool = False,
) -> None:
    """Give up the file systems of earlier steps. Their commits and records stay.

    `present` replaces the present state, and must have the same contents. If the user did not ask
    for this, the next step's result tells of it.
    """
    with env.locks.state:
        held, states = env.held_layers(), env.journal.read()
        env.writer.compactor.abandon()
        present = present or env.state
        rewrite_journal(env, [*(s if keep(s) else s.thinned() for s in states[:-1]), present])
        if unasked:
            _note_thinned(env, sum(bool(s.layers) and not keep(s) for s in states[:-1]))
    env.layers.later(lambda: env.listener.collect(held))


def _note_thinned(env: Environment, more: int) -> None:
    with suppress(OSError, NotFound):  # The journal has changed already.
        env.update_metadata(thinned_unasked=env.metadata.thinned_unasked + more)


def _reclaim_disk(env: Environment) -> None:
    """With `limits.disk` running out, give up what only earlier steps hold."""
    with env.layers.lease():
        if merged := reclaiming.merged_state(env):
            thin(env, lambda _: False, merged, unasked=True)
            env.resources.settle(merged.layers)
            env.recount_disk()


def _reclaim_disk_between_mounts(env: Environment) -> None:
    """Processes and services may keep their mounts for hours. A new mount does this itself."""
    if not env.metadata.config.limits.disk or env.is_deleted:
        return
    if env.resources.sandbox or env.state.services or reclaiming.is_overdrawn(env):
        with try_beside_commands(env) as is_free, suppress(Error, OSError):
            if is_free and not env.is_deleted and reclaiming.is_worth_a_look(env):
                _reclaim_disk(env)
