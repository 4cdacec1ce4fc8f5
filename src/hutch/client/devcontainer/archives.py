"""A feature's files as one archive: from a folder of the repository, a URL or a registry."""

import codecs
import io
import os
import posixpath
import ssl
import tarfile
import zlib
from functools import partial
from pathlib import Path
from urllib.parse import SplitResult

from hutch.client.devcontainer.manifest import FILE
from hutch.client.git.repository import Repository
from hutch.client.git.trees import LINK_MODE
from hutch.client.host.destinations import check_destination
from hutch.client.images.formats import Manifest, digest_of, parse
from hutch.client.images.redirects import RedirectRules
from hutch.client.images.registry_proxy import registry_proxy
from hutch.client.images.skopeo import skopeo_for
from hutch.core.config import Network
from hutch.core.image_names import RegistryName
from hutch.core.patterns import Patterns
from hutch.core.text import size_text
from hutch.errors import Damaged, InvalidInput, NotFound, Refused, Unavailable

_MAX_BYTES = 100 << 20
_MAX_ENTRIES = 10_000
_MAX_MANIFEST_BYTES = 256 << 10
_SECONDS = 60

_Entry = tuple[str, bytes, bool]
"""A file's name and contents, and whether it is a symbolic link."""


def from_checkout(repository: Repository, folder: str, hidden: Patterns) -> bytes:
    """Without what git ignores, since that may be private. The same files give the same bytes."""
    if Path(os.path.realpath(repository.root / folder)) != repository.root.resolve() / folder:
        raise Refused(f"{folder} is reached through a link", hint="Name the folder itself.")
    options = "-z", "--cached", "--others", "--exclude-standard"
    paths = repository.fields("ls-files", *options, "--", f":(literal){folder}/")
    entries: list[_Entry] = []
    size = 0
    for path in sorted({each for each in paths if not hidden.matches(each)}):
        file, name = repository.root / path, path.removeprefix(f"{folder}/")
        if os.path.realpath(file.parent) != str((repository.root.resolve() / path).parent):
            continue  # A link has taken the place of a folder that git tracks.
        if file.is_symlink():
            entries.append((name, os.fsencode(os.readlink(file)), True))
        elif file.is_file():
            _check_size(size := size + file.stat().st_size)
            entries.append((name, file.read_bytes(), False))
    return _packed(entries)


def from_commit(repository: Repository, commit: str, folder: str, hidden: Patterns) -> bytes:
    entries: list[_Entry] = []
    size = 0
    for line in repository.fields("ls-tree", "-r", "-l", "-z", commit, "--", f"{folder}/"):
        header, _, path = line.partition("\t")
        mode, kind, blob, length = header.split()
        if kind == "blob" and not hidden.matches(path):
            _check_size(size := size + int(length))
            contents = repository.run("cat-file", "blob", blob).stdout
            entries.append((path.removeprefix(f"{folder}/"), contents, mode == LINK_MODE))
    return _packed(sorted(entries))


def from_url(url: SplitResult, rules: Network | None) -> bytes:
    """Redirects are held to the same rules as those of a registry."""
    import httpx2  # Slow to import, and few features need it.

    server = RegistryName(url.hostname, url.port, "", None, None)
    check = partial(check_destination, rules) if rules else RedirectRules(server).check
    data = bytearray()
    with registry_proxy(check) as proxy:
        client = httpx2.Client(
            proxy=proxy.variables["https_proxy"],
            verify=ssl.create_default_context(),
            trust_env=False,
            follow_redirects=True,
            timeout=_SECONDS,
            headers={"Accept-Encoding": "identity"},
        )
        try:
            with client, client.stream("GET", url.geturl()) as response:
                if response.status_code != httpx2.codes.OK:
                    kind = NotFound if response.status_code == 404 else Unavailable
                    raise kind(f"the server answered {response.status_code}", hint="Check the URL.")
                if url.scheme == "https" and any(
                    each.url.scheme != "https" for each in (*response.history, response)
                ):
                    raise Refused("the server leads to an address without TLS")
                for chunk in response.iter_raw():
                    data += chunk
                    _check_size(len(data))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            message = f"{url.hostname} cannot be reached: {error}"
            raise Unavailable(message, hint="Check the network.") from None
    return bytes(data)


def from_registry(name: RegistryName, rules: Network | None, scratch: Path) -> tuple[str, bytes]:
    """The digest of its manifest, and the archive."""
    with skopeo_for(name, rules) as skopeo:
        try:
            document = skopeo.manifest(name)
        except NotFound as error:
            raise NotFound("its registry does not have it", hint=error.hint) from None
        digest = name.digest or digest_of(document)
        layers = parse(document, Manifest, digest).layers
        if len(layers) != 1:
            raise Damaged("it is an image, and no feature", hint="Check the name.")
        _check_size(sum(each.size for each in layers))
        skopeo.download(name._replace(digest=digest), scratch)
    return digest, (scratch / layers[0].digest.partition(":")[2]).read_bytes()


def manifest_in(archive: bytes) -> bytes:
    """Its `devcontainer-feature.json`. Raises unless the archive is a whole feature."""
    found: dict[str, bytes] = {}
    size = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r|*") as opened:
            for count, member in enumerate(opened):
                _check_size(size := size + member.size)
                if count >= _MAX_ENTRIES:
                    raise InvalidInput(f"a feature can have at most {_MAX_ENTRIES:,} files")
                name = posixpath.normpath(member.name)
                if name == "install.sh":
                    found[name] = b""
                elif name == FILE and member.isfile() and (file := opened.extractfile(member)):
                    found[name] = file.read(_MAX_MANIFEST_BYTES + 1)
    except (tarfile.TarError, EOFError, zlib.error):
        raise Damaged("it is not a whole tar archive", hint="Check the name.") from None
    for name in (FILE, "install.sh"):
        if name not in found:
            hint = "Check the name. Files that git ignores are left out of a folder."
            raise NotFound(f"it has no {name}", hint=hint)
    return found[FILE]


def _packed(entries: list[_Entry]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, contents, is_link in entries:
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if is_link:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(contents)
                archive.addfile(member)
            else:
                data = _runnable(name, contents)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _runnable(name: str, contents: bytes) -> bytes:
    """A script as Linux needs it, if it was saved or checked out on Windows."""
    script = contents.removeprefix(codecs.BOM_UTF8)
    if not (name.endswith(".sh") or script.startswith(b"#!")):
        return contents
    # Only the first line decides, since a script can end with an archive.
    return script.replace(b"\r\n", b"\n") if script.partition(b"\n")[0].endswith(b"\r") else script


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise InvalidInput(
            f"a feature can hold at most {size_text(_MAX_BYTES)}",
            hint="Have its install.sh download what is large.",
        )
