"""PgBouncer, unpacked. Installing it would start a service on this machine."""

import os
import re
from contextlib import contextmanager

from tests.support.cache import cached, run
from tests.support.homes import open_folder
from tests.support.servers import NOBODY, _daemon, accepts, free_port


@contextmanager
def pgbouncer(server_port, user, password):
    """The port of a pooler that lends one session to all clients, a transaction at a time."""
    with open_folder("pgbouncer") as folder:
        files, port = pgbouncer_files(), free_port()
        (folder / "users").write_text(f'"{user}" "{password}"\n')
        (folder / "config").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server_port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        options = {"env": {"LD_LIBRARY_PATH": ":".join(map(str, files.glob("usr/lib/*-linux-*")))}}
        if os.getuid() == 0:  # PgBouncer refuses to run as root.
            options |= {"user": NOBODY, "group": NOBODY}
        argv = [files / "usr/sbin/pgbouncer", folder / "config"]
        with _daemon(argv, folder, lambda: accepts(port), **options):
            yield port


def pgbouncer_files():
    def make(path):
        path.mkdir()
        needs = run("apt-cache", "depends", "pgbouncer")
        libraries = re.findall(r"Depends: (lib(?:c-?ares|event)\S*)", needs)
        run("apt-get", "download", "pgbouncer", *libraries, cwd=path)
        for package in path.glob("*.deb"):
            run("dpkg", "--extract", package, path)

    return cached("pgbouncer", make)
