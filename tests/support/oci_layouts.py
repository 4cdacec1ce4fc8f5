"""Layers and OCI layouts, made by hand."""

import gzip
import hashlib
import io
import json
import platform
import tarfile

from hutch.client.images.formats import oci_architecture
from tests.support.cache import run

MEDIA = "application/vnd.oci.image"
ARCHITECTURE = oci_architecture(platform.machine())


def entry(name, contents=b"", **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"size": len(contents), "mode": 0o755, **fields}.items():
        setattr(member, field, value)
    return member, contents


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def layer(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, contents in entries:
            archive.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    def __init__(self, path):
        self.path = path
        self._tagged = []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        (self.path / "blobs" / digest(data).replace(":", "/")).write_bytes(data)
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, *layers, architecture=ARCHITECTURE, compression="gzip", **settings):
        import zstandard

        compress = {
            "gzip": lambda data: gzip.compress(data, 1, mtime=0),
            "zstd": zstandard.compress,
        }
        target = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(each) for each in layers]}
        self.layers = [
            self.blob(f"layer.v1.tar+{compression}", compress[compression](each)) for each in layers
        ]
        config = self.blob("config.v1+json", target | {"config": settings, "rootfs": rootfs})
        return self._document("manifest", config=config, layers=self.layers) | {"platform": target}

    def index(self, *images):
        return self._document("index", manifests=images)

    def tag(self, descriptor, tag="latest"):
        """Returns the digest."""
        self._tagged.append(
            descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        )
        index = {"schemaVersion": 2, "manifests": self._tagged}
        (self.path / "index.json").write_text(json.dumps(index))
        return descriptor["digest"]

    def push(self, name, *options, tag="latest"):
        source, destination = f"oci:{self.path}:{tag}", f"docker://{name}"
        run("skopeo", "copy", "--all", "--dest-tls-verify=false", *options, source, destination)
        return name

    def _document(self, kind, **fields):
        head = {"schemaVersion": 2, "mediaType": f"{MEDIA}.{kind}.v1+json"}
        return self.blob(f"{kind}.v1+json", head | fields)
