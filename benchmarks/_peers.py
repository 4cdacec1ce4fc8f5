"""What Hutch is compared with: a bare crun, Docker and srt."""

import json
import os
import subprocess
from contextlib import contextmanager

from hutch.worker.sandbox.oci import seccomp
from hutch.worker.sandbox.oci.spec import container_spec
from hutch.worker.sandbox.runtime import Isolation, Program
from hutch.worker.system.id_maps import ROOTS_RANGE
from tests.support import images, servers
from tests.support.cache import run
from tests.support.tools import tool

# Started once in a mount namespace where crun accepts the cgroups. Each line runs one container.
_CRUN_LOOP = """
mount --rbind /usr root/usr
mount -t tmpfs none state
mount -t tmpfs none /sys/fs/cgroup/unified 2>/dev/null
while read name; do
    crun --root state --cgroup-manager=disabled run --no-new-keyring $name </dev/null; echo $?
done
"""


@contextmanager
def bare_crun(folder, script):
    """`crun run` with the same seccomp filter, compiled ahead: no overlay, network or init."""
    root = folder / "root"
    (folder / "state").mkdir(parents=True)
    for name in ("usr", "proc", "dev", "workdir"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    os.chown(root / "workdir", ROOTS_RANGE, ROOTS_RANGE)
    program = Program(["sh", "-c", script], {"PATH": "/usr/bin"}, "/workdir")
    isolation = Isolation(root, "", lambda _: False)
    spec, rules = container_spec(program, isolation, 1, joins_network=False), seccomp.profile(())
    ids = [{"containerID": 0, "hostID": ROOTS_RANGE, "size": 65536}]
    spec["linux"] |= {"uidMappings": ids, "gidMappings": ids, "seccomp": rules | {"syscalls": []}}
    spec["annotations"] = {"run.oci.seccomp_bpf_data": seccomp.compiled(rules)}
    (folder / "config.json").write_text(json.dumps(spec))
    argv = ["unshare", "--mount", "sh", "-c", _CRUN_LOOP]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, cwd=folder, **pipes) as shell:

        def run_container():
            shell.stdin.write(b"baseline\n")
            assert shell.stdout.readline() == b"0\n"

        yield run_container


class Docker:
    """A running container on a small image."""

    def __init__(self, engine, script):
        self._engine, self._script = engine, script
        engine.run("import", images.busybox_tar(), "peer")
        engine.run("run", "-d", "--name", "peer", "-w", "/workdir", "peer", "sleep", "86400")

    def exec(self):
        self._engine.run("exec", "peer", "sh", "-c", self._script)

    def exec_and_commit(self):
        self.exec()
        self._engine.run("commit", "peer")

    def run(self):
        self._engine.run("run", "--rm", "-w", "/workdir", "peer", "sh", "-c", self._script)


@contextmanager
def docker(script):
    with servers.docker() as engine:
        yield Docker(engine, script)


def srt(folder, script):
    """Anthropic's sandbox runtime, with no network and one folder to write."""
    folder.mkdir()
    settings = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    argv = [tool("srt"), "--settings", folder / "settings.json", "-c", script]
    variables = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    return lambda: run(*argv, cwd=folder, env=variables)
