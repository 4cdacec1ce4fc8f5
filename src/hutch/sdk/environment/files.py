"""Reading and changing files. Relative paths start at the workspace."""

import os
from pathlib import Path

from hutch.core.records import Step
from hutch.core.text import size_text
from hutch.errors import Error, InvalidInput, NotFound
from hutch.sdk.environment.base import Handle
from hutch.wire.connection import Call
from hutch.wire.messages.files import (
    CopyIn,
    CopyOut,
    DeleteFile,
    EditFile,
    Entry,
    ListFolder,
    Match,
    ReadFile,
    Search,
    WriteFile,
)

LARGEST_READ = 256 << 20


class Files(Handle):
    def read(self, path: str, *, step: int | None = None) -> str:
        """A file's text, now or after a step. Bytes that are not UTF-8 are replaced."""
        return self.read_bytes(path, step=step).decode(errors="replace")

    def read_bytes(self, path: str, *, step: int | None = None) -> bytes:
        """A file's exact contents, now or after a step."""

        def talk(call: Call[None]) -> bytes:
            contents = bytearray()
            for chunk in call.chunks():
                contents += chunk
                if len(contents) > LARGEST_READ:
                    raise InvalidInput(
                        f"{path} is larger than {size_text(LARGEST_READ)}",
                        hint="Read a part of it with a command, or use `hutch cp`.",
                    )
            return bytes(contents)

        return self.exchange(self.request(ReadFile, path=path, step=step), talk)

    def list_files(self, path: str = ".") -> list[Entry]:
        """The entries of one folder, by name."""
        return self.call(self.request(ListFolder, path=path))

    def search(
        self,
        pattern: str,
        path: str = ".",
        *,
        glob: str | None = None,
        ignore_case: bool = False,
        limit: int = 200,
    ) -> list[Match]:
        """Lines that match a regular expression, in text files that git does not ignore."""
        return self.call(
            self.request(
                Search, pattern=pattern, path=path, glob=glob, ignore_case=ignore_case, limit=limit
            )
        )

    def write(self, path: str, contents: str | bytes, *, explanation: str = "") -> Step:
        """Create or replace a file, and the folders above it."""
        if not isinstance(contents, str | bytes):
            raise InvalidInput(f"contents are text or bytes, not {type(contents).__name__}")
        data = contents.encode(errors="replace") if isinstance(contents, str) else contents
        request = self.request(WriteFile, path=path, explanation=explanation)
        return self.exchange(request, Call.result, data=data)

    def edit(
        self,
        path: str,
        search: str,
        replace: str,
        *,
        which_match: str | None = None,
        explanation: str = "",
    ) -> Step:
        """Replace one occurrence of a text. With several, the error lists ids for `which_match`."""
        return self.call(
            self.request(
                EditFile,
                path=path,
                search=search,
                replace=replace,
                which_match=which_match,
                explanation=explanation,
            )
        )

    def delete_file(self, path: str, *, explanation: str = "") -> Step:
        """Remove a file, a link or a whole folder."""
        return self.call(self.request(DeleteFile, path=path, explanation=explanation))

    def copy_in(self, source: str | os.PathLike[str], path: str, *, explanation: str = "") -> Step:
        """Copy a file or folder of the user's to `path`, or into it if that is a folder."""
        import tarfile

        local = Path(os.path.abspath(source))
        if not local.exists():
            raise NotFound(f"there is no file {os.fspath(source)!r}")

        def talk(call: Call[Step]) -> Step:
            try:
                with call.writer() as sink, tarfile.open(fileobj=sink, mode="w|") as archive:
                    archive.add(local.resolve(), local.name)
            except OSError as error:
                raise Error(f"cannot read {error.filename}: {error.strerror}") from None
            call.end()
            return call.result()

        return self.exchange(self.request(CopyIn, path=path, explanation=explanation), talk)

    def copy_out(
        self, path: str, destination: str | os.PathLike[str], *, step: int | None = None
    ) -> Path:
        """Copy a file or folder to `destination`, or into it if that is a folder."""
        from hutch.client.host.extract import unpack_copy

        target = Path(destination)
        if target.is_dir():
            name = os.path.basename(os.path.normpath(path))
            target = target if name in ("", ".", "..") else target / name
        request = self.request(CopyOut, path=path, step=step)
        self.exchange(request, lambda call: unpack_copy(call.reader(), target))
        return target
