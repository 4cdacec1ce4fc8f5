"""What the gateway adds to a download, to a connection and to `pip install`."""

import os
import subprocess
import zipfile
from pathlib import Path

import hutch
from benchmarks.harness import Timing, figure, ratio, repository, scratch, show, size, worker_pid
from hutch.core.config import Config, Network
from tests.support.sites import Site, authority

# Both sides time themselves, so that starting a container is not counted.
CONNECT = """
import socket, sys, time
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stream:
        stream.sendall(b"GET / HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n" % sys.argv[1].encode())
        stream.recv(4096)
    print(time.perf_counter() - start)
"""


def main():
    with scratch() as folder, Site() as web, Site(tls=authority()) as secure_web:
        network = Network(mode="allow", allow=("api.test",), hosts={"api.test": "127.0.0.1"})
        with hutch.open(repository(folder / "repo", files=1).path) as project:
            env = project.create(config=Config(network=network))
            downloads(env, web)
            downloads(env, secure_web)
            connections(env, web)
            installs(env, web, folder)


def timings(env, name, argv_for, rounds):
    """`argv_for(host)` prints seconds. It runs outside and inside in turn."""
    direct, through = [], []
    for _ in range(size(rounds, 1)):
        direct += subprocess.check_output(argv_for("127.0.0.1"), text=True).split()
        result = env.run(argv_for("api.test"))
        assert result.exit_code == 0, result.stderr
        through += result.stdout.split()
    return (
        show(Timing(f"{name}, through the gateway", [float(each) for each in through])),
        show(Timing(f"{name}, direct", [float(each) for each in direct])),
    )


def peak_megabytes():
    status = Path(f"/proc/{worker_pid()}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def downloads(env, site):
    def curl(megabytes):
        options = ["curl", "-fsSk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{time_total}"]
        return lambda host: [*options, site.url(host, f"/zeros/{megabytes}")]

    megabytes, scheme = size(1000, 10), site.url("").partition(":")[0]
    env.run(curl(1)("api.test"))
    before = peak_megabytes()
    through, direct = timings(env, f"{megabytes} MB over {scheme}", curl(megabytes), rounds=3)
    figure("share of direct throughput", direct.median / through.median, at_least=0.5)
    figure("growth of the worker's peak memory", peak_megabytes() - before, "MB", under=10)


def connections(env, site):
    def connect(host):
        return ["python3", "-c", CONNECT, host, str(site.port), str(size(200, 5))]

    through, direct = timings(env, "look up, connect and ask", connect, rounds=3)
    figure("added to a connection", (through.median - direct.median) * 1000, "ms", under=2)


def installs(env, site, folder):
    """From an index on loopback, where the gateway's share is the largest that it can be."""
    names = [f"package{number}" for number in range(size(20, 2))]
    wheels = {f"{name}-1-py3-none-any.whl": wheel(folder, name) for name in names}

    def index(handler, seen):
        name = seen.target.split("/")[2]
        link = f'<a href="/wheels/{name}-1-py3-none-any.whl">wheel</a>'
        handler.reply(link.encode(), headers={"Content-Type": "text/html"})

    site.routes["simple"] = index
    site.routes["wheels"] = lambda handler, seen: handler.reply(wheels[seen.target.split("/")[2]])

    # The same Python and pip on both sides.
    make_venv = ["/usr/bin/python3", "-m", "venv", str(folder / "venv")]
    subprocess.run(make_venv, check=True)
    assert env.run(make_venv).exit_code == 0

    def install(host):
        pip = (
            f"{folder}/venv/bin/pip --isolated install -q --no-cache-dir --trusted-host {host} "
            f"--disable-pip-version-check -i {site.url(host, '/simple')} -t $to {' '.join(names)}"
        )
        # In memory on both sides, so that only the network differs.
        prepare = "export TMPDIR=$(mktemp -dp /dev/shm); to=$TMPDIR/to; TIMEFORMAT=%R"
        return ["bash", "-c", f"{prepare}; {{ time {pip} 2>/dev/null; }} 2>&1 && rm -r $TMPDIR"]

    ratio(*timings(env, f"pip install of {len(names)} wheels", install, rounds=15), at_most=1.15)


def wheel(folder, name):
    with zipfile.ZipFile(folder / "wheel", "w") as archive:
        archive.writestr(f"{name}/data", os.urandom(1 << 20))
        info = f"{name}-1.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return (folder / "wheel").read_bytes()
