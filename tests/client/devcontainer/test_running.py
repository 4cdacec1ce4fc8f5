"""Dev containers as environments: features, the image's label, and lifecycle commands."""

import json
import shutil

import pytest

import hutch
from hutch.client.connection.workers import Workers
from hutch.errors import ConfigError, Damaged, NotFound, Refused, SetupFailed, Unavailable
from hutch.sdk.config import ProjectConfig
from hutch.sdk.records import awaiting_trust
from tests.support.devcontainers import (
    FILE,
    describe,
    feature_archive,
    feature_files,
    write_feature,
)
from tests.support.oci_layouts import digest
from tests.support.record_fixtures import remote  # noqa: F401
from tests.support.registries import serving
from tests.support.repos import Repo

ADD_USER = """
echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd
mkdir -p /home/dev /opt/tool /log; chown 1000 /home/dev; chmod 1777 /log
printf '#!/bin/sh\\necho %s\\n' "$VERSION $MY_FLAG $_REMOTE_USER ${TOKEN-no}" >/opt/tool/tool
chmod +x /opt/tool/tool; cat /proc/sys/kernel/random/uuid >/stamp
"""


def test_features_through_an_environments_life(repo, project, said, image, remote, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HUB_TOKEN", "a-private-token")
    options = {"version": {"default": "1"}, "my-flag": {"type": "boolean", "default": False}}
    write_feature(repo, "user", ADD_USER, options=options, containerEnv={"PATH": "/opt/tool:$PATH"})
    write_feature(
        repo,
        "extra",
        'tool >/seen; echo "$_REMOTE_USER_HOME" $(ls) >>/seen; echo $TAKEN >/taken',
        containerEnv={"TAKEN": "$TOKEN"},
        dependsOn={"./user": {"version": "2"}},
        onCreateCommand="echo feature >>/log/created",
        mounts=[{"source": "v-${devcontainerId}", "target": "/var/extra", "type": "volume"}],
    )
    repo.write(".devcontainer/extra/private.log", "ignored")
    repo.write(".gitignore", "*.log\n")
    values = {
        "image": image,
        "remoteUser": "dev",
        "features": {"./extra": {"database": "${localEnv:HUB_TOKEN}"}},
        "remoteEnv": {"TOKEN": "${localEnv:HUB_TOKEN}"},
        "containerEnv": {"P": "a$$b$HOME"},
        "onCreateCommand": "mkdir ~/bin; ln -s /opt/tool/tool ~/bin/mine; "
        "echo 'PATH=~/bin:/bin; export COPY=$TOKEN' >~/.profile",
        "postCreateCommand": "mine >>/log/created",
        "postStartCommand": "echo start >>/log/started",
    }
    describe(repo, **values)
    repo.configure(f'devcontainer = "{FILE}"\n[checks]\nall = "mine && test -s /log/started"')

    env = project.create(name="first")

    tool = "2 false dev no\n"
    assert env.read("/installed") == "user\nextra\n"
    assert env.read("/seen") == f"{tool}/home/dev devcontainer-feature.json install.sh\n"
    assert (env.read("/log/created"), env.read("/log/started")) == (f"feature\n{tool}", "start\n")
    facts = "whoami; mine; tool; echo $P ${#COPY}; touch /var/extra/a /workspaces/repo/b; ls b /tmp"
    assert env.run(facts).stdout == f"dev\n{tool}{tool}a$$b$HOME 15\nb\n\n/tmp:\n"
    env.run("echo export LATER=1 >>~/.profile")
    assert env.run("echo $LATER").stdout == "1\n"

    assert "a-private-token" not in repr(env.step(0))
    assert env.read("/taken") == "\n"

    second = project.create()
    assert second.read("/stamp") == env.read("/stamp") and second.step(0).details["install_reused"]
    assert second.run("mine").stdout == tool
    assert env.replay().first_difference is None
    assert [each.passed for each in env.check()] == [True]
    assert not {"env", "install"} & {*ProjectConfig(project).import_from(env.inspect().config)}

    stamp, before = env.read("/stamp"), env.inspect().step
    write_feature(repo, "new", "echo new >/new", installsAfter=["./extra"])
    describe(repo, **values | {"features": {"./new": {}, **values["features"]}})
    assert "the feature ./.devcontainer/new" in env.apply_config()[0].notes[0]
    assert (env.read("/installed"), env.read("/stamp")) == ("user\nextra\nnew\n", stamp)
    assert env.run("cat /new b; mine; ls /var/extra").stdout == f"new\n{tool}a\n"
    assert env.apply_config() == [] and env.replay().first_difference is None
    env.rewind(before)
    assert env.run("mine; cat /installed").stdout == f"{tool}user\nextra\n"

    second.push()
    clone = Repo(repo.path.with_name("clone"))
    clone.git("remote", "add", "origin", f"file://{remote.path}")
    clone.git("pull", "--quiet", "origin", "main")  # It has no features, and the pushed base has.
    with hutch.open(clone.path) as theirs:
        pulled = theirs.pull(second.id)
        (pending,) = awaiting_trust(theirs)
        assert "./.devcontainer/extra" in pending.describe()
        pending.trust()
        assert pulled.run("mine").stdout == tool and pulled.read("/stamp") != stamp


def test_new_mounts_are_applied_and_checks_name_what_they_did_not_try(repo, project, said, image):
    options = {"flavor": {"enum": ["a", "b"]}, "fast": {"type": "boolean"}}
    write_feature(repo, "base")
    write_feature(repo, "tool", options=options, dependsOn={"./base": {}})
    script = b"\xef\xbb\xbf#!/bin/sh\r\necho $FLAVOR >/flavor\r\n"
    (repo.path / ".devcontainer/tool/install.sh").write_bytes(script)
    repo.write("dev.env", "A=1\n")
    values = {
        "image": image,
        "features": {"./tool": {"flavour": "b", "flavor": "z", "fast": True, "version": "latest"}},
        "containerEnv": {"PATH": "$PATH:/x"},
        "runArgs": ["--env-file", "dev.env"],
        "postCreateCommand": {"one": "true", "two": "test ! -e /broken"},
    }
    describe(repo, **values)
    repo.configure(f'devcontainer = "{FILE}"\nchecks.all = "true"')
    env = project.create()

    assert env.run("cat /flavor; echo ${PATH##*/bin}; touch /kept").stdout == "z\n:/x\n"
    assert "install: one, two (in parallel)" in said and "${containerEnv:PATH}" in said[0]
    assert [each.split("tool ")[1] for each in said if each.startswith("The feature")] == [
        "has no option `flavour`. Did you mean `flavor`?",
        "was given a value for `flavor` that is none of: a, b.",
    ]

    start = env.inspect().step
    for name in ("tool/install.sh", "base/new", "devcontainer-lock.json", "../dev.env"):
        env.run(f"echo >>.devcontainer/{name}")
        said.clear()
        (check,) = env.check()
        assert f"{name.lstrip('./')}, and the changed config was not tried" in check.notes[-1]
        assert sum("${containerEnv:PATH}" in each for each in said) == 1
        env.rewind(start)

    mounts = [
        "source=h,target=/history",
        "source=${localWorkspaceFolder}/src,target=/src,type=bind",
    ]
    describe(repo, **values, mounts=mounts)
    for is_first in (True, False):
        assert [each.notes for each in env.apply_config()] == [["Changed: mounts."]]
        assert env.run("touch /history/a; ls /kept /history /src").stdout.split() == [
            *("/kept", "/history:", "a", "/src:", "app.py")
        ]
        assert env.apply_config() == []
        assert not is_first or env.replay().first_difference is None
        env.rewind(start)

    describe(repo, **values | {"postCreateCommand": {"one": "true", "two": "false"}})
    with pytest.raises(SetupFailed, match=r"`one, two \(in parallel\)` failed.*\ntwo failed") as it:
        project.create()
    assert FILE in it.value.hint and "`install`" not in it.value.hint
    describe(repo, **values, remoteUser="missing")
    with pytest.raises(ConfigError, match="no user") as it:
        project.create()
    assert "`remoteUser`" in it.value.hint


def test_start_commands_run_at_each_start(own_home, repo, project, said, image):
    server = "mkdir -p /www; echo up >/www/index.html; httpd -p 8080 -h /www"
    write_feature(repo, "server", entrypoint=server, postStartCommand="echo feature >>/started")
    describe(
        repo,
        image=image,
        features={"./server": {}},
        postCreateCommand="wget -qO /answer localhost:8080",
        postStartCommand="echo file >>/started; test ! -e /broken",
        postAttachCommand="test ! -e /serve || sleep 1000",
    )

    def starts(env):
        result = env.run("wget -qO- localhost:8080; cat /started")
        assert result.stdout.startswith("up\n")
        return result.stdout.count("feature\nfile\n")

    env = project.create()
    assert env.read("/answer") == "up\n" and env.read("/started") == "feature\nfile\n"
    assert starts(env) == starts(env) == 1
    step = env.inspect().step
    assert starts(env.fork()) == 2
    env.stop()
    assert starts(env) == 2
    Workers(own_home).stop()
    assert starts(env) == 3
    env.rewind(step)
    assert starts(env) == 2
    replayed = env.replay(keep=True, keep_going=True)
    assert project.get(replayed.environment).read("/started") == env.read("/started")

    env.write("/serve", "")
    env.stop()
    assert any("goes on in the background" in note for note in env.run("true").step.notes)
    env.write("/broken", "")
    env.stop()
    notes = " ".join(env.run("true").step.notes)
    assert "postStartCommand `echo file" in notes and "after it did not run" in notes


def test_an_images_label_is_merged_and_reaches_nothing_outside(
    repo, project, said, layout, busybox, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINE", "my-value")
    label = [
        {"id": "example.com/features/docker-in-docker:2", "entrypoint": "exit 9"},
        {
            "remoteUser": "nobody",
            "containerEnv": {"A": "image", "B": "image", "C": "${localEnv:MINE:none}"},
            "onCreateCommand": "echo 1 >>/tmp/order",
            "postCreateCommand": "echo 3 >>/tmp/order",
            "initializeCommand": f"touch {tmp_path}/ran",
            "mounts": [f"source={tmp_path},target=/outside,type=bind"],
            "privileged": True,
            "overrideCommand": False,
            "hostRequirements": {"memory": "900tb"},
        },
    ]
    command = ["sh", "-c", "whoami >/tmp/command"]
    layout.tag(
        layout.image(busybox, Cmd=command, Labels={"devcontainer.metadata": json.dumps(label)})
    )
    commands = {
        "onCreateCommand": "echo 2 >>/tmp/order",
        "postCreateCommand": "echo 4 >>/tmp/order",
    }
    describe(repo, image=f"oci:{layout.path}", containerEnv={"B": "file"}, **commands)

    env = project.create()

    script = "echo $(whoami; cat /tmp/order /tmp/command) $A $B $C; test ! -e /outside"
    assert (result := env.run(script)).stdout == "nobody 1 2 3 4 root image file none\n"
    config = env.inspect().config
    assert not (result.exit_code or config.mounts or config.docker or (tmp_path / "ran").exists())
    for words in ("a Docker engine", "privileged", "your $MINE", "a mount of your", "of memory"):
        assert words in "\n".join(said)
    repo.configure(f'image = "oci:{layout.path}"')
    assert project.create().run("whoami; echo $A").stdout == "root\n\n"


def test_a_feature_from_a_url(repo, project, image):
    asked, files = [], {}

    def answer(request):
        asked.append(request.path)
        return (200, {}, files[request.path]) if request.path in files else (404, {}, b"")

    with serving(answer) as address, serving(answer) as other:

        def use(name, archive=None):
            files.update({f"/{name}.tgz": archive} if archive else {})
            describe(repo, image=image, features={(url := f"http://{address}/{name}.tgz"): {}})
            return url

        url = use("good", feature_archive(feature_files("good")))
        assert (
            project.create().read("/installed") == project.create().read("/installed") == "good\n"
        )
        assert asked == ["/good.tgz"]

        lock = {"features": {url: {"integrity": digest(b"other")}}}
        repo.write(".devcontainer/devcontainer-lock.json", json.dumps(lock))
        with pytest.raises(Damaged, match="it is locked to"):
            project.create()
        use("missing")
        with pytest.raises(NotFound, match=r"missing\.tgz: the server answered 404"):
            project.create()
        use("page", b"<html>")
        with pytest.raises(Damaged, match="not a whole tar archive"):
            project.create()
        needs = {f"http://{other}/unasked.tgz": {}}
        use("needy", feature_archive(feature_files("needy", dependsOn=needs)))
        with pytest.raises(Refused, match="unasked"):
            project.create()
        assert "/unasked.tgz" not in asked


def test_the_features_key_and_its_failures(repo, project, image):
    def create(*names, more=""):
        lines = "".join(f'"./.devcontainer/{name}" = {{ version = "2" }}\n' for name in names)
        repo.configure(f'image = "{image}"\nsetup = ["cp /v /w"]\n{more}\n[features]\n{lines}')
        return project.create()

    write_feature(repo, "tool", "echo $VERSION >/v")
    assert create("tool").read("/w") == "2\n"

    write_feature(repo, "online", "wget http://blocked.test/")
    with pytest.raises(SetupFailed, match=r"(?s)the feature \S+online failed.*blocked\.test"):
        create("online", more='network.mode = "off"')
    write_feature(repo, "a", dependsOn={"./.devcontainer/b": {"version": "2"}})
    write_feature(repo, "b", installsAfter=["./.devcontainer/a"])
    with pytest.raises(ConfigError, match="wait for each other"):
        create("a", "b")
    write_feature(repo, "bad", containerEnv=[])
    with pytest.raises(ConfigError, match=r"bad/devcontainer-feature\.json, line 5: containerEnv"):
        create("bad")
    with pytest.raises(NotFound, match=r"none: it has no devcontainer-feature\.json"):
        create("none")
    (repo.path / ".devcontainer/link").symlink_to("tool")
    with pytest.raises(Refused, match="through a link"):
        create("link")


def test_a_failed_pull_names_the_file_and_the_way_out(repo, project, said):
    with serving(lambda request: (500, {}, b"")) as address:
        features = {f"{address}/team/tool": {}}
        describe(repo, image=f"{address}/dev:1", remoteUser="vscode", features=features)
        with pytest.raises(Unavailable) as raised:
            project.create()
    assert FILE in raised.value.hint and "--image host" in raised.value.hint
    assert project.create(image="host").run("whoami").stdout == "root\n"
    assert f"Left out with the host image: the feature {address}/team/tool, the user vscode" in said


def test_a_compose_service_with_another_beside_it(repo, project, image):
    serve = "sh -c 'echo {} >/tmp/index.html; exec httpd -f -p {} -h /tmp'"
    services = {
        "app": {"image": "app", "volumes": ["..:/app"]},
        "db": {"image": "app", "command": serve.format("db", 5432), "ports": [5432]},
    }
    services["app"] |= {
        "working_dir": "/tmp",
        "command": serve.replace("/tmp", ".").format("app", 3000),
    }
    services["db"]["network_mode"] = "service:app"
    services["db"]["entrypoint"] = [
        "sh",
        "-c",
        'echo "[$${LANG-}$${USER-}$$HOME]"; exec "$$@"',
        "sh",
    ]
    repo.write(".devcontainer/compose.yml", json.dumps({"services": services}))
    own = {"dockerComposeFile": "compose.yml", "service": "app", "workspaceFolder": "/app/src"}
    describe(repo, postCreateCommand="wget -qO got db:5432", **own)
    repo.configure(
        f'devcontainer = "{FILE}"\nimage = "{image}"\n[services.db]\nimage = "{image}"\n'
    )

    env = project.create()

    script = "pwd; cat got; wget -qO- localhost:5432 localhost:3000"
    assert env.run(script).stdout == "/app/src\ndb\ndb\napp\n"
    assert "[/root]" in env.logs("db")
    env.run("echo >>/app/.devcontainer/compose.yml")
    assert "changes .devcontainer/compose.yml" in env.check({"all": "true"})[0].notes[-1]


@pytest.mark.slow
def test_the_usual_recipes_for_docker_reach_the_environments_engine(
    repo, project, image, busybox_tar
):
    shutil.copy(busybox_tar, repo.path / "box.tar")
    describe(
        repo,
        image=image,
        features={"example.com/features/docker-in-docker:2": {}},
        mounts=["source=/var/run/docker.sock,target=/var/run/docker-host.sock,type=bind"],
        remoteEnv={"LOCAL_WORKSPACE_FOLDER": "${localWorkspaceFolder}"},
    )
    env = project.create()

    result = env.run("""export DOCKER_HOST=unix:///var/run/docker-host.sock
        docker import box.tar box
        docker run --rm -v $LOCAL_WORKSPACE_FOLDER:/w box cp /w/README.md /w/copy""")

    assert [each.path for each in result.step.files] == ["copy"], result.step.output
    assert env.apply_config() == []
    env.stop()
    assert env.run("docker images -q").stdout
    assert [each.name for each in env.processes()] == ["dockerd-2"]


def test_an_env_file_is_taken_as_it_is_written(repo, project, image):
    repo.write("dev.env", 'A=a$b\nB=x$$y\nC="q"\nD=$HOME\n')
    describe(repo, image=image, runArgs=["--env-file", "dev.env"])

    shown = project.create().run('printf "%s|" "$A" "$B" "$C" "$D"')

    assert shown.stdout == 'a$b|x$$y|"q"|$HOME|'
