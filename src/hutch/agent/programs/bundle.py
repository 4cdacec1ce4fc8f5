"""A program with all that it needs to start, as files for a folder inside."""

import hashlib
import io
import os
import re
import shlex
import subprocess
import tarfile
from pathlib import Path
from typing import IO

from hutch.errors import Unavailable

START = "start"

_MACHINES = {0x3E: "x86_64", 0xB7: "aarch64"}
_LIBRARY = re.compile(r"^\s*(?:(\S+) => )?(/.+) \(0x[0-9a-f]+\)$", re.MULTILINE)

_START = """\
#!/bin/sh
here=${0%/*}
if [ -d "$here/spare" ] && ! command -v bash >/dev/null; then
    export PATH="$PATH:$here/spare" SHELL="$here/spare/bash"
fi
if [ -f "$here/prepare" ]; then . "$here/prepare"; fi
"""
# The loader is the second choice: under it, a program that starts itself again starts the loader.
_USE_BUNDLED_LOADER = """\
case $({system_loader} --list {program} 2>&1 || echo not found) in
*"not found"*) exec {loader} --library-path "$here/lib" {program}{words} "$@" ;;
esac
"""
_REQUIRE_COMMAND = """\
command -v {name} >/dev/null || {{
    echo "hutch: this agent needs {name}; add it to the image or to setup" >&2
    exit 127
}}
"""


def machine_of(path: Path) -> str | None:
    """The processor that a Linux program is for. None for any other file."""
    with open(path, "rb") as file:
        head = file.read(20)
    return _MACHINES.get(int.from_bytes(head[18:], "little")) if head[:4] == b"\x7fELF" else None


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, Path | bytes] = {}

    def add_folder(self, name: str, folder: Path, *, without: tuple[str, ...] = ()) -> None:
        """Links are followed only as far as they stay in the folder."""
        for parent, folders, files in os.walk(folder):
            folders[:] = [each for each in folders if each not in without]
            for path in (Path(parent, each) for each in files):
                if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
                    self.files[f"{name}/{path.relative_to(folder)}"] = path

    def start_with(self, program: str, *arguments: str, libraries: bool) -> None:
        """Start a file of the bundle. `arguments` are its files too.

        With `libraries`, this machine's libraries are included, for images that lack them.
        """
        for name, source in list(self.files.items()) if libraries else ():
            if name.endswith(".node") and isinstance(source, Path) and machine_of(source):
                self._add_libraries(source)
        self.files[START] = (_START + self._launch(program, arguments, libraries)).encode()

    def start_with_interpreter(self, interpreter: str, script: str) -> None:
        """Start a script with an interpreter that the image must have."""
        check = _REQUIRE_COMMAND.format(name=interpreter)
        self.files[START] = f'{_START}{check}exec {interpreter} {_here(script)} "$@"\n'.encode()

    def add_bash(self, bash: Path) -> None:
        """For an image that has none."""
        self.files["bin/bash"] = bash
        script = "#!/bin/sh\nhere=${0%/*}/..\n" + self._launch("bin/bash", (), libraries=True)
        self.files["spare/bash"] = script.encode()

    @property
    def digest(self) -> str:
        """From names, sizes and times: reading hundreds of megabytes would slow every run."""
        digest = hashlib.sha256()
        for name, source in sorted(self.files.items()):
            if isinstance(source, Path):
                status = source.stat()
                source = repr((str(source), status.st_size, status.st_ctime_ns)).encode()
            digest.update(repr((name, source)).encode())
        return digest.hexdigest()[:16]

    def write(self, sink: IO[bytes]) -> None:
        import zstandard

        with (
            zstandard.ZstdCompressor(level=-3).stream_writer(sink, closefd=False) as packed,
            tarfile.open(fileobj=packed, mode="w|", bufsize=1 << 20) as archive,
        ):
            archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
            for name, source in self.files.items():
                with open(source, "rb") if isinstance(source, Path) else io.BytesIO(source) as file:
                    entry = tarfile.TarInfo(name)
                    entry.size = file.seek(0, os.SEEK_END)
                    file.seek(0)
                    archive.addfile(entry, file)

    def _launch(self, program: str, arguments: tuple[str, ...], libraries: bool) -> str:
        source = self.files[program]
        system_loader = (
            self._add_libraries(source) if libraries and isinstance(source, Path) else None
        )
        words = "".join(f" {_here(each)}" for each in arguments)
        fallback = system_loader and _USE_BUNDLED_LOADER.format(
            system_loader=shlex.quote(system_loader),
            loader=_here(f"lib/{os.path.basename(system_loader)}"),
            program=_here(program),
            words=words,
        )
        return f'{fallback or ""}exec {_here(program)}{words} "$@"\n'

    def _add_libraries(self, program: Path) -> str | None:
        """Returns the path of its loader; None for a static program."""
        try:
            listing = subprocess.run(
                ["ldd", program], capture_output=True, text=True, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            raise Unavailable(f"cannot list the libraries of {program}: {error}") from None
        loader = None
        for wanted, path in _LIBRARY.findall(listing.stdout):
            name = f"lib/{os.path.basename(wanted or path)}"
            self.files[name] = Path(path)
            loader = wanted or path if name.startswith("lib/ld-") else loader
        return loader


def _here(name: str) -> str:
    return f'"$here"/{shlex.quote(name)}'
