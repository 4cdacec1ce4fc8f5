"""Getting an image that the worker lacks, from a file, a build, a local engine or a registry."""

from pathlib import Path

from hutch.client.images import archives, engines
from hutch.client.images.agent_access import lends_login
from hutch.client.images.registries import pull
from hutch.client.images.upload import ImageUpload
from hutch.core.config import Network
from hutch.core.image_names import BuildName, FileName, RegistryName

_LOCAL_SUFFIX = "\nlocal"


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
    image = engines.build(name, root, scratch, upload.progress)
    return upload.find(image.id) or engines.upload_local(upload, image, image.id, scratch)


def fetch_named(
    upload: ImageUpload, name: RegistryName, rules: Network | None, scratch: Path, *, latest: bool
) -> str:
    """Like Docker, this prefers what the user's engine holds, unless the `latest` is wanted."""
    may_use_engine = rules is None or lends_login(name)
    if may_use_engine and not latest and (id := _from_engine(upload, name, scratch)):
        return id
    return pull(upload, name, rules, scratch)


def _from_engine(upload: ImageUpload, name: RegistryName, scratch: Path) -> str | None:
    local_name = upload.name + _LOCAL_SUFFIX
    if (image := engines.find_local(str(name))) is None:
        return upload.find(local_name)
    for repo_digest in image.repo_digests:
        repository, _, digest = repo_digest.partition("@")
        if f"/{repository}".endswith(f"/{name.repository}") and not repository.startswith(
            "localhost/"
        ):
            return engines.upload_local(upload, image, name.digest or digest, scratch)
    # It was built here, and may be built again. Under this name the engine is asked each time.
    upload.name = local_name
    return upload.find(image.id) or engines.upload_local(upload, image, image.id, scratch)
