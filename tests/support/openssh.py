"""OpenSSH's own clients, started as an editor starts them: in another folder, with no variables."""

import subprocess
from contextlib import contextmanager

from hutch.ssh.client_config import entry
from tests.support import eventually
from tests.support.commands import run_command

BARE = ("env", "-i", "--chdir=/", "PATH=/usr/bin:/bin")


class OpenSsh:
    def __init__(self, folder, host, *, bare=True):
        """Without `bare` it keeps the variables, by which tests lead to their runners."""
        self._start = BARE if bare else ()
        self.host, self.config, self._control = host, folder / "ssh_config", folder / "c"
        self.config.write_text(f"{entry()}    ControlPath {self._control}\n    BatchMode yes\n")

    def argv(self, program, *words):
        if program == "rsync":
            return [*self._start, program, "-e", f"ssh -F {self.config}", *map(str, words)]
        return [*self._start, program, "-F", str(self.config), *map(str, words)]

    def run(self, program, *words, **options):
        return run_command(self.argv(program, *words), **options)

    def __call__(self, script, **options):
        return self.run("ssh", self.host, script, **options)

    def sftp(self, batch, **options):
        return self.run("sftp", "-b", "-", self.host, input=batch, **options)

    @contextmanager
    def started(self, *words):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(self.argv("ssh", *words), bufsize=0, **pipes) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def shared(self, *options):
        """One connection for all calls in the block, which spares each the server's start."""
        with self.started("-MN", *options, self.host) as master:
            eventually(lambda: self._control.exists() or master.poll() is not None)
            assert master.poll() is None
            yield
