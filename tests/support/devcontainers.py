"""Dev container files and features to test with, and the reference CLI."""

import io
import json
import os
import tarfile

from tests.support.cache import run
from tests.support.tools import tool

FILE = ".devcontainer/devcontainer.json"


def feature_files(id, script="", **manifest):
    """Each feature adds its id to /installed, so that the file shows the order."""
    manifest = {"id": id, "version": "1.0.0", "name": id} | manifest
    return {
        "devcontainer-feature.json": json.dumps(manifest, indent=1),
        "install.sh": f"#!/bin/sh\nset -e\necho {id} >>/installed\n{script}\n",
    }


def write_feature(repo, id, script="", **manifest):
    for name, text in feature_files(id, script, **manifest).items():
        repo.write(f".devcontainer/{id}/{name}", text)


def feature_archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def describe(repo, **values):
    """Commit a `devcontainer.json`, and trust it."""
    repo.write(FILE, json.dumps(values, indent=1))
    repo.commit()
    repo.trust()


def reference_cli(folder, proxy, *arguments):
    """What `devcontainer` prints. Whatever is not for localhost goes to `proxy`."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    variables |= {"no_proxy": "localhost", "http_proxy": proxy, "https_proxy": proxy}
    return run(tool("devcontainer"), *arguments, cwd=folder, env=variables)
