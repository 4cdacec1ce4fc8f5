"""The file tools: reading, searching, changing and copying files."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, Literal

from hutch.core.editing import LARGEST_FILE, edited
from hutch.core.records import Step, StepKind
from hutch.core.text import path_text, size_text
from hutch.errors import InvalidInput
from hutch.wire.channel import Channel
from hutch.wire.frames import CHUNK
from hutch.wire.messages.files import (
    CopyIn,
    CopyOut,
    DeleteFile,
    EditFile,
    Entry,
    FileInfo,
    ListFolder,
    MakeFolder,
    Match,
    ReadFile,
    RepeatFiles,
    Search,
    Stat,
    WriteFile,
)
from hutch.worker.environments import file_steps
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.masked_writes import require_secrets_kept
from hutch.worker.environments.outgoing import require_secrets
from hutch.worker.environments.search import find_files, search
from hutch.worker.environments.transaction import (
    Mode,
    begin,
    flush,
    read_files,
)
from hutch.worker.environments.users import mounted_user
from hutch.worker.handlers import handles
from hutch.worker.layers import archives
from hutch.worker.layers.permissions import Credentials, require_access
from hutch.worker.layers.root import FOLDER, Root, explained
from hutch.worker.system.reserve import WriteGuard
from hutch.worker.worker import Worker

_KINDS: dict[int, Literal["file", "folder", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


@handles(ReadFile)
def read_file(worker: Worker, request: ReadFile, channel: Channel) -> None:
    env = worker.environment(request)
    file_steps.require_stored(env, request.path)
    require_secrets(env)
    scrubber = env.policy.scrubber.stream()
    with _opened(env, request) as file:
        for chunk in iter(partial(file.read, CHUNK), b""):
            channel.send(scrubber.feed(chunk))
    channel.send(scrubber.flush())


@handles(Stat)
def stat_file(worker: Worker, request: Stat, channel: Channel) -> FileInfo:
    env, path, target = worker.environment(request), request.path, None
    file_steps.require_stored(env, path, but_top=True)
    with read_files(env) as root, explained(path):
        _act_as(env, request.user, root, path, os.F_OK, follow_links=request.follow_links)
        status = root.status(path, follow_links=request.follow_links)
        if stat.S_ISLNK(status.st_mode):
            require_secrets(env)
            with root.parent(path) as (folder, name):
                target = env.policy.scrubber.record(path_text(os.readlink(name, dir_fd=folder)))
        name = posixpath.basename(posixpath.normpath(posixpath.join(root.cwd, path)))
    return FileInfo(
        path_text(name),
        _KINDS.get(stat.S_IFMT(status.st_mode), "other"),
        status.st_size,
        mode=stat.S_IMODE(status.st_mode),
        modified=status.st_mtime,
        uid=status.st_uid,
        gid=status.st_gid,
        target=target,
    )


@handles(ListFolder)
def list_folder(worker: Worker, request: ListFolder, channel: Channel) -> list[Entry]:
    env = worker.environment(request)
    file_steps.require_stored(env, request.path)
    with read_files(env) as root, explained(request.path):
        _act_as(env, request.user, root, request.path, os.R_OK)
        if request.glob:
            found = find_files(root, request.path, request.glob, request.limit)
        else:
            found = archives.listing(root, request.path or ".")
    return [
        Entry(path_text(name), _KINDS.get(stat.S_IFMT(status.st_mode), "other"), status.st_size)
        for name, status in sorted(found.items())
    ]


@handles(Search)
def search_files(worker: Worker, request: Search, channel: Channel) -> list[Match]:
    env = worker.environment(request)
    file_steps.require_stored(env, request.path)
    require_secrets(env)
    flush(env)
    return env.policy.scrubber.record(search(env, request))


@handles(CopyOut)
def copy_out(worker: Worker, request: CopyOut, channel: Channel) -> None:
    env = worker.environment(request)
    file_steps.require_stored(env, request.path)
    with read_files(env, request.step) as root, channel.writer() as sink:
        if request.contents:
            with explained(request.path):
                os.close(root.open(request.path or ".", FOLDER))
        archives.pack(root, request.path or ".", sink)


@handles(WriteFile)
def write_file(worker: Worker, request: WriteFile, channel: Channel) -> Step:
    env = worker.environment(request)
    with received(worker, channel) as (contents, size):

        def checked(open_old: Callable[[], BinaryIO]) -> tuple[int, Iterator[bytes]]:
            require_secrets_kept(env, request.path, contents, open_old)
            return size, iter(partial(contents.read, CHUNK), b"")

        if request.user is None:
            return file_steps.rewrite(env, request, StepKind.WRITE, checked)
        with file_steps.begin_file_step(env, request, StepKind.WRITE, request.path) as step:
            _act_as(env, request.user, step.files, request.path, os.W_OK)
            _, chunks = checked(partial(step.files.reader, request.path))
            step.files.require_room(request.path, size)
            step.files.write(request.path, chunks)
            return step.commit()


@handles(MakeFolder)
def make_folder(worker: Worker, request: MakeFolder, channel: Channel) -> Step:
    env, path = worker.environment(request), request.path
    if not path:
        raise InvalidInput("'' is not a path")
    with file_steps.begin_file_step(env, request, StepKind.COPY, path) as step:
        step.record.command = f"make the folder {path_text(path)}"
        _act_as(
            env, request.user, step.files, path, os.F_OK if step.files.is_folder(path) else os.W_OK
        )
        with explained(path):
            with suppress(FileNotFoundError):
                step.files.status(path.rstrip("/") or "/")  # Raises if it is below a file.
            step.files.make_folders(path)
        return step.commit()


@handles(EditFile)
def edit_file(worker: Worker, request: EditFile, channel: Channel) -> Step:
    def contents(open_old: Callable[[], BinaryIO]) -> tuple[int, list[bytes]]:
        with open_old() as file:
            if file.seek(0, os.SEEK_END) > LARGEST_FILE:
                raise InvalidInput(
                    f"{request.path} is larger than {size_text(LARGEST_FILE)}",
                    hint="Change it with a command.",
                )
            file.seek(0)
            old = file.read()
        new = edited(request.path, old, request.edits)
        return len(new), [new]

    return file_steps.rewrite(worker.environment(request), request, StepKind.EDIT, contents)


@handles(DeleteFile)
def delete_file(worker: Worker, request: DeleteFile, channel: Channel) -> Step:
    env = worker.environment(request)
    with file_steps.begin_file_step(env, request, StepKind.DELETE, request.path) as step:
        if user := _act_as(
            env, request.user, step.files, request.path, os.F_OK, follow_links=False
        ):
            with explained(request.path):
                step.files.status(request.path, follow_links=False)
            require_access(step.files, posixpath.dirname(request.path.rstrip("/")), user, os.W_OK)
        step.files.remove(request.path)
        return step.commit()


@handles(CopyIn)
def copy_in(worker: Worker, request: CopyIn, channel: Channel) -> Step:
    env, path = worker.environment(request), request.path or "."
    with (
        received(worker, channel) as (archive, size),
        file_steps.begin_file_step(env, request, StepKind.COPY, path) as step,
    ):
        step.files.require_room(path, size)
        user = _act_as(env, request.user, step.files, path, os.F_OK)
        goes_into = not request.contents and (path.endswith("/") or step.files.is_folder(path))

        def place(name: str) -> str:
            placed = posixpath.join(path, name if goes_into else name.partition("/")[2])
            placed = placed.rstrip("/") or "/"
            if user:
                access = os.F_OK if step.files.is_folder(placed) else os.W_OK
                require_access(step.files, placed, user, access)
            return placed

        archives.extract(step.files, archive, place, like_cp=True)
        return step.commit()


@handles(RepeatFiles)
def repeat_files(worker: Worker, request: RepeatFiles, channel: Channel) -> Step:
    env = worker.environment(request)
    source = worker.environments.get(request.project, request.source)
    state = source.state_at(request.step)
    text = f"repeat {source.id}@{request.step}"
    with begin(env, Mode.FILES, request, StepKind.COPY, text) as step:
        if state.own_layer:
            archives.apply_layer(step.files, worker.layers.path(state.own_layer))
        return step.commit()


def _act_as(
    env: Environment,
    name: str | None,
    root: Root,
    path: str,
    access: int,
    *,
    follow_links: bool = True,
) -> Credentials | None:
    """Raise unless that user has the access, and give them what `root` makes from now on."""
    if name is None:
        return None
    user = mounted_user(name, root) if name else env.resources.user(env.metadata, env.state)
    credentials = Credentials(user.uid, user.gid, user.groups)
    require_access(root, path, credentials, access, follow_links=follow_links)
    root.owner = user.ids
    return credentials


@contextmanager
def _opened(env: Environment, request: ReadFile) -> Iterator[BinaryIO]:
    if request.user is None:
        with file_steps.open_file(env, request.path, request.step) as file:
            yield file
        return
    with read_files(env, request.step) as root:
        _act_as(env, request.user, root, request.path, os.R_OK)
        with root.reader(request.path) as file:
            yield file


@contextmanager
def received(worker: Worker, channel: Channel) -> Iterator[tuple[IO[bytes], int]]:
    """Receive everything first, or half a file could be recorded from a mount that is in use."""
    with SpooledTemporaryFile(8 << 20, dir=str(worker.layers.scratch)) as file:
        for chunk in WriteGuard().chunks(channel.chunks(), worker.layers.scratch, "the upload"):
            file.write(chunk)
        size = file.tell()
        file.seek(0)
        yield file, size
