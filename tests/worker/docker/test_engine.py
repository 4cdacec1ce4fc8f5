"""`docker = true`, with the machine's real dockerd, crun and client."""

import os
import shutil
from pathlib import Path

import pytest

import hutch
from hutch.errors import ConfigError, SetupFailed
from tests.support import docker_inside, dockerd, eventually, images, tools
from tests.support.sites import Site

pytestmark = pytest.mark.slow

OFFLINE = 'docker = true\nnetwork.mode = "off"'
RUN = "docker run --rm"
COMPOSE = """
services:
  web: {image: box, init: true, command: httpd -f -h /w, volumes: [".:/w"], ports: ["8000:80"]}
  client:
    build: {dockerfile_inline: "FROM box\\nRUN echo built >/made"}
    command: sh -c 'cat /made; until wget -qO- web/README.md; do sleep 0.1; done'
"""
MAP_AND_WRITE = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char **paths) {
    char *maps[8], step;
    for (int n = 1; n < count; n++) {
        int file = open(paths[n], O_RDWR | O_CREAT, 0644);
        ftruncate(file, 1);
        maps[n] = mmap(0, 1, PROT_WRITE, MAP_SHARED, file, 0);
    }
    for (int pipe = open("/w/.venv/pipe", O_RDWR); read(pipe, &step, 1);)
        for (int n = 1; n < count; n++) *maps[n] = step;
}
"""
UDP_SERVICE = """
import socket
echo = socket.socket(type=socket.SOCK_DGRAM)
echo.bind(("", 8125))
ready = socket.create_server(("", 7000))
while True:
    echo.sendto(*echo.recvfrom(99))
"""
UDP_CLIENT = """
import socket, sys
client = socket.socket(type=socket.SOCK_DGRAM)
client.connect((sys.argv[1], 8125))
client.send(b"echoed")
print(client.recv(99).decode())
"""


def out(env, script):
    result = env.run(f"set -e\n{script}", timeout=120)
    assert result.exit_code == 0, result.step.output
    return result.stdout


def size_of(folder):
    return sum(file.lstat().st_size for file in folder.rglob("*"))


@pytest.fixture
def repo(repo, busybox_tar):
    shutil.copy(busybox_tar, repo.path / "box.tar")
    return repo


def test_an_image_without_docker_gets_the_runners_and_every_bound_holds(
    own_home, repo, project, busybox_tar, registry, monkeypatch
):
    folders = Path(dockerd.recent_dockerd()).parent, tools.tool("docker-compose").parent
    monkeypatch.setenv("PATH", ":".join([*map(str, folders), os.environ["PATH"]]))
    archive = images.image_archive(busybox_tar, "box:1")
    inside = docker_inside.publish(registry, archive, "box:1")
    for name, text in {"compose.yaml": COMPOSE, "app.lock": "locked", "keys/a": "hidden"}.items():
        repo.write(name, text)
    with Site() as allowed, Site() as denied:
        repo.configure(f"""
            docker = true
            image = "rootfs:{busybox_tar}"
            user = "1000"
            network.allow = ["{inside}", "host.hutch.internal:{allowed.port}"]
            files = {{ read_only = ["app.lock"], hidden = ["keys"] }}
        """)
        env = project.create()
        assert out(env, "id -u; test -S /var/run/docker.sock") == "1000\n"
        assert env.processes() == []

        pull = env.run(f"docker pull -q {inside}/box:1 && docker tag {inside}/box:1 box")
        assert (pull.exit_code, pull.left_running) == (0, ["dockerd-1"])
        assert {(it.port, it.allowed) for it in pull.step.network} == {
            (int(registry.partition(":")[2]), True)
        }

        fetch = "; ".join(f"wget -qO- {it.url('host.hutch.internal')}" for it in (allowed, denied))
        before = env.run(f"{RUN} box sh -c '{fetch}'").step
    assert (len(allowed.seen), denied.connections) == (1, 0)
    assert {(it.port, it.allowed) for it in before.network} == {
        (allowed.port, True),
        (denied.port, False),
    }
    assert [each.argv[0] for each in before.processes] == ["sh", "docker", "sh", "wget", "wget"]
    assert before.files == before.other_files == []

    attempts = "umount /w/app.lock; mount -o remount,rw /w/app.lock; echo x >/w/app.lock; ls /w"
    listed = env.run(f"{RUN} --privileged -v $PWD:/w box sh -c '{attempts}'").stdout.split()
    assert "README.md" in listed
    assert "keys" not in listed
    assert env.read("app.lock") == "locked"

    written = env.run(f"echo piped | {RUN} -i -v $PWD:/w box sh -c 'cat >/w/new'").step
    assert [change.path for change in written.files] == ["new"]
    served = out(
        env,
        """docker compose build -q; docker compose up -d web; docker compose run --rm client
        wget -qO- localhost:8000/new; docker compose exec -T web cat /w/new; docker compose down""",
    )
    assert served == "built\n# Sample\npiped\npiped\n"

    env.stop()
    env.checkpoint(f"oci:{(saved := repo.path.parent / 'saved')}")
    # Busybox as the image and as box.tar, with neither the client nor the engine's images.
    assert size_of(saved) < 2.2 * busybox_tar.stat().st_size


def test_root_of_the_engine_cannot_get_past_the_gateway_or_the_limits(repo, project):
    with Site() as allowed, Site() as denied:
        repo.configure(f"""
            docker = true
            network.allow = ["host.hutch.internal:{allowed.port}"]
            limits = {{ memory = "500M", processes = 200, disk = "60M" }}
        """)
        env = project.create()
        as_root = f"{RUN} --privileged --network host -v /:/env box chroot /env"
        out(env, f"docker import box.tar box; {RUN} -v kept:/v box touch /v/early")
        assert out(env, f"{as_root} sh -c 'nft flush ruleset; nft list tables'") == (
            "table ip hutch\n"
        )
        fetch = "; ".join(f"wget -qO- {it.url('host.hutch.internal')}" for it in (allowed, denied))
        step = env.run(f"{RUN} box sh -c '{fetch}'").step
    assert (len(allowed.seen), denied.connections) == (1, 0)
    assert [it.allowed for it in step.network] == [True, False]

    assert "not implemented" in env.run(f"{as_root} /usr/bin/unshare --cgroup true").stderr
    hungry = env.run(f"{as_root} python3 -c 'b\"x\" * (700 << 20)'")
    assert hungry.exit_code == 137
    assert "memory limit of 500" in hungry.step.notes[0]
    forks = "for n in $(seq 300); do sleep 60 & echo $n; done"
    assert 20 < int(env.run(f"{RUN} box sh -c '{forks}'").stdout.split()[-1]) < 200

    fill = "for n in $(seq 20); do head -c 10000000 /dev/zero >/v/$n; sleep 0.05; done"
    full = env.run(f"{RUN} -v kept:/v box sh -c '{fill}'")
    assert full.exit_code != 0
    assert "disk limit" in " ".join(full.step.notes)
    eventually(lambda: all(each.status != "running" for each in env.processes()))
    assert out(env, f"{RUN} -v kept:/v box ls /v") == "early\n"


def test_images_and_volumes_follow_the_steps(own_home, repo, project, cli):
    repo.write("map.c", MAP_AND_WRITE)
    repo.configure(OFFLINE)
    env = project.create()
    out(
        env,
        """mkdir .venv; mkfifo .venv/pipe; gcc -w -static -o .venv/map map.c; echo a >.venv/a
        docker import box.tar box
        printf 'FROM box\\nRUN rm /bin/vi; rm -r /etc; true\\nRUN rm -r /usr; mkdir /usr\\n' |
            docker build -q -t less -
        docker run -d --init --name db -v data:/v -v $PWD:/w less /w/.venv/map /v/m /m /w/m
        docker exec db sh -c 'head -c 20000000 /dev/urandom >/v/large; ln /v/large /v/same'""",
    )
    write = "docker exec db sh -c 'printf {0} >/w/.venv/pipe; until grep -q {0} /w/m; do :; done'"
    first = env.run(write.format(1)).step.step

    before = size_of(layers := own_home / "worker/layers")
    out(env, write.format(2))
    assert 0 < size_of(layers) - before < 1 << 20

    look = """docker cp db:/m - | tar xO; cat m
        docker run --rm -v data:/v less sh -c 'cat /v/m; stat -c %h /v/same; ls -A /usr /bin/vi'"""
    fork = env.fork()
    assert fork.run(look).stdout == "2222\n/usr:\n"
    out(env, "docker network create --subnet 10.9.0.0/24 later")
    env.rewind(first)
    serve = "docker run -d --init --network again -p 80:80 -v $PWD:/w box httpd -f -h /w"
    fetch = "curl -s --retry 20 --retry-all-errors --retry-delay 1 -m 5 localhost/README.md"
    network = "docker network create --subnet 10.9.0.0/24 again"
    assert out(env, f"{network}; {serve} ; {fetch}").endswith("# Sample\n")
    assert env.run(look).stdout == "1112\n/usr:\n"

    # Through a mount of the workspace, a lower folder is renamed and a lower file is linked.
    moves = "python3 -c \"import os; os.rename('/app/src', '/app/lib')\""
    links = "ln /app/.venv/a /app/b; cp /app/.venv/a /app/b; cat /app/b"
    tools = "-v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro"
    moved = env.run(
        f"{RUN} {tools} -v $PWD:/app box {moves}; {RUN} -v $PWD:/app box sh -c '{links}'"
    )
    assert moved.stdout == "a\n"
    assert {change.path for change in moved.step.files} == {"b", "lib/app.py", "src/app.py"}

    cli("worker", "stop")
    store = hutch.Store()
    fork.delete(force=True)
    store.collect(thin=True)
    assert cli("fsck").returncode == 0
    assert env.run(look).stdout == "1112\n/usr:\n"

    repo.configure(OFFLINE.replace("true", "false"))
    env.apply_config()
    assert "`docker = true`" in env.run("docker ps").step.notes[-1]
    repo.configure(OFFLINE)
    env.apply_config()
    assert out(env, "docker volume ls -q") == "data\n"


def test_install_checks_and_replay_have_an_engine(repo, project, monkeypatch):
    install = f'docker import box.tar box; {RUN} -v data:/v box sh -c \\"echo $$-$STAMP >/v/x\\"'
    read = f"{RUN} -v data:/v box cat /v/x"
    repo.configure(f'{OFFLINE}\ninstall = ["{install}"]\nchecks.volume = "{read}"')
    first, second = project.create(), project.create()

    assert second.step(0).details["install_reused"]
    assert out(second, f"{read} | tee seen").endswith("-\n")
    second.stop()
    assert [each.passed for each in second.check()] == [True]
    replay = second.replay()
    assert replay.first_difference is None
    assert [each.how for each in replay.steps if each.step in (1, 2)] == ["ran", "ran"]
    assert first.processes() == []

    monkeypatch.setenv("STAMP", "a-secret-in-a-volume")
    secret = 'secrets.STAMP.from = "env://STAMP"'
    repo.configure(f'{OFFLINE}\ninstall = ["{install}"]\n{secret}')
    project.create()
    assert "install_reused" not in project.create().step(0).details


def test_what_cannot_work_says_why(repo, project, tmp_path):
    repo.configure(f'{OFFLINE}\nsetup = ["docker ps"]')
    with pytest.raises(SetupFailed, match="Move the command to `install`"):
        project.create()
    repo.configure('install = ["docker ps"]')
    with pytest.raises(SetupFailed, match="`docker = true`"):
        project.create()
    repo.configure(f'{OFFLINE}\nmounts = [{{from = "{tmp_path}", to = "/m", writable = true}}]')
    with pytest.raises(ConfigError, match=r"`docker`.*writable mount at /m"):
        project.create()

    repo.configure(OFFLINE)
    env = project.create()
    env.write("/etc/docker/daemon.json", "{")
    assert "daemon.json cannot be read" in env.run("docker ps").stderr
    env.write("/etc/docker/daemon.json", '{"no-such-setting": 1}')
    eventually(lambda: "no-such-setting" in env.run("docker ps").stderr)
    env.write("/etc/docker/daemon.json", '\ufeff{"labels": ["own=yes"]}')
    eventually(lambda: "own=yes" in env.run("docker info").stdout)


TESTCONTAINERS_TEST = """
import os, urllib.request
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import HttpWaitStrategy

web = DockerContainer(os.environ["WEB_IMAGE"], command="httpd -f -h /w", ports=[80])
web.with_volume_mapping(os.getcwd(), "/w").with_name("web")
web.waiting_for(HttpWaitStrategy(80, "/README.md")).start()
address = f"{web.get_container_host_ip()}:{web.get_exposed_port(80)}"
print(urllib.request.urlopen(f"http://{address}/README.md").read().decode(), end="", flush=True)
os._exit(0)  # As a test run that crashes, which leaves the container to the reaper.
"""


def test_an_ordinary_user_runs_testcontainers_and_forks_a_volume(
    ordinary_user, registry, busybox_tar
):
    inside = docker_inside.publish(registry, images.image_archive(busybox_tar, "box:1"), "box:1")
    docker_inside.publish(registry, docker_inside.reaper_archive(), docker_inside.REAPER)
    repo, package = ordinary_user.repo(), ordinary_user.give(docker_inside.testcontainers_package())
    repo.write("test_web.py", TESTCONTAINERS_TEST)
    repo.write("service.py", UDP_SERVICE)
    repo.write("client.py", UDP_CLIENT)
    repo.configure(f"""
        docker = true
        network.allow = ["{inside}"]
        mounts = [{{ from = "{package}", to = "/p" }}]
        [env]
        PYTHONPATH = "/p"
        WEB_IMAGE = "{inside}/box:1"
        RYUK_CONTAINER_IMAGE = "{inside}/{docker_inside.REAPER}"
        TESTCONTAINERS_RYUK_PRIVILEGED = "true"
        [services.stats]
        image = "host"
        command = ["/usr/bin/python3", "/service.py"]
        ports = [7000]
        volumes = [{{ from = "service.py", to = "/service.py" }}]
    """)
    repo.cli("create", "--name", "parent")

    def run(env, script):
        return repo.cli("exec", env, "--timeout", "60", "-c", f"set -e; {script}").stdout

    reaped = "while docker inspect web >/dev/null 2>&1; do sleep 0.1; done"
    assert run("parent", f"/usr/bin/python3 test_web.py; {reaped}") == "# Sample\n"

    send = "/usr/bin/python3 $PWD/client.py"
    from_bridge = f"{RUN} -v /:/env {inside}/box:1 chroot /env {send}"
    sent = run("parent", f"{send} stats; {from_bridge} stats; {send} 198.19.0.1 2>&1 || true")
    assert sent.startswith("echoed\nechoed\n")
    assert "PermissionError" in sent

    in_volume = f"{RUN} -v data:/v {inside}/box:1 sh -c"
    run("parent", f"{in_volume} 'echo before >/v/row; chown 999 /v/row'")
    repo.cli("fork", "parent", "--name", "copy")
    assert run("parent", f"{in_volume} 'echo after >>/v/row; cat /v/row'") == "before\nafter\n"
    assert run("copy", f"{in_volume} 'cat /v/row; stat -c %u /v/row'") == "before\n999\n"

    # Without a cgroup, a user namespace counts the processes, and the engine must share it.
    repo.configure(f"limits.processes = 200\n{repo.read('.hutch/config.toml')}")
    repo.cli("config", "apply", "copy")
    forks = "for n in $(seq 300); do sleep 60 & echo $n; done"
    assert 20 < int(run("copy", f"{in_volume} '{forks}' || true").split()[-1]) < 200
    repo.cli("delete", "--all", "--force")
