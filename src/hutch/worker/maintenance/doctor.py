"""What `doctor` checks on the worker's machine."""

import shutil

from hutch.core.text import size_text
from hutch.errors import Error
from hutch.wire.messages.worker import Finding
from hutch.worker.docker import programs
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system.cgroup_tree import CONTROLLERS, worker_tree
from hutch.worker.system.cgroups import DELEGATION_HINT
from hutch.worker.system.id_maps import has_many_ids
from hutch.worker.system.reserve import Space
from hutch.worker.worker import Worker

_MIN_FREE_BYTES = 1 << 30


def examine(worker: Worker) -> list[Finding]:
    free, reserve = shutil.disk_usage(worker.state).free, Space.of(worker.state).reserve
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
        *_limits(),
        *worker.gateway.diagnose(),
        _docker(),
        _optional(
            "disk",
            free > max(_MIN_FREE_BYTES, reserve),
            f"{size_text(free)} free, and commands must leave {size_text(reserve)}",
            f"only {size_text(free)} free",
            "Run `hutch gc`, or move HUTCH_HOME.",
        ),
    ]


def _limits() -> list[Finding]:
    missing = [name for name in CONTROLLERS if not worker_tree.folder(name)]
    refused = [key for name, key in (("memory", "memory"), ("cpu", "cpus")) if name in missing]
    lacking = f"no cgroup for {', '.join(missing)}"
    if refused:
        lacking += f": {' or '.join(f'`limits.{key}`' for key in refused)} in a config is refused"
    each, total = worker_tree.machine.for_environment, worker_tree.machine.for_worker

    def default(controller: str, one: str, together: str) -> str:
        if controller in missing:
            return f"{one} for each environment, measured by the worker"
        return f"{one} for each environment and {together} with the worker in all, held by a cgroup"

    memory = default("memory", size_text(each.memory), size_text(total.memory))
    processes = default("pids", f"{each.processes:,}", f"{total.processes:,}")
    return [
        _optional(
            "cgroups",
            not missing,
            "memory, CPU and processes can be limited",
            lacking,
            DELEGATION_HINT,
        ),
        Finding("default memory", True, memory, required=False),
        Finding("default processes", True, processes, required=False),
    ]


def _docker() -> Finding:
    """Only a project with `docker = true` needs it, so what is missing is no warning."""
    missing = programs.missing_on_runner() + ["docker"] * (not programs.on_runner("docker"))
    text = "the runner has an engine for `docker = true`"
    if missing:
        text = f"`docker = true` needs {', '.join(missing)}. {programs.INSTALL_HINT}"
    elif not programs.on_runner("docker-compose"):
        text += "; for `docker compose`, install Docker's Compose plugin there or in the image"
    return Finding("docker inside", True, text, required=False)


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
            "init",
            runtime.init is not None,
            runtime.init or "",
            "the image's shell stands in, so `stop` cannot let a command end by itself",
            "Install `tini`, then run `hutch worker stop`.",
        ),
    ]


def _optional(need: str, ok: bool, good: str, bad: str, fix: str) -> Finding:
    return Finding(need, ok, good if ok else bad, None if ok else fix, required=False)
