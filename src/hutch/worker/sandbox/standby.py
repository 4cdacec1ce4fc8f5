"""A bash that is started ahead for the next script, since its start is a quarter of a step.

It is given a comment as its script, and waits at a named pipe, which is its start-up file. The
worker then overwrites the comment in its memory. `eval` or a file would be simpler, but change
bash's messages and traces.
"""

import fcntl
import os
import re
import shlex
import signal
from dataclasses import replace

from hutch.worker.layers.root import Root
from hutch.worker.sandbox.dev_file import DevPipe, is_own_path
from hutch.worker.sandbox.runtime import Program
from hutch.worker.system import process_tree
from hutch.worker.system.linux import descriptor

_COMMENT = "# Waiting for the next script".ljust(4000)
_PATHS = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")
"""A bash elsewhere may be a wrapper, which must not run unasked."""
_EARLY_CODE = re.compile(r"\0(LD_|SSH2?_CLIENT)")
"""With these variables, libraries or ~/.bashrc would run before the start-up file."""


def suits_standby(program: Program) -> bool:
    """Whether it has the form `PATH -c SCRIPT NAME`, with no start-up file of the user's."""
    argv, variables = program.argv, program.variables
    return (
        len(argv) == 4
        and argv[0] in _PATHS
        and argv[1] == "-c"
        and not (argv[2].startswith(("-", "+")) or "\0" in argv[2])
        and len(os.fsencode(argv[2])) <= len(_COMMENT)
        and ("BASH_ENV" not in variables or is_own_path(variables["BASH_ENV"]))
        and not _EARLY_CODE.search("\0".join(["", *variables]))
    )


class Standby:
    def __init__(self, launcher: int, like: Program) -> None:
        """The launcher with that pid must then run `program`, under an init."""
        self._launcher = launcher
        self.pipe = DevPipe(launcher, like.user.ids)
        # Earlier than version 5, bash may read NAME too late, so there the path leads nowhere.
        self._start_up = self.pipe.path + "${BASH_VERSINFO#[5-9]}"
        self.program = self._waiting(like)

    def suits(self, program: Program) -> bool:
        return suits_standby(program) and self._waiting(program) == self.program

    def become(self, program: Program, pipe: int) -> bool:
        """Run the program's script, unless that would differ from a fresh start.

        `pipe` is open for writing, which shows that bash is waiting.
        """
        init = process_tree.only_child(self._launcher)
        shell = process_tree.only_child(init)
        # A shell that is about to stop still counts as waiting. The init passes signals on.
        for pid in (self._launcher, shell, *filter(process_tree.is_stopped, [init])):
            process_tree.send(pid, signal.SIGCONT)
        own = f". {path}" if (path := program.variables.get("BASH_ENV")) else "unset BASH_ENV"
        script = shlex.quote(program.argv[2])
        start_up = os.fsencode(f'BASH_EXECUTION_STRING={script} SECONDS=0; {own}; : "$BASH"')
        if len(start_up) > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) or not self._is_current(shell):
            return False
        process_tree.replace_arguments((init, shell), self.program.argv[2:], program.argv[2:])
        os.write(pipe, start_up)
        return True

    def _waiting(self, like: Program) -> Program:
        path, option, _, name = like.argv
        variables = like.variables | {"BASH_ENV": self._start_up}
        return replace(like, argv=[path, option, _COMMENT, name], variables=variables)

    def _is_current(self, shell: int) -> bool:
        """Something else may have replaced its folder or its program while it waited."""
        with Root(os.open(f"/proc/{shell}/root", os.O_PATH)) as root:
            for link, path in (("cwd", self.program.cwd), ("exe", self.program.argv[0])):
                with descriptor(root.open(path, os.O_PATH)) as now:
                    if not os.path.samestat(os.fstat(now), os.stat(f"/proc/{shell}/{link}")):
                        return False
        return True
