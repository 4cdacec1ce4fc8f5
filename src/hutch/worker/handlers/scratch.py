"""Projects that have no repository of the user's."""

from contextlib import suppress

from hutch.errors import Error
from hutch.wire.channel import Channel
from hutch.wire.messages.scratch import HoldScratch, ImageWorkdir
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(HoldScratch)
def hold_scratch(worker: Worker, request: HoldScratch, channel: Channel) -> None:
    with worker.scratch.held(request.id), suppress(Error):
        channel.send_item(None)
        channel.receive()


@handles(ImageWorkdir)
def image_workdir(worker: Worker, request: ImageWorkdir, channel: Channel) -> str:
    image = worker.images.get(request.image)
    return "" if image.is_host else image.workdir
