"""Moving the contents of files between the user's machine and an environment."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.editing import Edit
from hutch.core.records import Step
from hutch.core.text import size_text
from hutch.errors import Error, FileNotFound, InvalidInput, NotAFolder, TooLarge
from hutch.sdk.arguments import check_size
from hutch.wire.connection import Call
from hutch.wire.messages.files import CopyIn, CopyOut, EditFile, ReadFile, WriteFile
from hutch.wire.messages.files import Match as Match

LARGEST_READ = 256 << 20
MOST_MATCHES = 10_000
MOST_FILES = 100_000

T = TypeVar("T")


def all_or_first(find: Callable[..., list[T]], limit: int | None, most: int, what: str) -> list[T]:
    """The first `limit` results. Without one, all of them or an error, but never a part."""
    if limit is not None:
        return find(limit=limit)
    if len(found := find(limit=most + 1)) > most:
        raise InvalidInput(
            f"more than {most:,} {what} match",
            hint="Narrow the search, or give a `limit` to get only the first ones.",
        )
    return found


def read_file(
    env: EnvironmentConnection, path: str, step: int | None, user: str | None, limit: int
) -> bytes:
    def collect(chunks: Iterator[bytes]) -> bytes:
        contents = io.BytesIO()  # Unlike a bytearray or a join, it gives bytes without a copy.
        contents.writelines(chunks)
        return contents.getvalue()

    return stream_file(env, path, collect, step=step, user=user, limit=limit)


def stream_file(
    env: EnvironmentConnection,
    path: str,
    consume: Callable[[Iterator[bytes]], T],
    *,
    step: int | None = None,
    user: str | None = None,
    limit: int = LARGEST_READ,
) -> T:
    """What `consume` makes of a file's chunks. It is called anew if the read is retried."""
    check_size("limit", limit)

    def chunks(call: Call[None]) -> Iterator[bytes]:
        size = 0
        for chunk in call.chunks():
            if (size := size + len(chunk)) > limit:
                raise TooLarge(
                    f"{path} is larger than {size_text(limit)}",
                    hint="Read a part of it with a command, or use `hutch cp`.",
                )
            yield chunk

    request = env.request(ReadFile, path=path, step=step, user=user)
    return env.exchange(request, lambda call: consume(chunks(call)))


def write_file(
    env: EnvironmentConnection, path: str, contents: str | bytes, user: str | None, explanation: str
) -> Step:
    if not isinstance(contents, str | bytes):
        raise InvalidInput(f"contents are text or bytes, not {type(contents).__name__}")
    data = contents.encode(errors="replace") if isinstance(contents, str) else contents
    request = env.request(WriteFile, path=path, user=user, explanation=explanation)
    return env.exchange(request, Call.result, data=data)


def edit_file(
    env: EnvironmentConnection,
    path: str,
    edits: Sequence[Edit | tuple[str, str]],
    explanation: str,
) -> Step:
    def as_edit(each: object) -> Edit:
        if isinstance(each, tuple | list) and len(each) == 2:
            return Edit(*each)
        if not isinstance(each, Edit):
            raise InvalidInput("an edit is a `hutch.Edit`, or a pair of a text and its replacement")
        return each

    if not isinstance(edits, list | tuple):
        raise InvalidInput("`edits` is a list")
    wanted = [as_edit(each) for each in edits]
    return env.call(env.request(EditFile, path=path, edits=wanted, explanation=explanation))


def copy_in(
    env: EnvironmentConnection,
    source: str | os.PathLike[str],
    path: str,
    explanation: str,
    *,
    contents: bool,
    user: str | None,
) -> Step:
    local = Path(os.path.abspath(source))
    if not local.exists():
        raise FileNotFound(f"there is no file {os.fspath(source)!r}")
    if contents and not local.is_dir():
        raise NotAFolder(f"{os.fspath(source)!r} is not a folder", hint="Leave `contents` out.")
    if not _own_name(os.fspath(source)):
        if not local.is_dir():
            raise NotAFolder(f"{os.fspath(source)!r} is not a folder")
        contents = True

    def handle(call: Call[Step]) -> Step:
        send_archive(call, {local.name: local.resolve()}, recursive=True)
        return call.result()

    request = env.request(CopyIn, path=path, contents=contents, user=user, explanation=explanation)
    return env.exchange(request, handle)


def copy_out(
    env: EnvironmentConnection,
    path: str,
    destination: str | os.PathLike[str],
    step: int | None,
    *,
    contents: bool,
    with_git: bool = False,
) -> Path:
    from hutch.client.host.extract import unpack_copy

    target = Path(destination)
    only_folder = os.fspath(destination).endswith("/") and not target.is_dir()
    if target.is_dir() and not contents:
        target /= _own_name(path)
    request = env.request(CopyOut, path=path, step=step, contents=contents)
    options = {"parents": contents, "only_folder": only_folder, "with_git": with_git}
    env.exchange(request, lambda call: unpack_copy(call.reader(), target, **options))
    return target


def _own_name(path: str) -> str:
    """Empty for a path such as `src/.`, where `cp -r` copies what the folder holds."""
    name = os.path.basename(path.rstrip("/"))
    return "" if name in (".", "..") else name


def send_archive(call: Call[Any], files: Mapping[str, Path], *, recursive: bool) -> None:
    """Send files as a tar archive, by their names in it. After an error the data is not ended."""
    import tarfile

    with call.writer() as sink, tarfile.open(fileobj=sink, mode="w|") as archive:
        for name, file in files.items():
            try:
                archive.add(file, name, recursive=recursive)
            except OSError as error:
                reason = error.strerror or error
                raise Error(f"cannot read {error.filename or file}: {reason}") from None
    call.end()
