"""A Docker daemon that has containerd's store and that Inspect accepts: Debian 13's, on 12."""

import re

from tests.support.cache import cached, program, run

OLDEST = (24, 0, 6)


def recent_dockerd():
    installed = program("dockerd")
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", run(installed, "--version"))
    if tuple(map(int, version.groups())) >= OLDEST:
        return installed
    return cached("dockerd-trixie", _unpack) / "usr/sbin/dockerd"


def _unpack(path):
    """With package lists of its own, so that the machine's stay as they are."""
    (path / "lists/partial").mkdir(parents=True)
    mirror = run(
        *("apt-get", "indextargets", "--format", "$(REPO_URI)"),
        *("Created-By: Packages", "Release: bookworm"),
    ).split()[0]
    (path / "sources.list").write_text(f"deb {mirror} trixie main\n")
    settings = {
        "Dir::Etc::SourceList": path / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": path / "lists",
        "Dir::Cache": path,
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", *(f"--option={key}={value}" for key, value in settings.items())]
    run(*apt, "update")
    run(*apt, "download", "docker.io/trixie", cwd=path)
    run("dpkg-deb", "--extract", next(path.glob("*.deb")), path)
