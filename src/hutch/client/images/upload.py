"""Uploading an image's layers and settings to a worker, which shares no disk with this side."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import IO

from hutch.client.images.formats import Configuration, oci_architecture
from hutch.core.streams import Progress
from hutch.errors import Damaged
from hutch.wire.connection import Connection
from hutch.wire.frames import CHUNK
from hutch.wire.messages.images import ANONYMOUS, AddImage, AddLayer, FindImage, MissingLayers
from hutch.wire.messages.worker import GetStatus


class ImageUpload:
    """The upload of one image, which the worker will know by `name`."""

    def __init__(
        self, connection: Connection, name: str, progress: Progress, *, replaces: bool = False
    ) -> None:
        self.name = name
        self.replaces = replaces
        """What the worker holds under the name or the id may be wrong, and is not relied on."""
        self.progress = progress
        self._connection = connection

    @cached_property
    def architecture(self) -> str:
        return oci_architecture(self._connection.call(GetStatus()).architecture)

    def find(self, *names: str) -> str | None:
        """The id of an image that the worker already has under one of these names."""
        return None if self.replaces else self._connection.call(FindImage(names=names))

    def missing(self, digests: Iterable[str]) -> list[str]:
        unique, anonymous = tuple(dict.fromkeys(digests)), self.name.endswith(ANONYMOUS)
        return self._connection.call(MissingLayers(digests=unique, anonymous=anonymous))

    def send_layer(self, file: IO[bytes], digest: str | None = None) -> str:
        try:
            with self._connection.open(AddLayer(digest=digest)) as call:
                while chunk := file.read(CHUNK):
                    call.send(chunk)
                call.end()
                return call.result()
        except Damaged as error:
            raise Damaged(f"a layer is damaged: {error.message}") from None

    def finish(self, id: str, layers: Sequence[str], configuration: Configuration) -> str:
        if configuration.os != "linux":
            raise Damaged(f"it is for {configuration.os}, not for Linux")
        if not layers:
            raise Damaged("it holds no files")
        if configuration.architecture and configuration.architecture != self.architecture:
            self.progress(f"The image is for {configuration.architecture}, and may not run here")
        request = AddImage(
            id=id,
            name=self.name,
            layers=(*layers,),
            settings=configuration.settings(),
            replaces=self.replaces,
            diff_ids=tuple((configuration.rootfs and configuration.rootfs.diff_ids) or ()),
        )
        self._connection.call(request)
        return id
