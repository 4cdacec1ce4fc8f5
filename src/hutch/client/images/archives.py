"""Images in files: a root file system, an OCI layout, or what `docker save` writes."""

import posixpath
import re
import tarfile
import zlib
from pathlib import Path
from typing import IO

from msgspec import Struct

from hutch.client.images.formats import (
    MAX_DOCUMENT_BYTES,
    NAME_ANNOTATION,
    Configuration,
    Descriptor,
    Manifest,
    choose_platform,
    digest_of,
    manifest_for,
    parse,
)
from hutch.client.images.upload import ImageUpload
from hutch.errors import Damaged, InvalidInput, NotFound


class SavedImage(Struct, rename="pascal"):
    config: str
    layers: list[str]
    repo_tags: list[str] | None = None


def upload_rootfs(upload: ImageUpload, file: Path) -> str:
    with file.open("rb") as opened:
        digest = upload.send_layer(opened)
    return upload.finish(digest, [digest], Configuration())


def upload_layout(upload: ImageUpload, folder: Path, choice: str | None) -> str:
    layout = Layout(folder)
    id = layout.choose(choice, upload.architecture).digest
    _, manifest = manifest_for(upload.architecture, id, layout.read)
    digests = [layer.digest for layer in manifest.layers]
    for digest in upload.missing(digests):
        with layout.open(digest) as blob:
            upload.send_layer(blob, digest)
    return upload.finish(id, digests, layout.configuration(manifest))


def upload_saved(
    upload: ImageUpload, file: Path, choice: str | None = None, id: str | None = None
) -> str:
    """The id is, unless given, the digest of the configuration, as it is to Docker."""
    try:
        with tarfile.open(file) as archive:
            images = parse(_member(archive, "manifest.json").read(), list[SavedImage])
            image = _choose_saved(images, choice)
            document = _member(archive, image.config).read(MAX_DOCUMENT_BYTES)
            configuration = parse(document, Configuration)
            diff_ids = (configuration.rootfs and configuration.rootfs.diff_ids) or []
            if len(diff_ids) != len(image.layers):
                raise Damaged("its manifest and its configuration list other layers")
            digests = [
                _upload_saved_layer(upload, archive, name, digest)
                for name, digest in zip(image.layers, diff_ids, strict=True)
            ]
    except (tarfile.TarError, EOFError, zlib.error, RecursionError):
        raise Damaged("it is not a whole tar archive") from None
    return upload.finish(id or digest_of(document), digests, configuration)


class Layout:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, digest: str) -> Path:
        return self._folder / "blobs" / digest.replace(":", "/")

    def open(self, digest: str) -> IO[bytes]:
        if not self.path(digest).is_file():
            raise Damaged(f"it lacks the blob {digest}")
        return self.path(digest).open("rb")

    def read(self, digest: str) -> bytes:
        with self.open(digest) as blob:
            return blob.read(MAX_DOCUMENT_BYTES)

    def configuration(self, manifest: Manifest) -> Configuration:
        assert manifest.config
        return parse(self.read(manifest.config.digest), Configuration, manifest.config.digest)

    def choose(self, tag: str | None, architecture: str) -> Descriptor:
        index = self._folder / "index.json"
        if not index.is_file():
            raise Damaged("it is no OCI layout, since it has no index.json")
        entries = parse(index.read_bytes(), Manifest).manifests
        tags = [(entry.annotations or {}).get(NAME_ANNOTATION, "") for entry in entries]
        wanted = _choose_tag(tags, tag)
        return choose_platform(
            [entry for entry, each in zip(entries, tags, strict=True) if each == wanted],
            architecture,
        )


def _choose_tag(tags: list[str], wanted: str | None) -> str:
    listed = ", ".join(sorted(filter(None, set(tags)))) or "none"
    if wanted is None and len(set(tags)) > 1:
        raise InvalidInput(f"it holds several images: {listed}", hint="Add `:` and one's name.")
    if wanted is None and tags:
        return tags[0]
    for tag in tags:
        if wanted and f"/{tag}".endswith((f"/{wanted}", f"/{wanted}:latest")):
            return tag
    raise NotFound(f"it holds no image {wanted or 'at all'}", hint=f"Its names are: {listed}.")


def _choose_saved(images: list[SavedImage], choice: str | None) -> SavedImage:
    if len(images) == 1 and choice is None:
        return images[0]
    by_tag = {tag: image for image in images for tag in image.repo_tags or [image.config]}
    return by_tag[_choose_tag(list(by_tag), choice)]


def _upload_saved_layer(
    upload: ImageUpload, archive: tarfile.TarFile, name: str, diff_id: str
) -> str:
    layer = _member(archive, name)
    is_uncompressed = not layer.read(4).startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd"))
    layer.seek(0)
    # The configuration has only the digests of uncompressed layers.
    named = re.search("[0-9a-f]{64}(?!/)", name)
    digest = diff_id if is_uncompressed else named and f"sha256:{named[0]}"
    if digest and not upload.missing([digest]):
        return digest
    return upload.send_layer(layer, digest)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    for spelling in (posixpath.normpath(name), f"./{name}"):
        try:
            if file := archive.extractfile(spelling):
                return file
        except KeyError:
            continue
    raise Damaged(f"it lacks {name}", hint="A tar of a whole file system is named rootfs:FILE.")
