"""Images that the user's own Docker or Podman holds, or builds."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from collections import deque
from pathlib import Path
from typing import NamedTuple

from hutch.client.host.secrets import resolve
from hutch.client.images.archives import upload_saved
from hutch.client.images.formats import oci_architecture
from hutch.client.images.upload import ImageUpload
from hutch.core.image_names import BuildName
from hutch.core.streams import Progress
from hutch.errors import NotFound, SetupFailed, Unavailable

_ENGINES = ("docker", "podman")
_TIMEOUT_SECONDS = 10


class LocalImage(NamedTuple):
    engine: str
    id: str
    repo_digests: tuple[str, ...] = ()
    """`REPOSITORY@DIGEST`, for each registry that it came from or went to."""
    architecture: str = ""


def find_local(name: str) -> LocalImage | None:
    template = "{{.Id}} {{.Architecture}}{{range .RepoDigests}} {{.}}{{end}}"
    for engine in _ENGINES:
        if output := _query(engine, "image", "inspect", "--format", template, name):
            id, architecture, *repo_digests = f"{output} ".split(" ")
            return LocalImage(engine, _full_id(id), tuple(filter(None, repo_digests)), architecture)
    return None


def upload_local(upload: ImageUpload, image: LocalImage, id: str, scratch: Path) -> str:
    upload.progress(f"Copying the image from {image.engine}")
    file = scratch / "image.tar"
    argv = [image.engine, "save", "--output", str(file), image.id]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise Unavailable(f"{image.engine} cannot save it: {done.stderr.decode(errors='replace')}")
    return upload_saved(upload, file, id=id)


def build_key(name: BuildName, root: Path) -> str | None:
    """A cache key for the build. None if it has other inputs, which only a builder tracks."""
    if not (name.text or (root / name.path).is_file()):
        raise NotFound(f"there is no file {root / name.path}")
    text = name.text.encode() if name.text else (root / name.path).read_bytes()
    if name.secrets or re.search(rb"(?im)^\s*(COPY|ADD|ONBUILD)\b|--mount", text):
        return None
    return hashlib.sha256(text).hexdigest()


def build(
    name: BuildName, root: Path, scratch: Path, architecture: str, progress: Progress
) -> LocalImage:
    engine = next((each for each in _ENGINES if _query(each, "version")), None)
    if engine is None:
        raise Unavailable(
            "building it needs Docker or Podman, and neither answers",
            hint="Start one, or name a ready image and put the Dockerfile's steps in `setup`.",
        )
    progress(f"Building {name.path} with {engine}")
    file = root / name.path
    context = root / name.context if name.context else file.parent
    if name.text:
        (file := scratch / "Dockerfile").write_text(name.text)
    argv = [engine, "build", "--file", str(file), "--iidfile", str(scratch / "id")]
    argv += [f"--target={name.target}"] if name.target else []
    argv += [f"--build-arg={key}={value}" for key, value in name.arguments]
    # By name alone, since anyone on the machine can read a process's arguments.
    secrets = {key: resolve(key, reference, root) for key, reference in name.secrets}
    argv += [f"--build-arg={key}" for key in secrets]
    if architecture != oci_architecture(platform.machine()):
        argv.append(f"--platform=linux/{architecture}")  # Only then: it makes Podman pull anew.
    argv.append(str(context))
    tail: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | secrets,
        errors="replace",
    ) as builder:
        for line in builder.stdout or ():
            for part in (each for value in secrets.values() for each in value.splitlines() if each):
                line = line.replace(part, "***")
            tail.append(line)
            progress(line.rstrip())
    if builder.returncode:
        raise SetupFailed(f"the build failed:\n{''.join(tail).rstrip()}")
    return LocalImage(engine, _full_id((scratch / "id").read_text().strip()))


def _query(engine: str, *arguments: str) -> str | None:
    """None if the engine is not installed, is not running, or fails."""
    if not shutil.which(engine):
        return None
    try:
        done = subprocess.run(
            [engine, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (subprocess.TimeoutExpired, OSError):
        return None
    return None if done.returncode else str(done.stdout).strip()


def _full_id(id: str) -> str:
    return id if ":" in id else f"sha256:{id}"
