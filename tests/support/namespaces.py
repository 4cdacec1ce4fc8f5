"""Private namespaces, in which a test may mount, add accounts and run daemons."""

import ctypes
import os
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.support import eventually
from tests.support.cache import MACHINE_VARIABLES, run

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Namespaces:
    """A mount namespace, and one of each of `kinds`. Closing a `pid` one ends all that runs there.

    They are held by a process that reads a pipe from this one, so a killed test leaves nothing.
    """

    def __init__(self, folder, *kinds):
        assert os.getuid() == 0, "this server needs root; scripts/test runs its tests with sudo"
        self.folder = Path(folder)
        self._flags = [f"--{kind}" for kind in ("mount", *kinds)]
        self._daemons = []
        self.cgroups = _make_cgroups(self.folder.name) if "cgroup" in kinds else []
        self._doors = [cgroup / "cgroup.procs" for cgroup in self.cgroups]
        init = ["--kill-child", "--mount-proc", "tini", "--"] if "pid" in kinds else []
        self._holder = subprocess.Popen(
            self._in_cgroups(["unshare", *self._flags, *init, "sh", "-c", "echo; exec cat"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
        )
        assert self._holder.stdout.readline(), "the namespaces could not be made"
        self.pid = self._holder.pid
        if init:
            self.pid = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())
        if self.cgroups:
            self._furnish_cgroups()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()
        eventually(lambda: all(map(_remove_cgroup, self.cgroups)))

    def command(self, argv):
        enter = ["nsenter", f"--target={self.pid}", *self._flags]
        return self._in_cgroups([*enter, *map(str, argv)])

    def run(self, *argv, **options):
        return run(*self.command(argv), env={**MACHINE_VARIABLES, "PATH": _PATH}, **options)

    def start(self, *argv):
        """Run a daemon, with its log in the folder."""
        with open(self.folder / f"{Path(argv[0]).name}.log", "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(
                subprocess.Popen(self.command(argv), env={"PATH": _PATH}, **options)
            )

    def wait_for(self, check):
        """Wait until `check()` raises no assertion. A daemon that ends fails it at once."""

        def ready():
            if any(daemon.poll() is not None for daemon in self._daemons):
                raise RuntimeError("a daemon ended")
            return check() is not False

        try:
            eventually(ready, 180, pause=0.3)  # Each look takes CPU from the daemon that starts.
        except (AssertionError, RuntimeError) as error:
            for log in self.folder.glob("*.log"):
                error.add_note(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")
            raise

    def replace_file(self, path, text):
        """Make a file of this machine read differently in here."""
        stand_in = self.folder / str(path).strip("/").replace("/", "-")
        stand_in.write_text(text)
        stand_in.chmod(0o644)
        self.run("mount", "--bind", stand_in, path)

    def extend_file(self, path, line):
        self.replace_file(path, self.run("cat", path) + line + "\n")

    def shadow(self, path):
        """Keep what is written below `path` in here."""
        upper, work = (self.folder / f"{Path(path).name}-{each}" for each in ("upper", "work"))
        upper.mkdir()
        work.mkdir()
        options = f"lowerdir={path},upperdir={upper},workdir={work}"
        self.run("mount", "-t", "overlay", "-o", options, "overlay", path)

    def memory_folder(self):
        """A place for an engine's images: each overlay that it unmounts would sync the disk.

        Its `volumes` are on the disk all the same, as a worker's state needs.
        """
        data, volumes = self.folder / "data", self.folder / "volumes"
        volumes.mkdir()
        self.run("mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", data)
        self.run("mount", "--mkdir", "--bind", volumes, data / "volumes")
        return data

    def in_network(self, make):
        """`make()`, called so that the sockets it opens are in the network of these namespaces."""

        def enter_and_make():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()

    def listen(self, address):
        return self.in_network(lambda: socket.create_server((address, 0)))

    def _furnish_cgroups(self):
        for kind, target, options in _hierarchies():  # Mounted anew, each starts at our cgroup.
            self.run("umount", target)
            self.run("mount", "-t", kind, "-o", options, kind, target)
        if _is_unified():  # There, only a cgroup without processes passes its controllers on.
            (top,) = self.cgroups
            self._doors = [top / "daemons/cgroup.procs"]
            self._doors[0].parent.mkdir()
            for pid in (top / "cgroup.procs").read_text().split():
                self._doors[0].write_text(pid)
            controllers = (top / "cgroup.controllers").read_text().split()
            (top / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))

    def _in_cgroups(self, argv):
        joins = "".join(f"echo $$ >{shlex.quote(str(door))}; " for door in self._doors)
        return ["sh", "-ec", joins + 'exec "$@"', "sh", *argv] if joins else argv


def container_host(folder):
    """Namespaces in which a container engine can do as it likes without touching this machine."""
    host = Namespaces(folder, "pid", "net", "uts", "ipc", "cgroup")
    host.run("ip", "link", "set", "lo", "up")
    host.run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for path in ("/etc", "/opt", "/var/lib", "/var/log"):
        host.shadow(path)
    # Engines tune the kernel, and of its settings only net.* belong to a namespace.
    host.run("mount", "--bind", "-o", "ro", "/proc/sys", "/proc/sys")
    host.run("mount", "--bind", "/proc/sys/net", "/proc/sys/net")
    host.run("mount", "-o", "remount,bind,rw", "/proc/sys/net")
    host.run("mount", "--make-rshared", "/")
    return host


def _hierarchies():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return [(kind, path, options) for _, path, kind, options, *_ in mounts if "cgroup" in kind]


def _is_unified():
    return Path("/sys/fs/cgroup/cgroup.controllers").exists()


def _make_cgroups(name):
    """A child of this process's cgroup in each hierarchy, so that its limits still hold."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {line.split(":")[1].split(",")[0]: line.split(":", 2)[2] for line in lines}
    made = []
    for kind, target, options in _hierarchies():
        controller = "" if kind == "cgroup2" else next(o for o in options.split(",") if o in own)
        parent = Path(target + own[controller])
        while _is_unified() and not (parent / "cgroup.subtree_control").read_text().strip():
            parent = parent.parent
        child = parent / name
        child.mkdir()
        made.append(child)
        if controller == "cpuset":  # It takes no process until it has processors and memory.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (child / setting).write_text((child.parent / setting).read_text())
    return made


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not cgroup.exists()
