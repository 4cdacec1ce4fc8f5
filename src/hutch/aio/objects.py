"""The SDK's classes with awaited methods. Each takes its signature from the blocking one."""

from collections.abc import AsyncGenerator, Coroutine, Mapping
from pathlib import Path
from typing import Any, Self

from hutch.aio.calls import awaited, call, converted, iterated
from hutch.aio.commands import overlapping, without_thread
from hutch.core.records import Caller
from hutch.core.streams import Progress
from hutch.errors import Error, InvalidInput
from hutch.sdk.changes import Changes as BlockingChanges
from hutch.sdk.diffs import ChangedFile
from hutch.sdk.diffs import Diff as BlockingDiff
from hutch.sdk.environment import Environment as BlockingEnvironment
from hutch.sdk.project import Project as BlockingProject
from hutch.sdk.project import project_of


def _delete(_: object, made: BlockingEnvironment) -> None:
    made.delete(force=True)


def _wrap(env: BlockingEnvironment) -> "Environment":
    return Environment(env)


class Diff:
    """The difference between two environments' files, from `Changes.to`."""

    def __init__(self, blocking: BlockingDiff) -> None:
        self.blocking = blocking

    @property
    def files(self) -> Coroutine[Any, Any, list[ChangedFile]]:
        """The changed files. It is awaited, since git works them out on first use."""
        return call(lambda: self.blocking.files)

    diff = awaited(BlockingDiff.diff)
    files_in = awaited(BlockingDiff.files_in)
    hunks = awaited(BlockingDiff.hunks)
    patch = awaited(BlockingDiff.patch)
    read = awaited(BlockingDiff.read)


class Changes(Diff):
    """`hutch.Changes`, awaited."""

    blocking: BlockingChanges

    def __init__(self, blocking: BlockingChanges) -> None:
        super().__init__(blocking)
        self.env_id = blocking.env_id
        self.root = blocking.root
        self.commit = blocking.commit

    async def to(self, other: "Changes") -> Diff:
        """The difference from this environment's files to another's."""
        return Diff(
            await call(self.blocking.to, other.blocking if isinstance(other, Changes) else other)
        )

    apply = awaited(BlockingChanges.apply)
    blame = awaited(BlockingChanges.blame)
    comment = awaited(BlockingChanges.comment)
    edits = awaited(BlockingChanges.edits)
    merge = awaited(BlockingChanges.merge)


class Environment:
    """`hutch.Environment`, awaited. `run` is `shared` unless told otherwise, so calls overlap."""

    def __init__(self, blocking: BlockingEnvironment) -> None:
        if not isinstance(blocking, BlockingEnvironment):
            raise InvalidInput(f"expected a hutch.Environment, not {type(blocking).__name__}")
        self.blocking = blocking
        self.id = blocking.id
        self.runner = blocking.runner

    def __repr__(self) -> str:
        return f"<aio.Environment {self.id}>"

    @property
    def project(self) -> "Project":
        return Project(project_of(self.blocking))

    @property
    def caller(self) -> Caller:
        return self.blocking.caller

    def acting_as(self, caller: Caller) -> Self:
        """The same environment, with steps recorded under another name. It is not awaited."""
        return type(self)(self.blocking.acting_as(caller))

    changes = converted(awaited(BlockingEnvironment.changes), Changes)
    fork = converted(awaited(BlockingEnvironment.fork, _delete), _wrap)
    run = overlapping(without_thread(awaited(BlockingEnvironment.run)))
    start = awaited(BlockingEnvironment.start, lambda env, process: env.stop(process.name))

    add_service = awaited(BlockingEnvironment.add_service)
    allow = awaited(BlockingEnvironment.allow)
    apply = awaited(BlockingEnvironment.apply)
    install = awaited(BlockingEnvironment.install)
    apply_config = awaited(BlockingEnvironment.apply_config)
    assign = awaited(BlockingEnvironment.assign)
    attach = awaited(BlockingEnvironment.attach)
    attachment = awaited(BlockingEnvironment.attachment)
    budget = awaited(BlockingEnvironment.budget)
    check = awaited(BlockingEnvironment.check)
    checkout = awaited(BlockingEnvironment.checkout)
    checkpoint = awaited(BlockingEnvironment.checkpoint)
    comment = awaited(BlockingEnvironment.comment)
    comments = awaited(BlockingEnvironment.comments)
    configure = awaited(BlockingEnvironment.configure)
    copy_in = awaited(BlockingEnvironment.copy_in)
    copy_out = awaited(BlockingEnvironment.copy_out)
    delete = awaited(BlockingEnvironment.delete)
    delete_file = awaited(BlockingEnvironment.delete_file)
    diff = awaited(BlockingEnvironment.diff)
    edit = awaited(BlockingEnvironment.edit)
    edit_many = awaited(BlockingEnvironment.edit_many)
    follow = iterated(BlockingEnvironment.follow)
    has_unmerged_work = awaited(BlockingEnvironment.has_unmerged_work)
    inspect = awaited(BlockingEnvironment.inspect)
    list_files = awaited(BlockingEnvironment.list_files)
    lock_network = awaited(BlockingEnvironment.lock_network)
    log = awaited(BlockingEnvironment.log)
    log_text = awaited(BlockingEnvironment.log_text)
    logs = awaited(BlockingEnvironment.logs)
    make_folder = awaited(BlockingEnvironment.make_folder)
    merge = awaited(BlockingEnvironment.merge)
    network_log = awaited(BlockingEnvironment.network_log)
    output = awaited(BlockingEnvironment.output)
    patch = awaited(BlockingEnvironment.patch)
    pause = awaited(BlockingEnvironment.pause)
    ports = awaited(BlockingEnvironment.ports)
    forward = awaited(BlockingEnvironment.forward)
    processes = awaited(BlockingEnvironment.processes)
    promote = awaited(BlockingEnvironment.promote)
    pull_request = awaited(BlockingEnvironment.pull_request)
    push = awaited(BlockingEnvironment.push)
    read = awaited(BlockingEnvironment.read)
    read_bytes = awaited(BlockingEnvironment.read_bytes)
    replay = awaited(BlockingEnvironment.replay)
    report = awaited(BlockingEnvironment.report)
    resume = awaited(BlockingEnvironment.resume)
    retitle = awaited(BlockingEnvironment.retitle)
    rewind = awaited(BlockingEnvironment.rewind)
    say = awaited(BlockingEnvironment.say)
    screen = awaited(BlockingEnvironment.screen)
    search = awaited(BlockingEnvironment.search)
    send_input = awaited(BlockingEnvironment.send_input)
    set_budget = awaited(BlockingEnvironment.set_budget)
    stat = awaited(BlockingEnvironment.stat)
    step = awaited(BlockingEnvironment.step)
    steps = iterated(BlockingEnvironment.steps)
    stop = awaited(BlockingEnvironment.stop)
    stream_logs = iterated(BlockingEnvironment.stream_logs)
    sync = awaited(BlockingEnvironment.sync)
    terminal = awaited(BlockingEnvironment.terminal)
    view = awaited(BlockingEnvironment.view)
    wait = awaited(BlockingEnvironment.wait)
    why = awaited(BlockingEnvironment.why)
    write = awaited(BlockingEnvironment.write)


class Project:
    """`hutch.Project`, awaited. It belongs to no event loop."""

    def __init__(self, blocking: BlockingProject) -> None:
        if not isinstance(blocking, BlockingProject):
            raise InvalidInput(f"expected a hutch.Project, not {type(blocking).__name__}")
        self.blocking = blocking

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def id(self) -> str:
        return self.blocking.id

    @property
    def has_checkout(self) -> bool:
        return self.blocking.has_checkout

    @property
    def root(self) -> Path:
        return self.blocking.root

    @property
    def home(self) -> Path:
        return self.blocking.home

    @property
    def caller(self) -> Caller:
        return self.blocking.caller

    @property
    def unreachable(self) -> Mapping[str, Error]:
        return self.blocking.unreachable

    @property
    def progress(self) -> Progress:
        return self.blocking.progress

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self.blocking.progress = progress

    async def environments(self) -> AsyncGenerator[Environment, None]:
        """Each environment, most recently updated first."""
        for env in await call(lambda: [*self.blocking.environments()]):
            yield Environment(env)

    create = converted(awaited(BlockingProject.create, _delete), _wrap)
    get = converted(awaited(BlockingProject.get), _wrap)
    pull = converted(awaited(BlockingProject.pull), _wrap)

    close = awaited(BlockingProject.close)
    config = awaited(BlockingProject.config)
    list = awaited(BlockingProject.list)
    list_work = awaited(BlockingProject.list_work)
    prune = awaited(BlockingProject.prune)
