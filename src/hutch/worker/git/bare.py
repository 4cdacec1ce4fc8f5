"""The worker's one wrapper around the git program, and the bare repositories that it runs on."""

import os
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

from hutch.errors import Damaged, Error, Unavailable
from hutch.util.files import write_atomically

# Git reads no configuration of the machine or of its user.
_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
}
_CONFIG = """\
[core]
\trepositoryformatversion = {version}
\tbare = true
\tfsync = none
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
[pack]
\tcompression = 1
"""
_DISK_IS_FULL = ("No space left", "quota exceeded", "Out of diskspace", "unable to write file")
SHA256_CONFIG = "[extensions]\n\tobjectformat = sha256\n"


def start_git(
    *args: str,
    git_dir: Path | None = None,
    variables: Mapping[str, str] = {},
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Start git with pipes for its input and output. `options` go to `Popen`.

    Without `git_dir`, git uses no repository, not even one that it finds in its working directory.
    """
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_DIR": str(git_dir or os.devnull),
        **_VARIABLES,
        **variables,
    }
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": "/", **options}
    try:
        return subprocess.Popen(["git", *args], env=environment, **options)
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise Unavailable(
            "git is not installed on the worker's machine",
            hint="Install it there, for example with `apt-get install git`.",
        ) from None


class BareRepository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = folder / "objects"

    def exists(self) -> bool:
        return (self.folder / "HEAD").exists()

    def create(self, algorithm: str, alternate: Self | None = None) -> None:
        """The new repository can also read the objects of `alternate`."""
        for name in ("objects/info", "objects/pack", "refs"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        if alternate:
            relative = os.path.relpath(alternate.objects, self.objects)
            (self.objects / "info/alternates").write_text(f"{relative}\n")
        is_sha256 = algorithm == "sha256"
        config = _CONFIG.format(version=int(is_sha256)) + SHA256_CONFIG * is_sha256
        (self.folder / "config").write_text(config)
        write_atomically(self.folder / "HEAD", b"ref: refs/heads/HEAD-is-unused\n")

    def algorithm(self) -> str:
        return "sha256" if SHA256_CONFIG in (self.folder / "config").read_text() else "sha1"

    def ref(self, name: str) -> str | None:
        """Refs are never packed, so each is a file."""
        try:
            return (self.folder / name).read_text().strip() or None
        except FileNotFoundError:
            return None

    def refs(self, folder: str) -> list[Path]:
        """The files of the refs under a folder, most recently set first."""
        times = {}
        for path in filter(Path.is_file, (self.folder / folder).rglob("*")):
            with suppress(FileNotFoundError):  # Its environment has just been deleted.
                times[path] = path.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def set_ref(self, name: str, oid: str) -> None:
        # In place, with one write of a fixed size: ext4 flushes a file that replaces another.
        try:
            descriptor = os.open(f"{self.folder}/{name}", os.O_WRONLY)
        except FileNotFoundError:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Not `write_atomically`: beside the ref, fsck would take the file for a damaged ref.
            temporary = self.folder / f"ref-{os.urandom(8).hex()}"
            temporary.write_text(f"{oid}\n")
            temporary.rename(path)
            return
        try:
            os.write(descriptor, f"{oid}\n".encode())
        finally:
            os.close(descriptor)

    def held(self, oids: Collection[str]) -> dict[str, str]:
        """Those of the objects that the repository has, each with its type."""
        query = ("cat-file", "--batch-check=%(objectname) %(objecttype)", "--buffer")
        answers = self.run(*query, input=lines(oids)).decode().splitlines() if oids else []
        return {oid: kind for oid, kind in map(str.split, answers) if kind != "missing"}

    def add_pack(self, index_size: int, chunks: Iterable[bytes]) -> None:
        """Store a pack, given as its index followed by the pack itself. Not thread-safe."""
        # Not `replacing`: the final names come from the contents.
        index, pack = self.objects / "pack/tmp_idx", self.objects / "pack/tmp_pack"
        try:
            with index.open("wb") as index_file, pack.open("w+b") as pack_file:
                for chunk in chunks:
                    room = index_size - index_file.tell()
                    index_file.write(chunk[:room])
                    pack_file.write(chunk[room:])
                size = 32 if self.algorithm() == "sha256" else 20
                pack_file.seek(max(pack_file.tell() - size, 0))
                checksum = pack_file.read()
            with index.open("rb") as index_file:
                index_file.seek(max(index_size - 2 * size, 0))
                if len(checksum) < size or index_file.read(size) != checksum:
                    raise Damaged("a pack arrived incomplete", hint="Try again.")
            # Git notices a pack by its index, so that comes last.
            pack.rename(pack.with_name(f"pack-{checksum.hex()}.pack"))
            index.rename(pack.with_name(f"pack-{checksum.hex()}.idx"))
        finally:
            index.unlink(missing_ok=True)
            pack.unlink(missing_ok=True)

    def start(self, *args: str, **options: Any) -> subprocess.Popen[bytes]:
        return start_git(*args, git_dir=self.folder, **options)

    def run(self, *args: str, input: bytes = b"", **options: Any) -> bytes:
        with self.start(*args, stderr=subprocess.PIPE, **options) as process:
            output, stderr = process.communicate(input)
        if process.returncode:
            raise _failure(stderr)
        return output

    @contextmanager
    def stream_to(self, *args: str) -> Iterator[IO[bytes]]:
        """Run a command, and give its standard input to write to. Raises if the command fails."""
        with tempfile.TemporaryFile(dir=self.folder) as errors:
            process = self.start(*args, stdout=subprocess.DEVNULL, stderr=errors)
            assert process.stdin
            try:
                with suppress(BrokenPipeError), process.stdin as sink:
                    yield sink
            finally:
                process.wait()
            if process.returncode:
                errors.seek(0)
                raise _failure(errors.read())

    def pack(self, revisions: Iterable[str]) -> Iterator[bytes]:
        """A pack of the objects that `git rev-list` would name."""
        with tempfile.TemporaryFile(dir=self.folder) as errors:
            arguments = ("pack-objects", "--revs", "--stdout", "--delta-base-offset", "-q")
            with self.start(*arguments, stderr=errors) as process:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError), process.stdin as sink:
                    sink.write(lines(revisions))
                while chunk := process.stdout.read(1 << 18):
                    yield chunk
            if process.returncode:
                errors.seek(0)
                raise _failure(errors.read())


def lines(items: Iterable[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode(errors="surrogateescape")


def _failure(stderr: bytes) -> Error:
    text = stderr[-2000:].decode(errors="replace").strip()
    if any(phrase in text for phrase in _DISK_IS_FULL):
        return Error("the worker's disk is full", hint="Make room, then try again.")
    return Error(f"git failed on the worker: {text}", hint="`hutch fsck` checks the worker's data.")
