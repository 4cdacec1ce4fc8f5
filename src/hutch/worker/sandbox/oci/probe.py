"""Picking a runtime by what it does, since builds of one version differ."""

import os
import re
from contextlib import ExitStack

from hutch.errors import Error, Unavailable
from hutch.worker.sandbox.oci.runtime import INSTALL_HINT, OciRuntime, find_program
from hutch.worker.sandbox.runtime import Isolation, Program, Runtime
from hutch.worker.system import linux
from hutch.worker.system.disk import remove_tree
from hutch.worker.system.mounts import PRIVATE

_SECOND_LISTENER_HINT = (
    "On WSL, set `networkingMode=nat` in .wslconfig and run `wsl --shutdown`. In a sandbox, run "
    "`hutch worker stop` and start Hutch outside it. Or use a runner on another machine."
)
_RUNTIME_HINT = (
    "The runtime must be able to hand over a seccomp listener. Install runc 1.1 or crun 1.8, or "
    "a newer one, then run `hutch worker stop`. `hutch doctor` checks what else containers need."
)


def choose_runtime() -> Runtime:
    wanted = os.environ.get("HUTCH_RUNTIME")
    names = [wanted] if wanted else ["crun", "runc"]
    programs = list(filter(None, map(find_program, names)))
    if not programs:
        raise Unavailable(
            f"no container runtime: {' or '.join(names)} is needed", hint=INSTALL_HINT
        )
    failures = []
    for program in programs:
        for run_from in (*_read_only_copy(program), program):
            try:
                return _probe(OciRuntime(program, run_from=run_from))
            except Error as error:
                failures.append(error)
    # Nothing runs without a listener, since writes to hard links would then lose data.
    if any(re.search("seccomp.*busy", each.message, re.IGNORECASE) for each in failures):
        raise Unavailable(
            "containers need a seccomp listener, and the worker runs under another program's",
            hint=_SECOND_LISTENER_HINT,
        )
    raise Unavailable(failures[-1].message, hint=_RUNTIME_HINT)


def _read_only_copy(program: str) -> list[str]:
    """A runtime guards its own file by starting anew from such a mount, unless it is on one."""
    copy = PRIVATE / "programs" / program.lstrip("/")
    try:
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with linux.descriptor(linux.clone_tree(program)) as tree:
                linux.restrict_tree(tree, writable=False)
                with linux.descriptor(os.open(copy, os.O_CREAT, 0o700)) as target:
                    linux.attach_tree(tree, target)
    except OSError:
        return []
    return [str(copy)] if copy.stat().st_size else []


def _probe(runtime: Runtime) -> Runtime:
    """Start a container on the worker's own programs, and end it."""
    root = PRIVATE / "trial"
    with ExitStack() as undo:
        root.mkdir()
        undo.callback(remove_tree, root)
        for name in ("usr", "bin", "lib", "lib64", "nix"):
            if os.path.islink(f"/{name}"):
                (root / name).symlink_to(os.readlink(f"/{name}"))
            elif os.path.isdir(f"/{name}"):
                (root / name).mkdir()
                linux.mount(f"/{name}", root / name, "", linux.MS_BIND | linux.MS_REC)
                undo.callback(linux.unmount, root / name)
        network = undo.enter_context(linux.descriptor(linux.empty_network()))
        isolation = Isolation(root, f"/proc/{os.getpid()}/fd/{network}", lambda path: False)
        started = runtime.run(Program(["/bin/sh", "-c", ":"]), isolation)
        undo.callback(runtime.delete, started.container)
        for output in started.outputs:
            undo.callback(os.close, output)
        if status := os.waitpid(started.pid, 0)[1]:
            raise Unavailable(f"{runtime.program} cannot run a container (wait status {status})")
    return runtime
