"""Writing an environment as an OCI image."""

import hashlib
import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.images.agent_access import check_agent_image
from hutch.client.images.formats import oci_architecture
from hutch.client.images.scratch import scratch_folder
from hutch.client.images.skopeo import Skopeo, skopeo_for
from hutch.core.image_names import HOST, FileName, RegistryName, parse_image
from hutch.errors import Error, InvalidInput, NotFound
from hutch.util.files import replacing
from hutch.wire.connection import Call
from hutch.wire.messages.images import ExportedImage, ExportImage

_MEDIA = "application/vnd.oci.image"


def checkpoint(env: EnvironmentConnection, destination: str) -> str:
    rules = None if env.caller.is_person else env.inspect().config.network
    name = _parse_destination(destination)
    if rules:
        check_agent_image(
            str(name) if isinstance(name, RegistryName) else f"oci:{destination}", rules
        )
    Skopeo()  # Raises if it is not installed, before the slow export.
    with scratch_folder(env.project.home, f"checkpoint {env.id}") as layout:
        _write_layout(env, layout)
        env.project.progress(f"Writing {destination}")
        try:
            if isinstance(name, FileName):
                return _save(layout, name, f"hutch/{env.id.lower().strip('-_')}:latest")
            with skopeo_for(name, rules, to_push=True) as skopeo:
                return str(name._replace(digest=skopeo.push(layout, f"docker://{name}")))
        except Error as error:
            message = f"cannot write {destination}: {error.message}"
            raise type(error)(message, hint=error.hint) from None


def _parse_destination(destination: str) -> RegistryName | FileName:
    is_text = isinstance(destination, str)
    if is_text and destination.endswith(".tar") and ":" not in destination:
        return FileName("docker-archive", destination)
    name = parse_image(destination)
    if isinstance(name, RegistryName) and not name.digest and destination != HOST:
        return name
    if isinstance(name, FileName) and name.kind != "rootfs":
        return name
    raise InvalidInput(
        f"a checkpoint cannot be written to {destination}",
        hint="Give REGISTRY/NAME:TAG, FILE.tar, docker-archive:FILE[:NAME] or oci:DIR[:TAG].",
    )


def _save(layout: Path, name: FileName, default_tag: str) -> str:
    path = Path(os.path.abspath(os.path.expanduser(name.path)))
    if not path.parent.is_dir():
        raise NotFound(f"there is no folder {path.parent}")
    if name.kind == "oci":
        reference = f"oci:{path}:{name.choice or 'latest'}"
        Skopeo().push(layout, reference)
        return reference
    with replacing(path) as temporary:
        Skopeo().push(layout, f"docker-archive:{temporary}:{name.choice or default_tag}")
    return f"docker-archive:{path}"


def _write_layout(env: EnvironmentConnection, folder: Path) -> None:
    def handle(call: Call[ExportedImage]) -> tuple[dict[str, Any], ExportedImage]:
        return _add_blob(folder, "layer.v1.tar", call.chunks()), call.result()

    (folder / "blobs/sha256").mkdir(parents=True)
    env.project.progress(f"Packing {env.id}")
    layer, image = env.exchange(env.request(ExportImage), handle)
    for path in image.left_out:
        env.project.progress(f"Left out {path}, which holds a secret")
    settings = image.settings
    configuration = {
        "created": datetime.now(UTC).isoformat(),
        "os": "linux",
        "architecture": oci_architecture(image.architecture),
        "config": {
            "Env": [f"{name}={value}" for name, value in settings.env.items()],
            "User": settings.user,
            "Entrypoint": settings.entrypoint or None,
            "Cmd": settings.command or (None if settings.entrypoint else ["/bin/sh"]),
            "WorkingDir": settings.workdir,
        },
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        "history": [{"created_by": f"hutch checkpoint {env.id}"}],
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_MEDIA}.manifest.v1+json",
        "config": _add_blob(folder, "config.v1+json", [json.dumps(configuration).encode()]),
        "layers": [layer],
    }
    entry = _add_blob(folder, "manifest.v1+json", [json.dumps(manifest).encode()])
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def _add_blob(folder: Path, kind: str, chunks: Iterable[bytes]) -> dict[str, Any]:
    # A blob's name is its digest, which is known only once it is written.
    hasher, temporary = hashlib.sha256(), folder / "blob.partial"
    with temporary.open("wb") as file:
        for chunk in chunks:
            hasher.update(chunk)
            file.write(chunk)
        size = file.tell()
    temporary.rename(folder / "blobs/sha256" / hasher.hexdigest())
    return {"mediaType": f"{_MEDIA}.{kind}", "digest": f"sha256:{hasher.hexdigest()}", "size": size}
