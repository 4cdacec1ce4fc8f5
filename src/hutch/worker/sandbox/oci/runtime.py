"""Calling crun or runc."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from hutch.core.streams import Stream
from hutch.errors import Error, InvalidInput, Unavailable
from hutch.util.threads import run_in_pool
from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.sandbox.oci import seccomp
from hutch.worker.sandbox.oci.spec import (
    apply_settings,
    container_spec,
    needs_decoding,
    process_spec,
)
from hutch.worker.sandbox.oci.supervisor import Supervisor
from hutch.worker.sandbox.runtime import INIT, Isolation, Nesting, Program, StartedProcess, resize
from hutch.worker.system import linux
from hutch.worker.system.disk import remove_tree
from hutch.worker.system.id_maps import container_id_count
from hutch.worker.system.mounts import PRIVATE
from hutch.worker.system.reaper import orphans

INSTALL_HINT = "Install crun: `sudo apt-get install crun tini uidmap`, or the equivalent."

_STATE = PRIVATE / "runtime"
_VARIABLES = {"PATH": SYSTEM_PATH}
_numbers = itertools.count()


def find_program(*names: str) -> str | None:
    # MCP clients may pass on a short PATH.
    path = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}:/usr/libexec/docker"
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


class OciRuntime:
    """See `Runtime` for what the public names do."""

    def __init__(self, program: str, *, run_from: str | None = None) -> None:
        self.program = program
        self.init = find_program("tini-static", "docker-init")
        self.is_crun = "crun" in os.path.basename(program)
        self._id_count = container_id_count()
        mode = "--cgroup-manager=disabled" if self.is_crun else "--rootless=true"
        self._command = [run_from or program, "--root", str(_STATE), mode]
        self._records = os.environ.get("HUTCH_RECORD_PROCESSES") != "0"
        self._filter = cache(self._make_filter)

    def under_init(self, program: Program) -> Program:
        # With `-g`, a signal that came before the command had a group would put a warning in its
        # output. Every freeze ends with one.
        init = [INIT, "-s", "--"] if self.init else ["/bin/sh", "-c", '"$@"; exit', "sh"]
        return replace(program, argv=[*init, *program.argv])

    def run(self, program: Program, isolation: Isolation, wrappers: int = 1) -> StartedProcess:
        name = f"c{next(_numbers)}"
        bundle = PRIVATE / name
        bundle.mkdir(0o711)
        try:
            spec = container_spec(program, isolation, self._id_count, joins_network=self.is_crun)
            apply_settings(spec, isolation.settings)
            rules, spec["annotations"] = self._filter(
                isolation.lists_survivors,
                isolation.has_writable_mounts,
                bool(isolation.joiner and isolation.joiner.has_links),
                isolation.nesting,
                isolation.on_write is not None,
            )
            spec["linux"]["seccomp"] = rules | {"listenerPath": str(bundle / "listener")}
            (bundle / "config.json").write_bytes(msgspec.json.encode(spec))
            # Keyrings count against a small quota, and the filter keeps them out of reach anyway.
            verb = ["run", "--no-new-keyring", "--bundle", str(bundle)]
            return self._start(name, verb, program, isolation, wrappers)
        except BaseException:
            self.delete(name)
            raise

    def exec(self, container: str, program: Program, isolation: Isolation) -> StartedProcess:
        process = PRIVATE / container / "process.json"
        process.write_bytes(msgspec.json.encode(process_spec(program, isolation)))
        tty = ["--tty"] if program.terminal else []
        return self._start(
            container, ["exec", "--process", str(process), *tty], program, isolation, 1
        )

    def delete(self, container: str) -> None:
        # With no cgroup, this is all that the runtime's own `delete` would do.
        remove_tree(_STATE / container)
        remove_tree(PRIVATE / container)

    def _make_filter(
        self,
        with_waits: bool,
        guards_set_id: bool,
        with_copy_ups: bool,
        nesting: Nesting,
        with_writes: bool,
    ) -> tuple[seccomp.Profile, dict[str, Any]]:
        notified = (*seccomp.RENAMES, *seccomp.LINKS, *(seccomp.EXECS if self._records else ()))
        if guards_set_id:  # It has writable mounts, where no step's changes can be dropped.
            notified += (seccomp.ALLOCATE,)
        rules = seccomp.profile(
            notified,
            self._id_count,
            with_waits=with_waits,
            guards_set_id=guards_set_id,
            with_copy_ups=with_copy_ups,
            with_writes=with_writes,
            nesting=nesting,
        )
        if not self.is_crun:
            return rules, {}
        annotations = {"run.oci.seccomp_bpf_data": seccomp.compiled(rules)}
        # crun reads the rules only to learn that there is a listener. Were the annotation
        # ignored, these would allow nothing.
        flags = ["SECCOMP_FILTER_FLAG_SPEC_ALLOW"]
        if linux.kernel_version() >= (5, 19):
            flags.append("SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV")
        return rules | {"syscalls": rules["syscalls"][-1:], "flags": flags}, annotations

    def _start(
        self, name: str, verb: list[str], program: Program, isolation: Isolation, wrappers: int
    ) -> StartedProcess:
        if any("\0" in text for text in (*program.argv, *program.variables.values(), program.cwd)):
            raise InvalidInput("a command or a variable holds a NUL character")
        bundle = PRIVATE / name
        argv = [*self._command, *verb, "--detach", "--pid-file", str(bundle / "pid")]
        supervisor = Supervisor(
            isolation.is_in_lower_layer,
            wrappers + needs_decoding(program),
            program.rlimits,
            isolation.note,
            isolation.joiner,
            guards_set_id=isolation.has_writable_mounts,
            nesting=isolation.nesting,
            on_write=isolation.on_write,
        )
        with orphans.starting(), ExitStack() as theirs, ExitStack() as ours:
            handover = _listen(bundle / "listener")
            ours.callback(_stop_listening, handover)
            run_in_pool(lambda: supervisor.serve(handover))
            if program.terminal:
                console = theirs.enter_context(_listen(bundle / "console"))
                argv += ["--console-socket", str(bundle / "console")]

            def pipe(our_end: int) -> tuple[int, int]:
                ends = os.pipe()
                ours.callback(os.close, ends[our_end])
                theirs.callback(os.close, ends[1 - our_end])
                os.fchown(ends[0], *program.user.ids)  # So that /dev/stdout can be opened.
                return ends

            (output, stdout), (errors, stderr) = pipe(0), pipe(0)
            stdin, input = pipe(1) if program.has_input else (subprocess.DEVNULL, None)
            if program.has_input_socket:
                stdin, input = (end.detach() for end in socket.socketpair())
                theirs.callback(os.close, stdin)
                ours.callback(os.close, input)
            argv = [*_cgroup_wrapper(isolation.cgroups), *argv, name]
            status = self._call(argv, (stdin, stdout, stderr), isolation.network)
            if status:
                raise self._failure(status, errors, bundle)
            pid = int((bundle / "pid").read_text())
            orphans.claimed.add(pid)
            if isolation.adopt:
                isolation.adopt(pid)
            (bundle / "pid").unlink()
            if not self._records:  # Else it is done before the first program.
                supervisor.limit(pid)
            if program.terminal:
                with console.accept()[0] as runtime:
                    terminal = socket.recv_fds(runtime, 4096, 1)[1][0]
                resize(terminal, program.terminal)
                return StartedProcess(
                    pid, name, {terminal: Stream.DATA}, os.dup(terminal), supervisor
                )
            ours.pop_all()
            outputs = {output: Stream.DATA, errors: Stream.STDERR}
            return StartedProcess(pid, name, outputs, input, supervisor)

    def _call(self, argv: list[str], streams: tuple[int, int, int], network: str) -> int:
        def call() -> int:
            stdin, stdout, stderr = streams
            return subprocess.call(argv, stdin=stdin, stdout=stdout, stderr=stderr, env=_VARIABLES)

        # runc enters the user namespace first, and may then no longer enter our network.
        return call() if self.is_crun else linux.in_network(network, call)

    def _failure(self, status: int, errors: int, bundle: Path) -> Error:
        # A runtime that was killed may have left the container's first process waiting.
        with suppress(OSError, ValueError):
            os.kill(int((bundle / "pid").read_text()), signal.SIGKILL)
        os.set_blocking(errors, False)
        message = f"status {status}"
        with suppress(BlockingIOError):
            message = os.read(errors, 4096).decode(errors="replace").strip() or message
        return Unavailable(
            f"{os.path.basename(self.program)} could not start the command: {message}",
            hint="`hutch doctor` checks what containers need.",
        )


def _listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(1)
    return listener


def _stop_listening(handover: socket.socket) -> None:
    with suppress(OSError):
        handover.shutdown(socket.SHUT_RDWR)


def _cgroup_wrapper(cgroups: Sequence[Path]) -> list[str]:
    if not cgroups:
        return []
    script = 'until [ "$1" = -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'
    return ["/bin/sh", "-c", script, "sh", *map(str, cgroups), "--"]
