"""Reading a `devcontainer.json`, with no worker."""

import json
import random
import socket
import subprocess

import pytest

from hutch.client.config.merged import build_inputs
from hutch.client.config.sources import project_source
from hutch.core.config import Mount, Secret
from hutch.core.image_names import BuildName, parse_image
from hutch.core.variables import layered
from hutch.errors import ConfigError, Untrusted
from hutch.sdk.config import ProjectConfig
from hutch.worker.environments.programs import variables_for
from hutch.worker.images.store import Image
from hutch.worker.sandbox.runtime import User
from tests.support.devcontainers import FILE


@pytest.fixture
def read(repo):
    def read(values, name=FILE, start=""):
        text = values if isinstance(values, str) else json.dumps({"image": "a"} | values, indent=1)
        repo.write(name, text)
        source = project_source(repo.path, start)
        return source.config(), source.warning or ""

    return read


def test_it_is_read_as_its_specification_says(read, monkeypatch):
    monkeypatch.setenv("SHADE", "dark$blue")
    monkeypatch.setenv("HUB_TOKEN", "private")
    monkeypatch.delenv("UNSET", raising=False)
    config, warning = read("""{
        "name": "http://not/a/comment", // a comment
        "build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "cacheFrom": "x",
                  "args": {"V": "${localEnv:UNSET:3.13}"}, "options": ["--pull"]},
        "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}",
        "containerUser": "root", "remoteUser": "dev",
        "containerEnv": {"A": "1", "GONE": "x", "THEME": "${localEnv:SHADE}${localEnv:UNSET}",
                         "P": "a$$b$HOME"},
        "remoteEnv": {"A": "${containerEnv:A}2", "B": "${containerEnv:A}3", "GONE": null,
                      "TOKEN": "${localEnv:HUB_TOKEN}",
                      "PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin",},
        "postCreateCommand": {"only": "echo ${HOME}"},
        "updateContentCommand": ["echo", "a b"],
        "onCreateCommand": "a && b", /* first */
        "forwardPorts": [3000, "localhost:8080", "db:5432"], "appPort": "80:8000",
        "features": {"./tool": "2", "example.com/team/go:1": {"fast": true, "version": 1.20},
                     "sshd": "latest", "example.com/team/apt": {"packages": ["jq", "make"]}},
        "initializeCommand": "touch outside", "customizations": {"x": "${localEnv:OTHER}"},
        "portsAttributes": {}, "waitFor": "onCreateCommand", "capAdd": ["SYS_PTRACE", "NET_ADMIN"],
        "hostRequirements": {"gpu": "optional", "memory": "4gb"}, "colour": 1
    }""")

    build = BuildName(".devcontainer/Dockerfile", ".", "dev", (("V", "3.13"),))
    assert parse_image(config.image) == build
    assert (config.workdir, config.user) == ("/workspaces/repo", "dev")
    assert config.ports == (3000, 8080, 8000)
    assert config.env == {
        "A": "12",
        "B": "13",
        "THEME": "dark$$blue",
        "P": "a$$$$b$$HOME",
        "PATH": "${PATH:-}:/workspaces/repo/bin",
    }
    assert config.secrets == {"TOKEN": Secret(source="env://HUB_TOKEN")}
    assert config.install == ("a && b", "echo 'a b'", "echo ${HOME}")
    assert config.features == {
        "./.devcontainer/tool": {"version": "2"},
        "example.com/team/go:1": {"fast": "true", "version": "1.20"},
        "example.com/team/apt": {"packages": "jq,make"},
    }
    assert warning == (
        f"{FILE}: not supported, and left out: the feature sshd (give its registry and path), "
        "build.options, the forwarded port db:5432, initializeCommand (it is for your machine: "
        "run it yourself), the capability NET_ADMIN, colour"
    )


def bind(source, target):
    return f"source={source},target={target},type=bind"


HERE = "${localWorkspaceFolder}"


@pytest.mark.parametrize(
    ("project_folder", "wanted", "mount", "workdir", "folder", "links"),
    [
        ("", None, None, "/workdir", "", {"/workspaces/repo": ""}),
        (
            "",
            "/workspaces/${localWorkspaceFolderBasename}/src",
            None,
            "/workspaces/repo",
            "src",
            {},
        ),
        ("", "/workspaces/other-clone/src", None, "/workspaces/other-clone", "src", {}),
        ("", "/app/", None, "/app", "", {}),
        ("", "/app/src", bind(HERE, "/app"), "/app", "src", {}),
        ("", "/app", bind(f"{HERE}/src", "/app"), "/workdir", "src", {"/app": "src"}),
        ("", "/code", bind(f"{HERE}/..", "/code"), "/code/repo", "", {}),
        (
            "",
            "/code/other-clone",
            bind(f"{HERE}/..", "/code"),
            "/code/other-clone",
            "",
            {"/code/repo": ""},
        ),
        ("", "/app", "source=work,target=/app,type=volume", "/app", "", {}),
        ("src", None, None, "/workdir", "src", {"/workspaces/repo": ""}),
        ("src", "/app", bind(HERE, "/app"), "/workdir", "src", {"/app": "src"}),
        ("src", "/app", bind(f"{HERE}/..", "/app"), "/app", "", {}),
    ],
)
def test_where_the_repository_is(read, project_folder, wanted, mount, workdir, folder, links):
    values = {"workspaceFolder": wanted, "workspaceMount": mount}
    config, _ = read(values, f"./{project_folder}/{FILE}", project_folder)
    assert (config.workdir, config.folder, config.container.links) == (workdir, folder, links)


def test_what_reaches_the_machine_needs_trust_or_is_left_out(read, repo, project, tmp_path):
    (data := tmp_path / "data").mkdir()
    repo.write(".gitignore", "own.env\n")
    repo.write("own.env", "COLOUR=red\nAPI_TOKEN=ghp_0123456789abcdefghijABCDEFGHIJ012345\n")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        config, warning = read(
            {
                "mounts": [
                    bind(data, "/data") + ",readonly",
                    bind(tmp_path / "engine/docker.sock", "/var/run/docker.sock"),
                    bind(tmp_path / "s", "/agent"),
                    bind(tmp_path / "none", "/none"),
                    {
                        "source": "cache",
                        "target": "${containerWorkspaceFolder}/n",
                        "type": "volume",
                    },
                ],
                "runArgs": [
                    *("--name", "x", "--init", "-e", "A=b c", "--env=D=e", "-p3000:80", "-u", "7"),
                    *("-v", f"{data}:/more", "--env-file", "own.env", "--privileged"),
                    *("--network", "host", "--gpus=all", "--security-opt", "seccomp=unconfined"),
                ],
                "features": {"localhost:5000/team/tool": {}},
            }
        )

    assert config.mounts == (
        Mount(source=str(data), to="/data"),
        Mount(source=str(data), to="/more", writable=True),
    )
    assert (config.docker, config.user, config.ports) == (True, "7", (80,))
    assert config.env.items() >= {"A": "b c", "D": "e", "COLOUR": "red"}.items()
    assert "ghp_" not in repr(config) and config.container.folders == ("/workdir/n",)
    assert warning.partition("left out: ")[2] == (
        "runArgs --network host, runArgs --gpus all, the mount at /agent (devices and sockets stay "
        f"on your machine), the mount at /none (there is no {tmp_path}/none)"
    )
    with pytest.raises(Untrusted) as raised:
        project.config()
    for line in ("docker: ", "/more, writable", "your own file own.env", "fetches localhost:5000"):
        assert line in raised.value.message


@pytest.mark.parametrize("name", ["example.com/a/docker-outside-of-docker:1", "docker-in-docker"])
def test_a_docker_feature_means_an_engine_of_its_own(read, name):
    config, warning = read({"features": {name: {}}, "privileged": True})
    assert config.docker and not warning
    assert read('[features]\n"example.com/a/docker-in-docker:2" = {}', ".hutch/config.toml")[
        0
    ].docker


def test_a_compose_service_is_the_environment(read, repo):
    repo.write(
        ".devcontainer/compose.yaml",
        """services:
          app:
            image: app:1
            user: node
            command: sleep infinity
            environment: {A: compose, B: compose}
            volumes: ["../..:/workspaces:cached", "shared:/shared", "own:/own", "../src:/src"]
          db: {image: "postgres:17", volumes: ["shared:/shared"]}
          unused: {image: other}
        \nvolumes: {shared: , own: }""",
    )
    values = {"image": None, "dockerComposeFile": ["compose.yaml"], "service": "app"}
    values |= {"runServices": ["db"], "forwardPorts": ["app:3000", "db:5432"]}
    values |= {"workspaceFolder": "/workspaces/repo", "containerEnv": {"B": "file"}}

    config, warning = read(values)

    assert (config.image, config.user, config.workdir) == ("app:1", "node", "/workspaces/repo")
    assert config.env == {"A": "compose", "B": "file"} and "app" in config.aliases
    assert (config.ports, config.services["db"].ports) == ((3000,), (5432,))
    assert list(config.services) == ["db"] and not warning
    assert [each.name for each in config.volumes] == ["shared"]
    assert (config.container.folders, config.container.links) == (("/own",), {"/src": "src"})
    with pytest.raises(ConfigError, match=r"line 6: service: .*no service 'ap'"):
        read(values | {"service": "ap"})


def test_one_of_several_files_is_chosen_with_a_word(read, repo, project, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "a-private-token")
    read(
        {"image": "gpu", "postCreateCommand": "a ${localEnv:HUB_TOKEN}"},
        f"{FILE[:14]}gpu/{FILE[14:]}",
    )
    config, warning = read({"image": "cpu"}, ".devcontainer/cpu/devcontainer.json")
    assert config.image == "cpu" and ".devcontainer/gpu/devcontainer.json" in warning

    ProjectConfig(project).set_entry("env", "A", "1")
    assert 'devcontainer = ".devcontainer/cpu/' in repo.read(".hutch/config.toml")
    repo.configure(repo.read(".hutch/config.toml").replace("cpu", "gpu"))
    assert (project.config().image, project.config().env) == ("gpu", {"A": "1"})
    with pytest.raises(ConfigError, match=r"value of your \$HUB_TOKEN"):
        ProjectConfig(project).add_command("install", "make")
    with pytest.raises(ConfigError, match=r"(?s)line 1: devcontainer: there is no.*There are"):
        read('devcontainer = "gpu"', ".hutch/config.toml")


def test_a_file_without_an_image_says_so(read):
    assert read({"image": None})[1] == f"{FILE} names no image, so the default one is used"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"features": {"../../out": {}}}, "line 4: features.../../out: .*outside the repository"),
        ({"features": {"http://example.com/a.tgz": {}}}, "line 4: .*cannot name a feature"),
        ({"features": {"owner/repository/tool": {}}}, "line 4: .*cannot name a feature"),
        ({"features": {"./a": {"table": {}}}}, "line 5: .*expected text"),
        ({"features": []}, "line 3: features: expected an object"),
        ({"mounts": ["type=volume"]}, r"line 4: mounts\[0\]: the mount has no target"),
        ({"runArgs": ["--init", "oops"]}, r"line 5: runArgs\[1\]: oops is no option"),
        ({"userEnvProbe": "login"}, "line 3: userEnvProbe: expected"),
        ({"postStartCommand": {"a": 1}}, "line 4: postStartCommand.a: expected text"),
        ({"dockerComposeFile": "none.yml"}, "line 3: .*no file .devcontainer/none.yml"),
        ({"hostRequirements": {"memory": "lots"}}, "line 4: hostRequirements.memory"),
    ],
)
def test_a_mistake_gets_its_line(read, values, message):
    with pytest.raises(ConfigError, match=f"{FILE}, {message}"):
        read(values)


def test_the_commands_of_an_object_run_at_once_and_fail_together(read, tmp_path):
    commands = {"a": "echo >pipe; exit 3 # done", "it's": ["sh", "-c", "cat pipe; echo b"]}
    (script,) = read({"postCreateCommand": commands})[0].install
    done = subprocess.run(
        ["sh", "-c", f"mkfifo pipe\n{script}"], cwd=tmp_path, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, b"\nb\n", b"a failed\n")


def test_variables_that_double_each_other_are_refused_at_once():
    variables = {"A": "x"}
    with pytest.raises(ConfigError, match="grows past 128 KB"):
        for _ in range(64):
            variables = layered(variables, {"A": "$A$A"})


def test_layered_variables_are_those_set_one_after_another():
    def values(variables, below):
        image = Image(id="", layers=(), env=below)
        return variables_for(image, User(), {}, variables, interactive=False)

    chance, names = random.Random(1), ["A", "B", "C"]
    for _ in range(300):
        first, second = (
            {
                name: "".join(chance.choices(["x", "$$", f"${{{name}}}", "${I}", "${I:-d}"], k=3))
                + chance.choice(["", f"${name}", "${A}" * (name != "A" and layer == 1)])
                for name in chance.sample(names, 2)
            }
            for layer in range(2)
        )
        below = {"A": "a", "B": "b", "C": "c", "I": "i"}
        assert values(layered(first, second), below) == values(second, values(first, below))


def test_a_missing_start_folder_is_named(read):
    mount = "source=${localWorkspaceFolder},target=/app,type=bind"
    assert "no folder scr" in read({"workspaceMount": mount, "workspaceFolder": "/app/scr"})[1]
    assert read({"workspaceMount": mount, "workspaceFolder": "/app/src"})[1] == ""


def test_the_local_folder_is_the_workspace_only_to_an_engine(read, repo):
    values = {"remoteEnv": {"L": "${localWorkspaceFolder}/a"}}
    values["onCreateCommand"] = ["ls", "${localWorkspaceFolder}"]
    assert read(values)[0].env == {"L": f"{repo.path}/a"}
    repo.write(".hutch/config.toml", f'devcontainer = "{FILE}"\ndocker = true')
    config = read(values)[0]
    assert (config.env, config.install) == ({"L": "/workdir/a"}, ("ls /workdir",))


def test_a_builds_inputs_are_its_dockerfile_and_only_a_context_of_its_own(read):
    inputs = build_inputs(read({"build": {"dockerfile": "Dockerfile", "context": ".."}})[0])
    assert ".devcontainer/Dockerfile" in inputs and not {".", ".devcontainer"} & {*inputs}
    assert ".devcontainer" in build_inputs(read({"build": {"dockerfile": "Dockerfile"}})[0])
