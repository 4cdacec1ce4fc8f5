"""Pulling from a registry. Layers are unpacked while others still download."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from hutch.client.images.archives import Layout
from hutch.client.images.formats import Manifest, digest_of, manifest_for
from hutch.client.images.skopeo import skopeo_for
from hutch.client.images.upload import ImageUpload
from hutch.core.config import Network
from hutch.core.image_names import RegistryName
from hutch.core.text import counted, size_text

_MAX_CONCURRENT = 3
_REPORT_SECONDS = 2


def current_digest(name: RegistryName) -> str:
    with skopeo_for(name) as skopeo:
        return digest_of(skopeo.manifest(name, seconds=20))


def pull(upload: ImageUpload, name: RegistryName, rules: Network | None, scratch: Path) -> str:
    """The id is the digest that the name stands for, which is the same on every platform."""
    upload.progress(f"Pulling {name}")
    with skopeo_for(name, rules) as skopeo:
        top = skopeo.manifest(name)
        id = name.digest or digest_of(top)
        digest, manifest = manifest_for(
            upload.architecture,
            id,
            lambda each: top if each == id else skopeo.manifest(name._replace(digest=each)),
        )
        with _LayerUploader(upload, manifest, scratch) as uploader:
            skopeo.pull(name._replace(digest=digest), scratch, uploader.poll)
    layout = Layout(scratch)
    # skopeo stores the manifest and the configuration converted, under other digests.
    entry = layout.choose(None, upload.architecture)
    _, stored = manifest_for(upload.architecture, entry.digest, layout.read)
    digests = [layer.digest for layer in manifest.layers]
    return upload.finish(id, digests, layout.configuration(stored))


class _LayerUploader:
    """Uploads each layer as soon as skopeo has it, so an interrupted pull need not repeat it."""

    def __init__(self, upload: ImageUpload, manifest: Manifest, folder: Path) -> None:
        self._upload = upload
        self._folder = folder
        self._layout = Layout(folder)
        sizes = {layer.digest: layer.size for layer in manifest.layers}
        self._wanted = {digest: sizes[digest] for digest in upload.missing(sizes)}
        self._sent: dict[str, Future[None]] = {}
        self._pool = ThreadPoolExecutor(_MAX_CONCURRENT)
        self._reported = time.monotonic()
        for digest in sizes.keys() - self._wanted:
            # skopeo does not fetch a blob whose file is there.
            self._layout.path(digest).parent.mkdir(parents=True, exist_ok=True)
            self._layout.path(digest).touch()

    def __enter__(self) -> Self:
        if self._wanted:
            size = size_text(sum(self._wanted.values()))
            self._upload.progress(f"Fetching {counted(len(self._wanted), 'layer')}, {size}")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None or issubclass(kind, Exception):
                self.poll()
                for sending in self._sent.values():
                    sending.result()
        finally:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def poll(self) -> None:
        for digest in self._wanted:
            if digest not in self._sent and self._layout.path(digest).exists():
                self._sent[digest] = self._pool.submit(self._send, digest)
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self._reported = time.monotonic()
            total = size_text(sum(self._wanted.values()))
            self._upload.progress(f"Fetched {size_text(self._fetched())} of {total}")

    def _send(self, digest: str) -> None:
        with self._layout.open(digest) as blob:
            self._upload.send_layer(blob, digest)

    def _fetched(self) -> int:
        size = sum(self._wanted[digest] for digest in self._sent)
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                size += entry.stat().st_size if entry.is_file() else 0
        return size
