"""Other people's programs and sources, at pinned versions, from wherever this machine gets them."""

import platform
import shutil
import sys
import tarfile

from tests.support.cache import MACHINE_VARIABLES, cached, locked, run

NPM = {
    "codex": "@openai/codex@0.177.3",
    "devcontainer": "@devcontainers/cli@0.92.0",
    "eslint": "eslint@10.17.0",
    "eslint-rules": "@eslint/js@10.0.1",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
    "pg": "pg@8.23.1",
    "prettier": "prettier@3.10.3",
    "srt": "@anthropic-ai/sandbox-runtime@0.0.84",
    "tsc": "typescript@7.1.2",
    "vite": "vite@8.4.5",
}
CONDA = {
    "actionlint": ["actionlint=1.7"],
    "docker-compose": ["docker-compose=2.40.1"],  # Some later builds report no version.
    "git": ["git=2.56"],
    "glab": ["glab=1.91.0"],
    "kubectl": [
        "kubernetes-client=1.34",
        "kubernetes-node=1.34",
        "kubernetes-server=1.34",
        "etcd=3",
    ],
    "llama-server": ["llama.cpp=9222=cpu*"],
    "node": ["nodejs=22"],
    "python": ["python=3.12"],
}
SOURCES = {"click": "8.2.1", "django": "5.2.7", "zopfli": "0.2.3.post1"}


def tool(name):
    """The path of a program, which is installed on first use."""
    folder = tool_folder(name)
    if name == "opencode":  # Its install script would only choose this file.
        machine = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        return folder / f"node_modules/opencode-linux-{machine}/bin/opencode"
    return folder / ("node_modules/.bin" if name in NPM else "bin") / name


def tool_folder(name):
    """The folder that holds a program's `node_modules` or `bin`."""
    if name in NPM:
        return cached(f"{name}-{NPM[name].rpartition('@')[2]}", lambda path: _npm(path, NPM[name]))
    version = CONDA[name][0].split("=")[1]
    return cached(f"{name}-{version}", lambda path: _conda(path, CONDA[name]))


def source_distribution(name):
    """A Python project's unpacked source. Copy it before changing it."""

    def make(path):
        download = path.with_name(f"{path.name}.download")
        run(
            *(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name),
            *("--dest", download, f"{name}=={SOURCES[name]}"),
        )
        with tarfile.open(next(download.glob("*.tar.gz"))) as archive:
            archive.extractall(download)
        (download / path.name).rename(path)
        shutil.rmtree(download)

    return cached(f"{name}-{SOURCES[name]}", make)


def _npm(path, package):
    path.mkdir()
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock")
    run("npm", "install", *quiet, "--prefix", path, package, cwd=path)


def _conda(path, packages):
    found = filter(None, map(shutil.which, ("micromamba", "mamba", "conda")))
    installer = next(found, None)
    assert installer, f"{packages[0]} comes from conda-forge: install micromamba"
    with locked("mamba"):  # Two at once read each other's half-written index.
        run(
            *(installer, "create", "--quiet", "--yes", "--prefix", path),
            *("--override-channels", "--channel", "conda-forge", *packages),
            env={"MAMBA_ROOT_PREFIX": str(path.with_name("mamba")), **MACHINE_VARIABLES},
        )
