"""Getting an image that the worker lacks, from wherever its name leads."""

from pathlib import Path

from hutch.client.images import archives, engines
from hutch.client.images.upload import Delivery
from hutch.core.config import Network
from hutch.core.image_names import BuildName, FileName, RegistryName

LOCAL_MARK = "\nlocal"


def fetch_file(delivery: Delivery, name: FileName) -> str:
    delivery.progress(f"Reading {name.path}")
    if name.kind == "rootfs":
        return archives.deliver_rootfs(delivery, Path(name.path))
    if name.kind == "oci":
        return archives.deliver_layout(delivery, Path(name.path), name.choice)
    return archives.deliver_saved(delivery, Path(name.path), name.choice)


def fetch_built(delivery: Delivery, name: BuildName, root: Path, scratch: Path) -> str:
    key = engines.build_key(name, root)
    delivery.name += f"\n{root} {key}"
    if key and (id := delivery.held(delivery.name)):
        return id
    image = engines.build(name, root, scratch, delivery.progress)
    return delivery.held(image.id) or engines.deliver_local(delivery, image, image.id, scratch)


def fetch_named(
    delivery: Delivery, name: RegistryName, rules: Network | None, scratch: Path, *, latest: bool
) -> str:
    """Like Docker, this prefers what the user's engine holds, unless the `latest` is wanted."""
    from hutch.client.images.registries import pull

    may_look_here = rules is None or (rules.mode == "open" and not rules.deny)
    if may_look_here and not latest and (id := _from_engine(delivery, name, scratch)):
        return id
    return pull(delivery, name, rules, scratch)


def _from_engine(delivery: Delivery, name: RegistryName, scratch: Path) -> str | None:
    own_name = delivery.name + LOCAL_MARK
    if (image := engines.find_local(str(name))) is None:
        return delivery.held(own_name)
    for origin in image.origins:
        repository, _, digest = origin.partition("@")
        if f"/{repository}".endswith(f"/{name.repository}") and not repository.startswith(
            "localhost/"
        ):
            return engines.deliver_local(delivery, image, name.digest or digest, scratch)
    # It was built here, and may be built again. Under this name the engine is asked each time.
    delivery.name = own_name
    return delivery.held(image.id) or engines.deliver_local(delivery, image, image.id, scratch)
