"""The limit on open connections, for a user who may have few processes."""

import socket

import pytest

pytestmark = pytest.mark.slow

OPEN_MANY = """
import contextlib, os, select, socket, sys, time
streams = [socket.create_connection(("host.hutch.internal", sys.argv[1])) for _ in range(600)]
poll = select.poll()
for each in streams:
    with contextlib.suppress(OSError):
        each.send(bytes(2))  # Relaying takes a second thread.
    poll.register(each, select.POLLIN)
while len(poll.poll()) < 600 - int(sys.argv[2]):
    pass
print(600 - len(poll.poll()), flush=True)
os.fork() or time.sleep(600)
"""


def test_connections_leave_the_worker_enough_threads(ordinary_user):
    repo = ordinary_user.repo("connections")
    variables = {"HUTCH_HOME": str(ordinary_user.home / "few-processes")}

    def cli(*args):
        argv = ["prlimit", "--nproc=700", ordinary_user.hutch, *args]
        return ordinary_user.run(argv, cwd=repo.path, env=variables)

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as server:
        port = server.getsockname()[1]
        try:
            name = cli("create").stdout.strip()
            cli("allow", name, f"host.hutch.internal:{port}")
            done = cli("exec", "--timeout=60", name, "--", "python3", "-c", OPEN_MANY, port, 105)
            assert done.stdout == "105\n"
            assert "can have 105 open at once" in done.stderr and "ulimit -u" in done.stderr
            cli("stop", name)  # The child still holds the connections, and so their threads.
        finally:
            cli("worker", "stop")
