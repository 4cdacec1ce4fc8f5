"""UDP between an environment and its services."""

import os
from pathlib import Path

from hutch.sdk.project import context_of
from hutch.worker.gateway.datagrams import MAX_FLOWS

# Answers with its name and what it got. "ask HOST PORT" is passed on, and answered with the reply.
SERVER = """
import select, socket, sys
name, *places = sys.argv[1:]
listeners = []
for place in places:
    host, _, port = place.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listeners.append(socket.socket(family, socket.SOCK_DGRAM))
    listeners[-1].bind((host, int(port)))
ready = socket.create_server(("", 7000 + len(name)))
while True:
    for listener in select.select(listeners, [], [])[0]:
        data, sender = listener.recvfrom(65535)
        if data.startswith(b"ask "):
            _, host, port = data.decode().split()
            with socket.socket(type=socket.SOCK_DGRAM) as other:
                other.sendto(b"passed on", (host, int(port)))
                data = other.recv(65535)
        listener.sendto(name.encode() + b" " + data, sender)
"""
CLIENT = """
import socket
def new(family=socket.AF_INET):
    made = socket.socket(family, socket.SOCK_DGRAM)
    made.settimeout(30)
    return made
shared = new()
def ask(host, port, data=b"hi", through=shared):
    address = socket.getaddrinfo(host, port, through.family)[0][4]
    through.sendto(data, address)
    answer, sender = through.recvfrom(65535)
    assert sender == address, sender
    return answer.decode()
"""
CONFIG = """
aliases = ["app"]
network.mode = "off"

[services.stats]
image = "host"
command = ["python3", "/udp.py", "stats", ":8125", ":53", "stats:9001", "::1:9002"]
ports = [7005]
localhost = ["9125:8125/udp", "9125:7005"]
aliases = ["metrics"]
volumes = [{ from = "udp.py", to = "/udp.py" }]

[services.log]
image = "host"
command = ["python3", "/udp.py", "log", ":8125"]
ports = [7003]
volumes = [{ from = "udp.py", to = "/udp.py" }]

[services.own]
image = "host"
command = ["python3", "/udp.py", "environment", ":8125"]
ports = [7011]
network = "environment"
localhost = ["1:2/udp", "2:1/udp"]
volumes = [{ from = "udp.py", to = "/udp.py" }]
"""


def test_datagrams_reach_services_and_nothing_else(repo, project):
    repo.write("udp.py", SERVER)
    repo.configure(CONFIG)
    env = project.create()

    def run(script):
        result = env.run(["python3", "-c", CLIENT + script])
        assert result.exit_code == 0, result.stderr
        return result.stdout

    run("""
shared.sendto(b"nothing listens", ("stats", 9))
shared.sendto(b"round and round", ("localhost", 1))
for port in (8125, 53, 9001, 9002):
    assert ask("stats", port) == "stats hi"
assert [ask(host, 8125) for host in ("log", "metrics")] == ["log hi", "stats hi"]
assert ask("log", 8125, b"ask stats 8125") == "log stats passed on"
assert ask("log", 8125, b"ask app 8125") == "log environment passed on"
assert ask("localhost", 9125) == ask("::1", 9125, through=new(socket.AF_INET6)) == "stats hi"
socket.create_connection(("localhost", 9125))
assert ask("stats", 8125, b"x" * 65000) == "stats " + "x" * 65000
assert ask("stats", 8125, b"") == "stats "
""")
    # The namespace has only loopback, so this would go nowhere even if it were not refused.
    refused = run("""
try:
    shared.sendto(b"hi", ("198.19.0.1", 8125))
except PermissionError:
    print("refused")
""")
    assert refused == "refused\n"

    flood = f"""
senders = [new() for _ in range({MAX_FLOWS * 2})]
for number, each in enumerate(senders):
    assert ask("stats", 8125, b"%d" % number, each) == f"stats {{number}}"
assert ask("stats", 8125, through=senders[0]) == "stats hi"
"""
    descriptors = Path(f"/proc/{context_of(project).workers.status().pid}/fd")
    before = len(os.listdir(descriptors))
    run(flood)
    assert len(os.listdir(descriptors)) < before + MAX_FLOWS + 30

    env.stop("stats")
    assert len(os.listdir(descriptors)) < before + 30
    run("""
assert ask("localhost", 9125) == ask("stats", 8125) == "stats hi"
assert ask("log", 8125, b"ask stats 8125") == "log stats passed on"
""")
