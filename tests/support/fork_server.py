"""Runs `hutch` in a fork of a process that has imported it, since imports are most of a call.

Each call is a process with its own arguments, folder, variables, umask, pipes and exit status.
Namespaces and resource limits are those that the test's process had at its first call.
"""

import atexit
import gc
import json
import os
import pkgutil
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path

PRELOADED = ("cli.commands", "client.config", "client.git", "records", "sdk", "sharing")
PRELOADED_FOR = {"run": ("hutch.agent.chat_completions", "hutch.agent.conversation")}
"""Large libraries make every fork slower, so a command that needs them has a server of its own."""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
"""Variables that a fork would take no notice of. Each set of values gets a server of its own."""

_servers = {}
_lock = threading.Lock()


def run(argv, *, input, cwd, env, timeout):
    """Like `subprocess.run` with `capture_output`, for a Python script."""
    umask = int(re.search(r"Umask:\s(\d+)", Path("/proc/self/status").read_text())[1], 8)
    variables = {name: os.fsdecode(value) for name, value in env.items()}
    call = {"argv": argv, "cwd": os.path.abspath(cwd or "."), "env": variables, "umask": umask}
    server = _server(variables, PRELOADED_FOR.get("".join(argv[1:2]), ()))
    stdin, feed = os.pipe() if input is not None else (os.open(os.devnull, os.O_RDWR), None)
    outputs, ends = zip(os.pipe(), os.pipe(), strict=True)
    ours, theirs = socket.socketpair()
    with ThreadPoolExecutor(3) as threads, ours:
        descriptors = [stdin, *ends, theirs.detach()]
        socket.send_fds(server, [b"."], descriptors)
        for each in descriptors:
            os.close(each)
        ours.settimeout(timeout)
        ours.sendall(json.dumps(call).encode() + b"\n")
        if input is not None:
            threads.submit(_write, feed, input)
        printed = threads.map(_read, outputs, timeout=timeout)
        status = ours.recv(16)
        assert status, "the fork server has ended"
        return subprocess.CompletedProcess(argv, int(status), *printed)


def _read(pipe):
    with open(pipe, "rb") as file:
        return file.read()


def _write(pipe, data):
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)


def _server(variables, modules):
    key = modules, *sorted(each for each in variables.items() if each[0].startswith(_READ_AT_START))
    with _lock:
        if key not in _servers:
            _servers[key] = _start(variables, modules)
        return _servers[key]


def _start(variables, modules):
    ours, theirs = socket.socketpair()
    with theirs:
        # Python sets its streams up for what they are at the start, so they are pipes here too.
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno()), *modules],
            pass_fds=[theirs.fileno()],
            cwd="/",
            env=variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
    assert ours.recv(1), process.stderr.read().decode()
    atexit.register(lambda: (ours.close(), process.communicate()))
    return ours


def _serve(requests):
    """Returns only in a fork, with the descriptors of its call."""
    children = {}
    while True:
        callers = {caller: pid for pid, caller in children.values()}
        events = select.poll()
        for each in (requests, *children):
            events.register(each, select.POLLIN)
        for each in callers:
            events.register(each, select.POLLHUP)
        (ready, _), *_ = events.poll()
        if ready in callers:  # Its time is up, or its test has ended.
            os.kill(callers[ready], signal.SIGKILL)
        elif ready in children:
            pid, caller = children.pop(ready)
            with suppress(BrokenPipeError):
                os.write(caller, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.close(caller)
            os.close(ready)
        elif not (descriptors := socket.recv_fds(requests, 1, 4)[1]):
            os._exit(0)
        elif pid := os.fork():
            children[os.pidfd_open(pid)] = pid, descriptors.pop()
            for each in descriptors:
                os.close(each)
        else:
            requests.close()
            for each in (*children, *callers):
                os.close(each)
            return descriptors


def _become(*descriptors):
    with open(descriptors[3], "rb") as caller:
        call = json.loads(caller.readline())
    for number, each in enumerate(descriptors[:3]):
        os.dup2(each, number)
        os.close(each)
    os.chdir(call["cwd"])
    os.umask(call["umask"])
    os.environ.clear()
    os.environ.update(call["env"])
    time.tzset()
    sys.argv = call["argv"]


def _run_script():
    """Ends as Python does, but for freeing the modules, which would copy most of the memory."""
    status = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if not isinstance(status := ending.code or 0, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _preload(modules):
    gc.disable()
    for name in ("hutch.cli.main", *modules):
        import_module(name)
    for package in (import_module(f"hutch.{name}") for name in PRELOADED):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    _preload(sys.argv[2:])
    requests = socket.socket(fileno=int(sys.argv[1]))
    requests.send(b".")
    _become(*_serve(requests))
    _run_script()
