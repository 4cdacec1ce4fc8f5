"""The image's shell, kept in a container to fork one command after another.

That is far quicker than a call of the runtime. The shell is believed about a command's status, and
about nothing else: the worker finds, stops and kills processes from outside.

Between two scripts it also starts a standby for the next one.
"""

import os
import re
import shlex
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from hutch.errors import Error
from hutch.worker.sandbox.job import CleanUp, Job, Sink, is_ready, shell_status
from hutch.worker.sandbox.runtime import SHELL, Program, StartedProcess
from hutch.worker.sandbox.standby import Standby
from hutch.worker.system import linux, process_tree

SHELL_VARIABLE = re.compile(
    r"BASH(?!_ENV)\w*|DIRSTACK|E?UID|EPOCH\w+|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO|OPT(ERR|IND)|PIPESTATUS"
    r"|POSIXLY_CORRECT|PPID|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_"
)
"""The names that a shell does not pass on as it was given them."""
NO_FOLDER = 126
"""The status of a command that may not enter its folder."""

_MAX_LINE_BYTES = 64 << 10
"""What the socket is sure to take at once."""
MAX_PEAK_BYTES = 16 << 20
"""The kernel reports the peak of all commands so far, so a larger one would hide the next's."""
_ANSWER_SECONDS = 2.0
_STOPPING_SECONDS = 0.1

# The handlers keep `pkill sh` from ending it. Commands do not inherit them.
_SET_UP = b"""exec 3>&1 4>&2 >/dev/null 2>&1; trap : HUP INT QUIT TERM USR1 USR2
trap 'echo "cannot fork: too many processes" >&4' EXIT
"""
# A shell collects orphans only while it waits for a child.
_REAP = b"trap - EXIT; exec 3>&- 4>&-; while (read line) || [ $? -gt 128 ]; do :; done\n"


def launcher_program(like: Program) -> Program:
    return Program([SHELL, "-s"], user=like.user, has_input_socket=True, rlimits=like.rlimits)


def script_for(program: Program) -> bytes | None:
    """What makes a shell become the program. None if it would not run as from the runtime."""
    if program.terminal or program.has_input or program.argv[0].startswith("-"):
        return None
    for name in program.variables:
        if not (name.isascii() and name.isidentifier()) or SHELL_VARIABLE.fullmatch(name):
            return None
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in program.variables.items())
    script = (
        f"cd {shlex.quote(program.cwd)} 2>&4 || exit {NO_FOLDER}; unset PWD OLDPWD SHLVL; "
        f"export {exports}; exec {shlex.join(program.argv)} </dev/null >&3 2>&4 3>&- 4>&-"
    ).encode(errors="surrogateescape")
    return script if len(script) <= _MAX_LINE_BYTES and b"\0" not in script else None


class Launcher:
    def __init__(self, started: StartedProcess, like: Program) -> None:
        assert started.input is not None
        self.pid = started.pid
        self.started = replace(started, input=None)
        self.socket = started.input
        self.exit_code: int | None = None
        self._program = launcher_program(like)
        self._lock = threading.RLock()
        self._is_killed = False
        self._is_closed = False
        self.is_paused = False
        """The kernel has reported that it stopped, and the worker has not let it go on."""
        self._standby: Standby | None = None
        os.set_blocking(self.socket, False)
        self._send(_SET_UP)

    @property
    def is_alive(self) -> bool:
        # A container's first process closes its files at once, but may take long to end.
        is_ending = self._is_killed or self.exit_code is not None
        return not is_ending and process_tree.standard_input(self.pid) is not None

    def suits(self, program: Program) -> bool:
        return launcher_program(program) == self._program

    def fork(self, script: bytes) -> None:
        """Run a script in a subshell, and answer with its status."""
        self._send(b"(%b); echo $? >&0\n" % script)

    def start_standby(self, like: Program, under_init: Callable[[Program], Program]) -> None:
        if self._standby:
            return
        try:
            self._standby = Standby(self.pid, like)
        except OSError:  # A command can fill or spoil /dev.
            return
        if script := script_for(under_init(self._standby.program)):
            self.started.process_log.is_recording = False
            self.fork(script)
        else:
            self._drop_standby()

    def use_standby(self, program: Program) -> bool:
        """Whether there was one that took the program. Its status is then the answer."""
        standby, log = self._standby, self.started.process_log
        if not (standby and standby.suits(program)):
            return False
        with suppress(OSError, Error, ValueError), self._waiting_standby(standby) as pipe:
            log.is_recording = True
            if standby.become(program, pipe):
                log.put_first(program.argv)
                self._drop_standby()
                return True
        return False

    def end_standby(self) -> None:
        if self._standby is None:
            return
        try:
            with self._waiting_standby(self._standby):  # It goes on to run its comment.
                for pid in process_tree.tree([self.pid]):
                    process_tree.send(pid, signal.SIGCONT)
        except OSError:
            if not is_ready(self.socket):
                process_tree.kill(process_tree.children(self.pid))
        self._drop_standby()
        self._send(b"")
        if is_ready(self.socket, _ANSWER_SECONDS):
            with suppress(OSError):
                os.read(self.socket, 4)
        else:
            self.kill()
        for output in filter(is_ready, self.started.outputs):  # Bash may have warned as it started.
            with suppress(OSError):
                os.read(output, _MAX_LINE_BYTES)

    def _waiting_standby(self, standby: Standby) -> AbstractContextManager[int]:
        """Its pipe, once it waits there."""
        for _ in process_tree.polling(_ANSWER_SECONDS):
            if is_ready(self.socket):
                break
            if (pipe := standby.pipe.open()) is not None:
                return linux.descriptor(pipe)
            for pid in filter(process_tree.is_stopped, process_tree.tree([self.pid])):
                process_tree.send(pid, signal.SIGCONT)
        raise ProcessLookupError

    def _drop_standby(self) -> None:
        standby, self._standby = self._standby, None
        if standby:
            standby.pipe.remove()
        self.started.process_log.is_recording = True

    def _send(self, line: bytes) -> None:
        with self._lock, suppress(OSError):  # Its job learns that it is gone.
            if self.exit_code is None:
                self.is_paused = False
                linux.write_all(self.socket, line)
                os.kill(self.pid, signal.SIGCONT)

    def pause(self) -> int | None:
        """Stop it until its next command. Returns the peak memory of all its commands so far."""
        with self._lock:
            if self.exit_code is not None:
                return None
            os.kill(self.pid, signal.SIGSTOP)
            for _ in process_tree.polling(_STOPPING_SECONDS):
                pid, status, usage = os.wait4(self.pid, os.WUNTRACED | os.WNOHANG)
                if pid:
                    self.is_paused = os.WIFSTOPPED(status)
                    if not self.is_paused:
                        self.exit_code = shell_status(status)
                    return usage.ru_maxrss << 10
        return None

    def become_init(self) -> None:
        """From now on it only collects orphans, and no longer holds the output open."""
        self._send(_REAP)

    def kill(self) -> None:
        with self._lock:
            if self.exit_code is None:
                self._is_killed = True
                os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """End it. Its outputs are closed by whoever holds them."""
        with self._lock:
            if self.exit_code is None:
                self.kill()
                self.exit_code = shell_status(os.waitpid(self.pid, 0)[1])
            if not self._is_closed:
                self._is_closed = True
                os.close(self.socket)
                self._drop_standby()

    def close_outputs(self) -> None:
        for output in self.started.outputs:
            os.close(output)


class Launched(Job):
    """A command that a launcher forked. It has the launcher's outputs while it runs."""

    def __init__(
        self, launcher: Launcher, sink: Sink, clean_up: CleanUp, hand_back: Callable[[], bool]
    ) -> None:
        """`hand_back` says whether the launcher was taken back, with its outputs."""
        super().__init__(launcher.started, launcher.socket, sink, clean_up)
        self.launcher = launcher
        self._hand_back = hand_back

    @property
    def leaves_launcher_clean(self) -> bool:
        is_small = self.peak_memory is not None and self.peak_memory <= MAX_PEAK_BYTES
        is_plain_end = self.ended_by is None and self.exit_code != NO_FOLDER
        return is_small and is_plain_end and self.launcher.exit_code is None

    def _deliver(self, number: int) -> None:
        for _ in process_tree.polling(_ANSWER_SECONDS):
            forked = process_tree.children(self.pid)
            if is_ready(self._ending):
                return
            if forked:
                # Any later child is an orphan that the container's first process inherited.
                self._signal_tree(forked[0], number)
                if number != signal.SIGKILL or is_ready(self._ending, _ANSWER_SECONDS):
                    return
                break
        self.launcher.kill()  # It was stopped or taken over, and no limit may wait for it.

    def _collect(self) -> None:
        answer = b""
        with suppress(OSError):
            answer = os.read(self._ending, 4)
        if re.fullmatch(rb"\d+\n", answer):
            self.exit_code, self.peak_memory = int(answer), self.launcher.pause()
        else:
            self.launcher.kill()
            self.exit_code = 128 + signal.SIGKILL

    def _pass_on_outputs(self) -> bool:
        return self._hand_back()
