"""Copying files from one environment to another, which may be on another runner."""

import posixpath
import tarfile
from functools import partial

from hutch.core.records import Step
from hutch.errors import Error
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.connection import Call
from hutch.wire.messages.files import CopyIn, CopyOut


def copy_between(
    source: Environment,
    path: str,
    target: Environment,
    destination: str,
    *,
    step: int | None = None,
    explanation: str = "",
) -> Step:
    """Copy as `cp -r` does, as one step of `target`. Nothing is stored on this machine.

    The workspace's own `.git` is left out unless `path` names it, since each has its own.
    """
    reader, writer = connection_of(source), connection_of(target)
    workdir = source.inspect().config.workdir
    absolute = posixpath.normpath(posixpath.join(workdir, path))
    name = posixpath.basename(path.rstrip("/"))
    name = "." if name in ("", "..") else name
    git = posixpath.relpath(f"{workdir}/.git", absolute)

    def renamed(entry: str) -> str:
        return posixpath.join(name, entry.partition("/")[2]).rstrip("/")

    def relay(incoming: Call[Step], outgoing: Call[None]) -> None:
        with (
            tarfile.open(fileobj=outgoing.reader(), mode="r|") as old,
            incoming.writer() as sink,
            tarfile.open(fileobj=sink, mode="w|") as new,
        ):
            for entry in old:
                inner = entry.name.partition("/")[2]
                if ".." in inner.split("/"):
                    raise tarfile.TarError("an entry leads out of the folder")
                if not f"{inner}/".startswith(f"{git}/"):
                    contents = old.extractfile(entry) if entry.isfile() else None
                    entry.name, entry.pax_headers = renamed(entry.name), {}
                    entry.linkname = renamed(entry.linkname) if entry.islnk() else entry.linkname
                    new.addfile(entry, contents)
        outgoing.result()

    def send(incoming: Call[Step]) -> Step:
        request = reader.request(CopyOut, path=path, step=step)
        try:
            reader.exchange(request, partial(relay, incoming), repeatable=lambda: False)
        except tarfile.TarError as error:
            raise Error(f"{source.id} sent a damaged archive: {error}") from None
        incoming.end()  # Only now, so that a part is never taken for the whole.
        return incoming.result()

    return writer.exchange(writer.request(CopyIn, path=destination, explanation=explanation), send)
