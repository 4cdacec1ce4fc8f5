"""Adding, listing, removing and exporting images."""

from hutch.errors import Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.images import (
    LOCAL_BUILD,
    AddImage,
    AddLayer,
    ExportedImage,
    ExportImage,
    FindImage,
    GetImageSettings,
    ImageInfo,
    ImageSettings,
    ListImages,
    MissingLayers,
    ProvideHostImage,
    RemoveImage,
)
from hutch.worker.environments.checkpoint import write_checkpoint
from hutch.worker.handlers import handles
from hutch.worker.images.host import provide_host_image
from hutch.worker.worker import Worker


@handles(ProvideHostImage)
def provide_host(worker: Worker, request: ProvideHostImage, channel: Channel) -> str:
    return provide_host_image(worker.images, request).id


@handles(FindImage)
def find_image(worker: Worker, request: FindImage, channel: Channel) -> str | None:
    return next((image.id for image in map(worker.images.find, request.names) if image), None)


@handles(GetImageSettings)
def get_settings(worker: Worker, request: GetImageSettings, channel: Channel) -> ImageSettings:
    image = worker.images.get(request.id)
    return ImageSettings(**{key: getattr(image, key) for key in ImageSettings.__struct_fields__})


@handles(MissingLayers)
def missing_layers(worker: Worker, request: MissingLayers, channel: Channel) -> list[str]:
    return worker.images.missing(request.digests, anonymous=request.anonymous)


@handles(AddLayer)
def add_layer(worker: Worker, request: AddLayer, channel: Channel) -> str:
    # Only a pull needs the decompressors, and every start would wait for them.
    from hutch.worker.images.blobs import receive_layer

    return receive_layer(worker.images, channel.chunks(), request.digest)


@handles(AddImage)
def add_image(worker: Worker, request: AddImage, channel: Channel) -> None:
    images, id, layers = worker.images, request.id, request.layers
    is_wrong = request.replaces and not (
        images.is_made_of(id, layers) or images.is_made_of(id, request.diff_ids)
    )
    images.add(id, request.name, layers, request.settings, replaces=is_wrong)
    if request.replaces and request.name.endswith(LOCAL_BUILD):
        images.forget_name(request.name.removesuffix(LOCAL_BUILD))


@handles(ListImages)
def list_images(worker: Worker, request: ListImages, channel: Channel) -> list[ImageInfo]:
    return worker.images.describe()


@handles(RemoveImage)
def remove_image(worker: Worker, request: RemoveImage, channel: Channel) -> None:
    users = [
        env.id
        for env in worker.environments.all()
        for recipe in env.metadata.recipes
        if request.id in (recipe.image, *recipe.service_images.values())
        or any(request.id == feature.digest for feature in recipe.features)
    ]
    if users:
        raise Refused(
            f"the image is used by {', '.join(sorted(set(users)))}", hint="Delete those first."
        )
    worker.images.remove(request.id)


@handles(ExportImage)
def export_image(worker: Worker, request: ExportImage, channel: Channel) -> ExportedImage:
    with channel.writer() as sink:
        return write_checkpoint(worker.environment(request), sink)
