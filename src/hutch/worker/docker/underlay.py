"""The layer that is mounted below the image of an environment with Docker.

It is in no step's stack, so it follows the config, and a checkpoint has none of it. Whatever the
image has at the same paths covers it.
"""

from pathlib import Path

from hutch.worker.docker import programs
from hutch.worker.layers.store import LayerStore, Stack

SOCKET = "/var/run/docker.sock"
DATA_ROOT = "/var/lib/docker"
OWN_PROGRAMS = "/.hutch/docker"
SETTINGS = "/etc/docker"
CRUN = f"{programs.LENT}/crun"

# containerd would make the last two, and they would be changes of a step.
_FOLDERS = ("/run", DATA_ROOT, OWN_PROGRAMS, SETTINGS, "/opt/containerd/bin", "/opt/containerd/lib")


def underlay(store: LayerStore, *, lends_programs: bool) -> Stack:
    """Mount points, and copies of the runner's client and runtime."""
    paths = {"docker": "/usr/bin/docker", "crun": CRUN}
    paths |= {name: f"{programs.PLUGIN_FOLDER}/{name}" for name in programs.PLUGINS}
    lent = {
        path: binary
        for name, path in paths.items()
        if lends_programs and (binary := programs.on_runner(name))
    }
    with store.building(key := f"docker {_FOLDERS} {lent}"):
        if not (stack := store.recall(key)):
            with store.draft() as draft:
                for folder in _FOLDERS:
                    Path(f"{draft}{folder}").mkdir(parents=True)
                (draft / "var/run").symlink_to("/run")
                (draft / "run/docker.sock").touch()
                for path, binary in lent.items():
                    programs.lend(binary, draft, path)
                store.remember(key, stack := (store.seal(draft),))
    return stack
