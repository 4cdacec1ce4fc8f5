"""What `doctor` checks on the worker's machine."""

import shutil

from hutch.core.text import size_text
from hutch.errors import Error
from hutch.wire.messages.worker import Finding
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system.cgroups import parent_for
from hutch.worker.system.id_maps import has_many_ids
from hutch.worker.worker import Worker

_MIN_FREE_BYTES = 1 << 30


def examine(worker: Worker) -> list[Finding]:
    free = shutil.disk_usage(worker.state).free
    missing = [name for name in ("memory", "cpu") if not parent_for(name)]
    return [
        Finding("user namespaces", True, "allowed"),
        _overlays(worker),
        *_runtime(worker),
        _optional(
            "subordinate ids",
            has_many_ids(),
            "mapped",
            "containers have one user, so `chown`, `apt-get` and most services fail",
            "Install `uidmap`, run `sudo usermod --add-subuids 100000-165535 "
            "--add-subgids 100000-165535 $USER`, then `hutch worker stop`.",
        ),
        _optional(
            "cgroups",
            not missing,
            "memory and CPU can be limited",
            f"no cgroup for {' and '.join(missing)}: a config that limits them is refused",
            "`hutch worker stop`, then `systemd-run --user --scope -p Delegate=yes hutch list`.",
        ),
        *worker.gateway.diagnose(),
        _optional(
            "disk",
            free > _MIN_FREE_BYTES,
            f"{size_text(free)} free",
            f"only {size_text(free)} free",
            "Run `hutch gc`, or move HUTCH_HOME.",
        ),
    ]


def _overlays(worker: Worker) -> Finding:
    store = worker.layers
    empty = (store.seal(store.make_draft()),)
    try:
        Sandbox(store, empty, []).abandon()
    except Error as error:
        return Finding("overlays", False, error.message, error.hint)
    finally:
        store.remove(empty)
    return Finding("overlays", True, "mounted in the state folder")


def _runtime(worker: Worker) -> list[Finding]:
    try:
        runtime = worker.runtime()
    except Error as error:
        return [Finding("runtime", False, error.message, error.hint)]
    return [
        Finding("runtime", True, runtime.program),
        _optional(
            "seccomp listener",
            runtime.has_listener,
            "handed over",
            "processes are not recorded, and renaming a folder of an earlier step fails",
            "Install your system's own crun, then run `hutch worker stop`.",
        ),
        _optional(
            "init",
            runtime.init is not None,
            runtime.init or "",
            "the image's shell stands in, so `stop` cannot let a command end by itself",
            "Install `tini`, then run `hutch worker stop`.",
        ),
    ]


def _optional(need: str, ok: bool, good: str, bad: str, fix: str) -> Finding:
    return Finding(need, ok, good if ok else bad, None if ok else fix, required=False)
