"""What a compose file can ask of a service, as `[services.NAME]` says it."""

import random
import socket

import pytest

import hutch
from hutch.core.config import Config, Healthcheck, Service, Volume
from hutch.core.records import Actor, Caller
from hutch.errors import ChecksFailed, ConfigError, Refused
from hutch.sdk.environment import connection_of
from hutch.sdk.records import awaiting_trust
from hutch.wire.messages.commands import AddService
from hutch.worker.system.disk import tree_size
from tests.support import eventually
from tests.support.oci_layouts import Layout, entry, folder, layer, symlink
from tests.support.repos import Repo

# Runs each line that comes to port 7000 as a script, so that a test can look around in a service.
ANSWER = b'#!/bin/sh\nread -r line; exec sh -c "$line" 2>&1\n'
SERVE = "exec nc -ll -p 7000 -e /bin/answer"
FAILING = Healthcheck(command="echo no disk; exit 2")


@pytest.fixture(scope="module")
def image(busybox_tar, tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("image") / "layout")
    extra = layer(
        entry("bin/answer", ANSWER),
        folder("srv/data", uid=65534, gid=65534, mode=0o750),
        entry("srv/data/seed", b"from the image\n"),
        folder("srv/data/old"),
        entry("srv/data/old/file"),
        symlink("link", "srv"),
        entry("app/node_modules/left-pad", b"padded\n"),
    )
    settings = {"Cmd": ["sh", "-c", SERVE], "ExposedPorts": {"7000/tcp": {}}}
    settings["Healthcheck"] = {"Test": ["CMD-SHELL", "test -e /tmp/healthy"]}
    layout.tag(layout.image(busybox_tar.read_bytes(), extra, **settings))
    return f"oci:{layout.path}"


@pytest.fixture
def configure(repo, project, image):
    def configure(text):
        declared = text.replace("IMAGE", f'image = "{image}"\nwait_for_ports = false')
        repo.configure(declared.replace("SERVE", SERVE))

    yield configure
    for each in project.list():
        project.get(each.id).delete(force=True)


def ask(env, script, host="app", port=7000):
    """What a script prints in a service."""
    dial = f'exec 3<>/dev/tcp/{host}/{port} && echo "$0" >&3 && cat <&3'
    result = env.run(["bash", "-c", dial, script])
    assert result.exit_code == 0, result.stderr
    return result.stdout.strip()


def statuses(env):
    return {each.name: each.status for each in env.processes()}


def test_how_a_service_runs_and_is_reached(configure, project, monkeypatch):
    monkeypatch.setenv("DB_KEY", "open-sesame-42")
    monkeypatch.setenv("OTHER_KEY", "none-of-its-business")
    configure(
        """
        aliases = ["dev"]
        secrets = { KEY.from = "env://DB_KEY", OTHER.from = "env://OTHER_KEY" }

        [services.app]
        IMAGE
        entrypoint = ["sh", "-c", 'echo "$0|$1" >/tmp/arguments; SERVE']
        command = ["two words $HOME", "${KEY}"]
        user = "nobody"
        workdir = "/made/for/it"
        hostname = "box"
        aliases = ["api.example.com"]
        localhost = ["7001:7000"]
        shm_size = "3M"
        volumes = [
            { to = "/run/secrets/key", text = "${KEY} $1" },
            { to = "/run", tmpfs = true, size = "1M" },
        ]

        [services.beside]
        IMAGE
        network = "app"
        command = "exec nc -ll -p 7002 -e /bin/answer"
        ports = [7002]

        [services.inside]
        IMAGE
        network = "environment"
        command = "exec nc -ll -p 7003 -e /bin/answer"
        ports = [7003]
        localhost = true
        """
    )
    env = project.create()

    assert ask(env, "id -un; pwd; hostname; echo ${OTHER-unset}").split() == [
        *("nobody", "/made/for/it", "box", "unset")
    ]
    assert ask(env, "cut -c1-20 /tmp/arguments; cut -c1-4,15- /run/secrets/key").splitlines() == [
        *("two words $HOME|open", "open $1")
    ]
    assert "sesame" not in repr(env.processes())
    assert ask(env, "df -k /dev/shm /run | awk '{print $2}'").split()[1:] == ["3072", "1024"]
    for host, port in (
        ("box", 7000),
        ("api.example.com", 7000),
        ("127.0.0.1", 7001),
        ("::1", 7001),
    ):
        assert ask(env, "hostname", host, port) == "box"
    assert ask(env, "echo hostname | nc localhost 7000", "beside", 7002) == "box"
    assert ask(env, "echo id -un | nc app 7002") == "root"
    assert ask(env, "echo hostname | nc app 7000", "localhost", 7003) == "box"
    env.start("python3 -m http.server 8000")
    eventually(lambda: ask(env, "wget -qO- dev:8000/README.md") == "# Sample")

    assert sorted(env.ports()) == [7001, 7002, 7003]
    with socket.create_connection(("127.0.0.1", env.ports()[7001])) as outside:
        outside.sendall(b"hostname\n")
        assert outside.makefile().read() == "box\n"
    env.stop("app")
    assert ask(env, "hostname", "localhost", 7001) == "box"


def test_volumes_are_filled_shared_forked_and_rewound(own_home, configure, repo, project):
    config = """
        volumes = [{ name = "both", to = "/mnt/both" }, { to = "/etc/motto", text = "Hi" }]

        [services.app]
        IMAGE
        volumes = [
            { name = "data", to = "/link/data" },
            { name = "both", to = "/app/node_modules" },
            { to = "/scratch", tmpfs = true },
        ]

        [services.reader]
        IMAGE
        volumes = [{ name = "data", to = "/nothing/here", read_only = true }]
        """
    configure(config)
    env = project.create()

    assert ask(env, "stat -c '%U %a' /srv/data; cat /srv/data/seed") == "nobody 750\nfrom the image"
    assert env.read("/mnt/both/left-pad") + env.read("/etc/motto") == "padded\nHi"
    assert "Read-only" in ask(env, "touch /nothing/here/x", "reader")
    write = "echo {} | tee /srv/data/n /app/node_modules/n /scratch/n"
    ask(env, write.format(1))
    first = env.inspect().step
    # Neither may show that the files come from a layer.
    moved = "cd /srv/data; i=$(stat -c %i seed); ln seed twin; mv old new; [ seed -ef twin ] && ls"
    assert ask(env, moved).split() == ["n", "new", "seed", "twin"]
    fork = env.fork()
    ask(env, write.format(2))

    def seen(env):
        return ask(env, "cat /nothing/here/n", "reader"), env.read("/mnt/both/n").strip()

    assert (seen(env), seen(fork)) == (("2", "2"), ("1", "1"))
    assert ask(fork, "ls /scratch") == ""
    env.rewind(first)
    assert seen(env) == ("1", "1")
    assert ask(env, "ls /srv/data").split() == ["n", "old", "seed"]

    ask(env, write.format(3))
    env.configure(setup=["touch /rebuilt"])
    assert seen(env) == ("3", "3")
    configure(config.replace("IMAGE", 'IMAGE\nenv.NEW = "yes"'))
    env.apply_config()
    assert (ask(env, "echo $NEW"), *seen(env)) == ("yes", "3", "3")

    # What comes after the last step, as from the user's browser, outlives the worker too.
    ask(env, "(trap '' TERM; until [ -e /app/node_modules/go ]; do sleep .02; done; "
        f"{write.format(4)}; echo done) >/proc/1/fd/1 2>&1 </dev/null &")  # fmt: skip
    env.write("/mnt/both/go", "")
    eventually(lambda: "done" in env.logs("app"))
    repo.cli("worker", "stop")
    hutch.Store().collect()
    assert hutch.Store().check() == []
    assert (seen(env), seen(fork)) == (("4", "4"), ("1", "1"))


def test_a_service_works_in_the_workspace(configure, repo, project):
    repo.write("private.txt", "hidden")
    configure(
        """
        files = { read_only = ["src/"], hidden = ["private.txt"] }
        checks.served = "exec 3<>/dev/tcp/app/7000; echo cat page >&3; grep -x third <&3"

        [services.app]
        IMAGE
        workdir = "/app"
        user = "nobody"
        ports = [7000]
        command = "test ! -e broken || { echo cannot read broken; exit 4; }; SERVE"
        volumes = [
            { to = "/app/node_modules" },
            { from = ".", to = "/app" },
            { from = "README.md", to = "/etc/readme", read_only = true },
        ]
        """
    )
    env = project.create()

    env.write("page", "first")
    first = env.inspect().step
    assert ask(env, "cat page; echo; cat node_modules/left-pad") == "first\npadded"
    env.run("echo second >page; echo more >>README.md")
    assert ask(env, "cat page /etc/readme") == "second\n# Sample\nmore"
    assert ask(env, "touch src/new src/app.py /etc/readme").count("Read-only") == 3
    assert "No such file" in ask(env, "cat private.txt")

    with socket.create_connection(("127.0.0.1", env.ports()[7000])) as outside:
        outside.sendall(b"echo written >by-service\n")
        outside.makefile().read()
    assert "+written" in env.diff()
    assert [*env.steps()][-1].explanation == "Written by app"

    fork = env.fork()
    ask(fork, "echo third >page")
    assert (env.read("page"), fork.read("page")) == ("second\n", "third\n")
    assert [each.status for each in fork.check()] == ["passed"]
    env.rewind(first)
    assert ask(env, "cat page; ls by-*") == "firstls: by-*: No such file or directory"

    # The agent must be able to mend what it broke.
    env.write("broken", "")
    env.stop("app")
    note, advice = env.run("true").step.notes
    assert "is tried again after" in advice
    assert note == "The service app exited with status 4. Its log:\ncannot read broken"
    assert env.run("rm broken").step.notes == []
    assert ask(env, "cat page") == "first"


def test_install_has_the_services_that_read_its_source(configure, repo, project):
    repo.write("db/init", "one\n")
    configure(
        """
        install = ["(echo 'tee /kept/row /row </init/init' >&0; cat) <>/dev/tcp/db/7000 >/tmp/got"]
        install_inputs = ["README.md"]

        [services.db]
        IMAGE
        volumes = [{ from = "db", to = "/init" }, { from = "node_modules/db", to = "/kept" }]

        [services.app]
        IMAGE
        workdir = "/app"
        command = "cp node_modules/db/row /seen; SERVE"
        volumes = [{ from = ".", to = "/app" }]
        """
    )

    def created():
        env = project.create()
        is_reused = "install_reused" in next(env.steps()).details
        return (
            is_reused,
            env.read("/tmp/got").strip(),
            ask(env, "cat /seen"),
            ask(env, "cat /row", "db"),
        )

    assert created() == (False, "one", "one", "one")
    repo.write("src/app.py", "")
    repo.commit()
    assert created() == (True, "one", "one", "one")
    repo.write("db/init", "two\n")
    repo.commit()
    assert created() == (False, "two", "two", "two")


def test_order_health_completion_and_restart(configure, project):
    log = 'volumes = [{ name = "log", to = "/log" }]'
    configure(
        f"""
        [services.app]
        IMAGE
        {log}
        command = "echo app >>/log/order; SERVE"
        restart = "on-failure"
        depends_on.migrate = "completed"

        [services.migrate]
        IMAGE
        {log}
        command = "sleep .1; echo migrate >>/log/order"
        depends_on.db = "healthy"

        # Each of these two is ready only once the other has started.
        [services.db]
        IMAGE
        {log}
        command = '''
            (until [ -e /log/cache ]; do sleep .02; done; echo db >>/log/order; >/tmp/healthy) &
            SERVE'''

        [services.cache]
        IMAGE
        {log}
        command = "touch /log/cache; SERVE"
        healthcheck.command = ["grep", "-q", "db", "/log/order"]

        [services.flaky]
        IMAGE
        command = "echo >>/tries; [ $(wc -l </tries) -ge 3 ] && SERVE"
        restart = "always"
        """
    )
    env = project.create()

    assert ask(env, "cat /log/order").split() == ["db", "migrate", "app"]
    assert statuses(env)["migrate"] == "exited"
    assert ask(env.fork(), "grep -c migrate /log/order") == "1"
    env.stop("migrate")
    assert ask(env, "grep -c migrate /log/order") == "2"

    crash = "exec 3<>/dev/tcp/app/7000; echo 'kill -9 $PPID' >&3; cat <&3"
    is_back = "(echo 'grep -c app /log/order' >&0; grep -x 2) <>/dev/tcp/app/7000"
    result = env.run(f"{crash}; until {is_back}; do sleep .05; done", timeout=30)
    assert result.stdout == "2\n"
    assert result.step.notes == ["The service app exited with status 137, and was started again."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"command": f"echo starting; {SERVE}", "ready_seconds": 1, "healthcheck": FAILING},
            r"db did not pass its health check within 1 s \(it exited with status 2: no disk\)\. "
            r"Its log:\nstarting",
        ),
        ({"command": ("missing",)}, r"(?s)db exited with status 127.*missing: not found"),
        ({"volumes": (Volume(to="/srv", source="README.md"),)}, "db cannot start: a volume cannot"),
        ({"user": "nobody-else"}, "db cannot start: .*nobody-else"),
        ({"depends_on": {"db": "started"}}, "wait for each other: db -> db"),
        ({"depends_on": {"cache": "started"}}, "db depends on cache, which is not a service"),
        ({"network": "db"}, "leads in a circle"),
        ({"localhost": ("80:1",)}, "web and db both want port 80"),
    ],
)
def test_a_service_that_fails_says_which_and_why(project, image, keys, message):
    web = Service(image=image, ports=(7000,), localhost=("80:7000",))
    config = Config(services={"web": web, "db": Service(image=image, **keys)})
    with pytest.raises(hutch.Error, match=message):
        project.create(config=config)
    assert project.list() == []


def test_an_agent_cannot_add_a_service_that_shares_anything(env):
    agent = connection_of(env.acting_as(Caller(Actor.AGENT, "tester")))
    for keys in ({"volumes": (Volume(to="/app", source="."),)}, {"network": "environment"}):
        service = Service(image="host", command="sleep 600", **keys)
        with pytest.raises(Refused, match="only the user"):
            agent.call(
                agent.request(AddService, name="db", service=service, image=env.inspect().image)
            )
    assert env.processes() == []


def test_what_a_first_start_puts_in_a_volume_is_reused(configure, repo, project):
    configure(
        """
        [services.app]
        IMAGE
        command = "[ -e /data/id ] || cat /proc/sys/kernel/random/uuid >/data/id; SERVE"
        volumes = [{ name = "data", to = "/data" }]
        """
    )
    first = ask(project.create(), "cat /data/id; echo changed >/data/id")
    repo.write("new", "")
    repo.commit()
    assert ask(project.create(), "cat /data/id") == first
    assert ask(project.create(fresh=True), "cat /data/id") not in (first, "changed")


EVERY_KIND = """
[services.app]
IMAGE
workdir = "/app"
volumes = [{ from = ".", to = "/app" }, { name = "data", to = "/data" }, { to = "/own" }]
"""
ONE_SHOT = """
[services.once]
IMAGE
wait_for_exit = true
workdir = "/app"
command = "test ! -e broken && echo ran | tee -a /data/runs"
volumes = [{ from = ".", to = "/app" }, { name = "data", to = "/data" }]
"""
PLACES = "/app/tracked /app/ignored.log /data/n /own/n /n"


def test_any_sequence_of_steps_keeps_what_a_service_wrote(configure, repo, project):
    configure(ONE_SHOT + EVERY_KIND)
    chance, env = random.Random(18), project.create()
    expected, runs, history = None, 1, {}
    actions = ["write"] * 4 + ["fork", "rewind", "stop", "stop app", "sync", "rebuild", "apply"] * 2
    actions += ["again", "again in a fork", "fail"] * 2
    for number, action in enumerate(["write", *chance.sample(actions, len(actions))]):
        if action == "write":
            ask(env, f"echo {(expected := str(number))} | tee {PLACES}")
        elif action == "fork":
            parent, env = env, env.fork()
            ask(parent, f"echo parent | tee {PLACES}")
            parent.delete(force=True)
        elif action == "rewind":
            env.rewind(step := chance.choice([*history]))
            expected, runs = history[step]
        elif action.startswith("again"):
            env.stop("once")
            env, runs = env.fork() if "fork" in action else env, runs + 1
        elif action == "fail":
            env.write("broken", "")
            env.stop("once")
            assert "once exited with status 1" in env.run("rm broken").step.notes[0]
            runs += 1
        elif action == "sync":
            repo.write("news", str(number))
            repo.commit()
            env.sync()
            assert ask(env, "cat news") == str(number)
        elif action == "rebuild":
            env.configure(setup=[f"touch /{number}"])
        elif action == "apply":
            configure(f"{ONE_SHOT}{EVERY_KIND}env.N = {number}")
            env.apply_config()
        else:
            env.stop(*action.split()[1:])
        assert ask(env, f"cat {PLACES}").split() == [expected] * 5, (number, action)
        assert env.read("tracked").strip() == expected
        assert ask(env, "wc -l </data/runs") == str(runs), (number, action)
        assert (statuses(env)["once"], env.logs("once").split()[-1]) == ("exited", "ran")
        history[env.inspect().step] = expected, runs


def test_a_failed_migration_is_tried_again_and_fails_the_checks(own_home, configure, repo, project):
    repo.write("migrate.sh", "test -e installed.log && echo one | tee -a ran.log")
    configure(
        """
        install = ["test -e ok", "touch installed.log"]
        checks.unit = "true"

        [services.migrate]
        IMAGE
        workdir = "/app"
        command = "sh migrate.sh"
        volumes = [{ from = ".", to = "/app" }]

        [services.app]
        IMAGE
        depends_on.migrate = "completed"
        """
    )
    env = project.create(keep_failed=True)
    assert statuses(env) == {"migrate": "exited", "app": "stopped"}
    assert "depends on migrate" in env.logs("app")
    env.write("ok", "")
    env.install()
    assert statuses(env)["app"] == "running"
    assert [each.status for each in env.check()] == ["passed"]

    fork = env.fork()
    repo.cli("worker", "stop")
    assert fork.logs("migrate") == "one\n"
    assert "next command runs migrate again" in repo.cli("stop", fork.id, "migrate").stderr
    assert fork.run("cat ran.log").stdout == "one\none\n"

    env.run("echo 'test -e mended.log && echo two >>ran.log' >migrate.sh")
    env.stop("migrate")
    assert "migrate exited with status 1" in env.run("touch mended.log").step.notes[0]
    with pytest.raises(ChecksFailed, match="services failed on these files: migrate, app"):
        env.merge(check=True)
    assert env.apply_config() == []
    assert env.run("cat ran.log; rm mended.log").stdout == "one\ntwo\n"

    env.stop("migrate")
    env.run("touch mended.log")
    assert env.configure(setup=["true"]).notes == []
    assert env.read("ran.log") == "one\ntwo\ntwo\n"


def test_the_environments_own_volumes_refuse_what_needs_a_mount(project, monkeypatch):
    monkeypatch.setenv("KEY", "open-sesame-42")
    secrets = {"KEY": {"from": "env://KEY"}}
    for keys, cause in (({"read_only": True}, "`read_only`"), ({"text": "${KEY}"}, "secret KEY")):
        with pytest.raises(ConfigError, match=cause):
            project.create(config={"volumes": [{"to": "/a", **keys}], "secrets": secrets})


def test_the_disk_limit_holds_for_all_mounts_together(configure, project):
    configure(f'limits.disk = "12M"\n{EVERY_KIND}')
    env = project.create()
    fill = "head -c 5000000 /dev/zero"

    assert ask(env, f"{fill} >/own/a; sleep .2; echo alive") == "alive"
    assert ask(env, f"{fill} | tee /data/a >/a; sleep 20; echo alive") == ""
    assert statuses(env)["app"] == "stopped"


@pytest.mark.parametrize(("path", "kb"), [("/data/a", 3000), ("/a", 600), ("/app/a.log", 2000)])
def test_a_file_that_a_service_keeps_rewriting_stays_within_the_limit(
    own_home, configure, project, path, kb
):
    configure(f'limits.disk = "12M"\n{EVERY_KIND}')
    env, layers = project.create(), own_home / "worker/layers"
    empty = tree_size(layers).bytes
    for number in range(30_000 // kb):
        rewrite = f"dd if=/dev/urandom of={path} bs=1k count={kb} conv=notrunc status=none"
        digest = ask(env, f"{rewrite}; echo {number} >>{path}.count; md5sum <{path}")
        if number % 8 == 7:
            env.stop("app")
    eventually(lambda: tree_size(layers).bytes - empty < 13 << 20)
    assert "Hutch thinned" in str([step.notes for step in env.log()])
    assert not any(step.ended_by for step in env.log())
    assert ask(env.fork(), f"md5sum <{path}; wc -l <{path}.count") == f"{digest}\n{number + 1}"
    assert hutch.Store().check() == []


def test_data_that_a_service_keeps_costs_no_step_and_counts_once(configure, project):
    configure('limits.disk = "12M"\n[services.app]\nIMAGE')
    env = project.create()
    ask(env, "head -c 8000000 /dev/urandom >/a")
    env.stop("app")
    early = env.write("file", "early").step
    assert ask(env, "echo more >>/a; sleep .3; tail -c5 /a") == "more"
    env.run("echo late >file")
    assert env.read("file", step=early) == "early"


def test_a_replay_and_a_pull_have_the_services(configure, repo, project, tmp_path):
    configure(EVERY_KIND)
    repo.git("remote", "add", "origin", Repo(tmp_path / "remote.git", "--bare").path)
    repo.git("push", "--quiet", "origin", "main")
    env = project.create()
    ask(env, f"echo one | tee {PLACES}")
    env.stop("app")
    ask(env, "cat /data/n >copied")

    assert env.replay().first_difference is None
    env.push()
    copy = project.pull(env.id, name="copy")
    awaiting_trust(project)[0].trust()
    assert ask(copy, f"cat copied {PLACES}").split() == ["one"] * 6
    ask(env, "echo two >tracked")
    env.push()
    copy = project.pull(env.id, name="copy")
    awaiting_trust(project)[0].trust()
    assert ask(copy, "cat tracked /data/n").split() == ["two", "one"]


def test_the_bounds_hold_for_volumes(configure, project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    configure(
        f"""
        limits.disk = "8M"
        mounts = [{{ from = "{outside}", to = "/workdir/src/mounted", writable = true }}]

        [services.app]
        IMAGE
        volumes = [
            {{ from = "src", to = "/src" }},
            {{ from = "docs", to = "/docs" }},
            {{ name = "data", to = "/data" }},
        ]
        """
    )
    env = project.create()

    ask(env, "touch /src/mounted/file")
    assert not [*outside.iterdir()]
    env.run("rmdir docs; ln -s src/mounted docs")
    env.stop("app")
    assert "leads to a mount" in " ".join(env.run("true").step.notes)
    env.run("rm docs")

    fill = "head -c 30000000 /dev/zero >/data/large; sleep 20"
    env.run(f"exec 3<>/dev/tcp/app/7000; echo '{fill}' >&3; cat <&3")
    assert statuses(env)["app"] == "stopped"


MAPS = """
import mmap, os, socket
os.system("head -c 4096 /dev/zero > /volume/mapped")
with open("/volume/mapped", "r+b") as file:
    memory = mmap.mmap(file.fileno(), 0)
server = socket.create_server(("", 7000))
while client := server.accept()[0]:
    memory[:1] = client.recv(1)
    client.close()
"""


def test_what_a_service_writes_to_a_memory_map_is_in_the_next_step(home, repo, project):
    volumes = (Volume(name="data", to="/volume"),)
    service = Service(image="host", command=("python3", "-c", MAPS), volumes=volumes)
    env = project.create(config=Config(services={"db": service}))
    send = "until exec 3<>/dev/tcp/db/7000; do sleep 0.05; done; printf {} >&3; cat <&3"

    for letter in "abc":
        env.run(send.format(letter))
        env.run("sleep 0.05")
    stored = home.glob("worker/layers/*/data/mapped")
    assert {path.read_bytes()[:1] for path in stored} >= {b"a", b"b", b"c"}
    env.delete(force=True)
