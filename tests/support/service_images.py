"""Images that start as the official ones of PostgreSQL, Redis and Python do."""

import re
import sys
import tarfile

from tests.support import images
from tests.support.cache import cached, run
from tests.support.oci_layouts import Layout, entry, folder, layer

DJANGO = ("django==5.2.7", "psycopg[binary]==3.2.10")
_PATH = "PATH=/usr/local/bin:/usr/bin:/bin"

# As in the official image, the first server has only a Unix socket, and runs the init scripts.
_POSTGRES_ENTRYPOINT = """#!/bin/sh
set -e
if [ "$(id -u)" = 0 ]; then
    chown postgres "$PGDATA" && chmod 700 "$PGDATA"
    exec su postgres -c 'PATH=$0 exec "$@"' -- "$PATH" "$0" "$@"
fi
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    [ -n "$POSTGRES_PASSWORD" ] || { echo "Error: POSTGRES_PASSWORD is not set" >&2; exit 1; }
    initdb --auth=trust --no-locale --encoding=UTF8
    echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
    postgres -h '' &
    until pg_isready -q; do sleep 0.1; done
    [ -z "$POSTGRES_DB" ] || psql -c "create database $POSTGRES_DB"
    for script in /docker-entrypoint-initdb.d/*.sql; do
        [ ! -e "$script" ] || psql -v ON_ERROR_STOP=1 -f "$script" "${POSTGRES_DB:-postgres}"
    done
    kill -INT $! && wait $!
fi
exec "$@" -h '*'
"""


def postgres():
    def make(path):
        extra = layer(
            entry("usr/local/bin/docker-entrypoint.sh", _POSTGRES_ENTRYPOINT.encode()),
            folder("var/lib/postgresql", uid=999, gid=999),
            folder("var/lib/postgresql/data", uid=999, gid=999, mode=0o700),
            folder("var/run/postgresql", uid=999, gid=999, mode=0o1777),
        )
        _write(
            path,
            [images.postgres_tar().read_bytes(), extra],
            Env=[f"{_PATH}:{images.postgres_programs()}", "PGDATA=/var/lib/postgresql/data"],
            Entrypoint=["docker-entrypoint.sh"],
            Cmd=["postgres"],
            ExposedPorts={"5432/tcp": {}},
        )

    return cached("postgres-layout-1", make) / "layout"


def redis():
    """Unpacked from Debian's package. Installing that would start a service on this machine."""

    def make(path):
        (files := path / "files").mkdir(parents=True)
        needs = re.findall(
            r"Depends: (lib(?:jemalloc|lzf)\S*)", run("apt-cache", "depends", "redis-tools")
        )
        run("apt-get", "download", "redis-tools", *needs, cwd=files)
        for package in files.glob("*.deb"):
            run("dpkg", "--extract", package, files)
        (unpacked,) = files.glob("usr/lib/*-linux-*")
        programs = {"redis-server": "redis-check-rdb", "redis-cli": "redis-cli"}
        sources = {name: files / "usr/bin" / file for name, file in programs.items()}
        linked = run(
            "ldd",
            *sources.values(),
            env={"LD_LIBRARY_PATH": str(unpacked), "PATH": "/usr/bin:/bin"},
        )
        with tarfile.open(files / "layer.tar", "w", dereference=True) as archive:
            for name, source in sources.items():
                archive.add(source, f"usr/bin/{name}")
            for library in sorted(set(re.findall(r"(/\S+) \(0x", linked))):
                archive.add(library, library.removeprefix(str(files)))
        layers = [each.read_bytes() for each in (images.busybox_tar(), files / "layer.tar")]
        _write(
            path,
            [*layers, layer(folder("data"))],
            Env=[_PATH],
            Cmd=["redis-server", "--protected-mode", "no"],
            WorkingDir="/data",
            ExposedPorts={"6379/tcp": {}},
        )

    return cached("redis-layout-1", make) / "layout"


def django():
    def make(path):
        packages = path / "packages"
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            "/usr/bin/python3",
            "install",
            "--target",
            packages,
            *DJANGO,
        )
        with tarfile.open(path / "layer.tar", "w") as archive:
            archive.add(packages, "opt/packages")
        layers = [each.read_bytes() for each in (images.debian_tar(), path / "layer.tar")]
        _write(path, layers, Env=[_PATH, "PYTHONPATH=/opt/packages", "PYTHONUNBUFFERED=1"])

    return cached(f"django-layout-{DJANGO[0].partition('==')[2]}", make) / "layout"


def push(layout, name):
    run("skopeo", "copy", "--dest-tls-verify=false", f"oci:{layout}:latest", f"docker://{name}")
    return name


def _write(path, layers, **settings):
    layout = Layout(path / "layout")
    layout.tag(layout.image(*layers, **settings))
