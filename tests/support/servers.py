"""Real servers, each in a scratch folder and gone when its `with` block ends."""

import json
import os
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import eventually, users
from tests.support.cache import MACHINE_VARIABLES, cached, program, run
from tests.support.homes import open_folder
from tests.support.images import postgres_programs
from tests.support.namespaces import Namespaces, container_host

NOBODY = 65534
_PODMAN_OPTIONS = ("--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def registry(**more_settings):
    with open_folder("registry") as folder:
        port = free_port()
        settings = {
            "version": "0.1",
            "http": {"addr": f"127.0.0.1:{port}"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
        }
        (folder / "config.yml").write_text(json.dumps(settings | more_settings))
        argv = [program("docker-registry"), "serve", folder / "config.yml"]
        with _daemon(argv, folder, lambda: accepts(port)):
            yield f"127.0.0.1:{port}"


@contextmanager
def postgres(password="secret-of-postgres"):
    with open_folder("postgres") as folder:
        programs, port = postgres_programs(), free_port()
        (folder / "password").write_text(password)
        owner = {"cwd": folder, "env": {}}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            run("chown", "-R", f"{NOBODY}:{NOBODY}", folder)
            owner |= {"user": NOBODY, "group": NOBODY}
        run(
            *(programs / "initdb", "-D", "data", "--username=postgres", "--pwfile=password"),
            *("--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"),
            **owner,
        )
        address = ["-h", "127.0.0.1", "-p", str(port)]
        argv = [programs / "postgres", "-D", "data", "-F", "-k", "", *address]

        def ready():
            return subprocess.call([programs / "pg_isready", "--quiet", *address]) == 0

        with _daemon(argv, folder, ready, **owner):
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def _daemon(argv, folder, ready, **options):
    with open(folder / "log", "wb") as log:
        # To both servers, SIGINT means: stop now, without waiting for clients.
        guarded = ["/usr/bin/setpriv", "--pdeathsig", "INT", *argv]
        process = subprocess.Popen(guarded, stdout=log, stderr=log, **options)
    try:
        eventually(lambda: process.poll() is not None or ready())
        assert process.poll() is None, (folder / "log").read_text()
        yield
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


@dataclass
class Engine:
    """`variables` lead the program `name` here. Containers reach `host` at `address`."""

    name: str
    variables: dict[str, str]
    host: Namespaces
    address: str

    def run(self, *args, **options):
        variables = {**MACHINE_VARIABLES, **self.variables}
        return run(self.name, *args, env=variables, **options)


@contextmanager
def docker(daemon="dockerd", settings="{}"):
    with open_folder("docker") as folder, container_host(folder) as host:
        endpoint = f"unix://{folder}/docker.sock"
        (folder / "daemon.json").write_text(settings)
        host.start(
            *(program(daemon), "--config-file", folder / "daemon.json", "--host", endpoint),
            *("--data-root", host.memory_folder(), "--bip", "10.210.0.1/24"),
        )
        variables = {"DOCKER_HOST": endpoint, "DOCKER_CONFIG": str(folder / "client")}
        engine = Engine("docker", variables, host, "10.210.0.1")
        host.wait_for(lambda: engine.run("version"))
        yield engine


@contextmanager
def podman():
    with open_folder("podman") as folder, container_host(folder) as host:
        # Its default limits on files and processes are more than some machines' root may set.
        (folder / "containers.conf").write_text("[containers]\ndefault_ulimits = []\n")
        options = [*_PODMAN_OPTIONS, f"--root={host.memory_folder()}"]
        settings = [
            "env",
            "-uCONTAINER_HOST",
            "-uDOCKER_CONFIG",
            f"CONTAINERS_CONF={folder}/containers.conf",
        ]
        argv = host.command([*settings, program("podman"), *options])
        yield _podman_engine(folder, argv, host, "10.88.0.1")


@contextmanager
def rootless_podman():
    """An ordinary user's. It cannot tune the kernel, so it needs no `container_host`."""
    with open_folder("podman") as folder, Namespaces(folder, "pid", "net") as host:
        address = "10.214.0.1"
        host.run("ip", "-batch", "-", input=f"link set lo up\naddress add {address}/32 dev lo")
        for path in ("/run", "/tmp", "/dev/shm"):
            host.run("mount", "-t", "tmpfs", "tmpfs", path)
        # slirp4netns opens this device, and some machines keep theirs for root.
        host.run("mknod", "--mode=666", "/run/tun", "c", "10", "200")
        host.run("mount", "--bind", "/run/tun", "/dev/net/tun")
        users.add_account(host, folder / "home")
        host.run("install", "--directory", "--mode=700", f"--owner={users.UID}", "/run/user")
        ids = [f"--reuid={users.UID}", f"--regid={users.UID}", "--clear-groups"]
        variables = [f"HOME={folder}/home", "XDG_RUNTIME_DIR=/run/user", "PATH=/usr/sbin:/usr/bin"]
        images = host.memory_folder()
        host.run("chown", "-R", f"{users.UID}:{users.UID}", images)
        options = [*_PODMAN_OPTIONS, "--storage-driver=overlay", f"--root={images}"]
        argv = ["setpriv", *ids, "env", "-i", *variables, program("podman"), *options]
        yield _podman_engine(folder, host.command(argv), host, address)


def _podman_engine(folder, argv, host, address):
    (folder / "podman").write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    (folder / "podman").chmod(0o755)
    return Engine("podman", {"PATH": f"{folder}:{os.environ['PATH']}"}, host, address)


@dataclass
class SshServer:
    """`command` is an `ssh` that knows the host `server`, and logs in there as an ordinary user."""

    command: str
    home: Path
    host: Namespaces


@contextmanager
def sshd():
    with open_folder("sshd") as folder, Namespaces(folder, "pid", "cgroup") as host:
        port = free_port()
        host.run("mount", "-t", "overlay", "-o", f"lowerdir={sshd_files()}/usr:/usr", "usr", "/usr")
        host.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
        host.run("mkdir", "/run/sshd")
        host.extend_file("/etc/passwd", f"sshd:*:{users.UID + 1}:{NOBODY}::/run/sshd:/bin/false")
        users.add_account(host, folder / "home")
        run("chown", "-R", users.UID, *host.cgroups)  # As systemd delegates them at a login.
        for key in ("host_key", "user_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", key, "-f", folder / key)
        (folder / "user_key.pub").chmod(0o644)
        (folder / "known_hosts").write_text(f"server {(folder / 'host_key.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"AllowUsers {users.NAME}\nSetEnv HUTCH_SYNC=0\n"
        )
        (folder / "ssh_config").write_text(
            f"Host *\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias server\nUser {users.NAME}\n"
            f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\n"
        )
        host.start("/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config")
        command = f"ssh -F {folder}/ssh_config"
        host.wait_for(lambda: run(*command.split(), "-o", "BatchMode=yes", "server", "true"))
        yield SshServer(command, folder / "home", host)


def sshd_files():
    """OpenSSH's server, unpacked. Installing it would open this machine to logins."""

    def make(path):
        path.mkdir()
        run("apt-get", "download", "openssh-server", cwd=path)
        run("dpkg", "--extract", next(path.glob("*.deb")), path)

    return cached("openssh-server", make)
