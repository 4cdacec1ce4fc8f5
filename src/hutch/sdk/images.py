"""Listing, pulling and removing the images that a worker holds.

A `runner` of None means the project's runner.
"""

from hutch.client.images.resolve import path_and_listed_name, provide_image
from hutch.core.image_names import HOST, FileName, RegistryName, parse_image
from hutch.errors import Error, InvalidInput, NotFound
from hutch.sdk.project import Project, context_of
from hutch.wire.messages.images import ImageInfo, ListImages, RemoveImage


def list_images(project: Project, runner: str | None = None) -> list[ImageInfo]:
    return context_of(project).workers.connection(_worker_name(project, runner)).call(ListImages())


def pull_image(project: Project, runner: str | None, image: str | None) -> str:
    """Fetch what a name stands for now, or all that the project uses. Returns the image's id."""
    worker = _worker_name(project, runner)
    context = context_of(project)
    if image:
        return provide_image(context, worker, image, latest=True)
    config = project.config()
    if config.features:
        from hutch.client.devcontainer.resolve import feature_graph

        feature_graph(context, worker, config, latest=True)
    for name in dict.fromkeys(each.image for each in config.services.values()):
        if name != config.image:
            context.progress(f"{name}: {provide_image(context, worker, name, latest=True)}")
    return provide_image(context, worker, config.image, latest=True)


def remove_image(project: Project, runner: str | None, wanted: str) -> str:
    """By its name, or by the start of its id. Returns the id."""
    runner = _worker_name(project, runner)
    names = {wanted, _as_listed(wanted, project)}
    found = [
        image.id
        for image in list_images(project, runner)
        if names.intersection(image.names)
        or (len(wanted) > 3 and image.id.partition(":")[2].startswith(wanted.split("sha256:")[-1]))
    ]
    if not found:
        raise NotFound(f"there is no image {wanted!r}", hint="`hutch image list` shows them.")
    if len(found) > 1:
        raise InvalidInput(f"{wanted!r} fits several images", hint="Give more of the id.")
    context_of(project).workers.connection(runner).call(RemoveImage(id=found[0]))
    return found[0]


def _worker_name(project: Project, runner: str | None) -> str:
    return context_of(project).workers.place(runner or project.config().runner)


def _as_listed(wanted: str, project: Project) -> str:
    """A name as the config would give it, with its tag or its whole path filled in."""
    try:
        name = parse_image(wanted)
    except Error:
        return wanted
    if isinstance(name, FileName):
        return path_and_listed_name(name, str(project.root))[1]
    return str(name)


def pin(reference: str) -> str:
    """The name with the digest that its tag has in the registry now."""
    from hutch.client.images.registries import current_digest  # Slow to import.

    name = None if reference == HOST else parse_image(reference)
    if not isinstance(name, RegistryName):
        raise InvalidInput(f"{reference} is in no registry, so it cannot be pinned")
    tagged = name._replace(digest=None)
    return reference if name.digest and not name.tag else f"{tagged}@{current_digest(tagged)}"
