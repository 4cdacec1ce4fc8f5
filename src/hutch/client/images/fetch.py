"""Getting an image that the worker lacks, from a file, a build, a local engine or a registry."""

from pathlib import Path

from hutch.client.images import archives, engines
from hutch.client.images.agent_access import lends_login
from hutch.client.images.registries import pull
from hutch.client.images.upload import ImageUpload
from hutch.core.config import Network
from hutch.core.image_names import BuildName, FileName, RegistryName
from hutch.errors import NotFound, Refused, Unavailable
from hutch.wire.messages.images import LOCAL_BUILD


def fetch_file(upload: ImageUpload, name: FileName) -> str:
    upload.progress(f"Reading {name.path}")
    if name.kind == "rootfs":
        return archives.upload_rootfs(upload, Path(name.path))
    if name.kind == "oci":
        return archives.upload_layout(upload, Path(name.path), name.choice)
    return archives.upload_saved(upload, Path(name.path), name.choice)


def fetch_built(upload: ImageUpload, name: BuildName, root: Path, scratch: Path) -> str:
    key = engines.build_key(name, root)
    upload.name += f"\n{root} {key}"
    if key and (id := upload.find(upload.name)):
        return id
    image = engines.build(name, root, scratch, upload.architecture, upload.progress)
    return upload.find(image.id) or engines.upload_local(upload, image, image.id, scratch)


def fetch_named(
    upload: ImageUpload, name: RegistryName, rules: Network | None, scratch: Path, *, latest: bool
) -> str:
    """Like Docker, this prefers what the user's engine holds, unless the `latest` is wanted."""
    may_use_engine = rules is None or lends_login(name)
    if not may_use_engine:
        return pull(upload, name, rules, scratch)
    if (image := engines.find_local(str(name))) is None:
        return upload.find(upload.name + LOCAL_BUILD) or pull(upload, name, rules, scratch)
    fits = image.architecture in ("", upload.architecture)
    if fits and not latest:
        return _from_engine(upload, name, image, scratch)
    try:
        return pull(upload, name, rules, scratch)
    except (NotFound, Unavailable, Refused) as error:
        if fits and (_pulled_digest(name, image) or isinstance(error, Unavailable)):
            raise
        if fits:
            upload.progress(f"Using the one in {image.engine}, as pulling failed: {error.message}")
            return _from_engine(upload, name, image, scratch)
        raise type(error)(
            f"the one in {image.engine} is for {image.architecture}, the runner is "
            f"{upload.architecture}, and pulling it failed: {error.message}",
            hint=f"Build it with `--platform linux/{upload.architecture}`. If the runner can "
            f"emulate {image.architecture}, save it and use docker-archive:FILE.",
        ) from None


def _from_engine(
    upload: ImageUpload, name: RegistryName, image: engines.LocalImage, scratch: Path
) -> str:
    if digest := _pulled_digest(name, image):
        return engines.upload_local(upload, image, digest, scratch)
    # It was built here, and may be built again. Under this name the engine is asked each time.
    upload.name += LOCAL_BUILD
    return upload.find(image.id) or engines.upload_local(upload, image, image.id, scratch)


def _pulled_digest(name: RegistryName, image: engines.LocalImage) -> str | None:
    """None if the image may have been built here."""
    for repo_digest in image.repo_digests:
        repository, _, digest = repo_digest.partition("@")
        is_its_name = f"/{repository}".endswith(f"/{name.repository}")
        # Podman, and Docker with containerd's store, give one to an image that was built here too.
        may_be_local = repository.startswith("localhost/") or digest == image.id
        if is_its_name and (not may_be_local or digest == name.digest):
            return name.digest or digest
    return None
