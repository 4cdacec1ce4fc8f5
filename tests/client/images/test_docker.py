"""Images that come from a real Docker, and checkpoints that go to one."""

import json
import tarfile

import pytest

import hutch
from hutch.client.images.archives import upload_saved
from hutch.client.images.upload import ImageUpload
from hutch.core.config import Config, Files, Network, Secret
from hutch.core.records import Caller
from hutch.errors import InvalidInput, NotFound, Refused, SetupFailed, Unavailable, Untrusted
from hutch.sdk.images import pull_image
from hutch.sdk.project import context_of
from tests.support import servers
from tests.support.cache import run
from tests.support.dockerd import recent_dockerd
from tests.support.oci_layouts import entry, layer

SECRET = "correct-horse-battery-staple"


def test_an_image_that_only_the_local_docker_has_is_used(
    project, registry, local_docker, busybox_tar, unique
):
    name = f"{registry}/{unique}:dev"
    for edition in ("first", "second"):
        id = local_docker.run("import", f"--change=ENV EDITION={edition}", busybox_tar, name)

        env = project.create(image=name)

        assert env.run("echo $EDITION").stdout == f"{edition}\n"
        assert env.inspect().image == id.strip()


@pytest.mark.slow
@pytest.mark.root
def test_a_rebuilt_image_is_noticed_with_containerds_store(
    project, registry, busybox_tar, monkeypatch, unique
):
    name, settings = f"{registry}/{unique}:dev", '{"features": {"containerd-snapshotter": true}}'
    with servers.docker(recent_dockerd(), settings) as docker:
        for variable, value in docker.variables.items():
            monkeypatch.setenv(variable, value)
        for edition in ("first", "second"):
            docker.run("import", f"--change=ENV EDITION={edition}", busybox_tar, name)
            assert "@sha256:" in docker.run("inspect", "--format={{.RepoDigests}}", name)

            assert project.create(image=name).run("echo $EDITION").stdout == f"{edition}\n"


def test_a_local_image_of_another_architecture_is_passed_over(
    project, registry, local_docker, layout, busybox, tmp_path, unique
):
    name = f"{registry}/{unique}:1"
    layout.tag(layout.image(busybox, architecture="s390x"), "foreign")
    archive = f"docker-archive:{tmp_path}/foreign.tar:{name}"
    run("skopeo", "--insecure-policy", "copy", f"oci:{layout.path}:foreign", archive)
    local_docker.run("load", "--input", tmp_path / "foreign.tar")
    with pytest.raises(NotFound, match="in docker is for s390x") as refused:
        project.create(image=name)
    assert "--platform linux/" in refused.value.hint

    layout.tag(layout.image(busybox, Env=["FROM=registry"]))
    layout.push(name)

    assert project.create(image=name).run("echo $FROM").stdout == "registry\n"


def test_pull_mends_what_an_earlier_release_took_from_docker(
    project, registry, local_docker, layout, busybox, busybox_tar, tmp_path, unique
):
    def store(name, id=None):
        worker = context_of(project).workers.connection("local")
        upload_saved(ImageUpload(worker, name, print), tmp_path / "a.tar", id=id)

    foreign = layout.image(busybox, layer(entry("which", b"foreign")), architecture="s390x")
    native = layout.image(busybox, layer(entry("which", unique.encode())))
    layout.tag(foreign, "foreign")
    archive = f"docker-archive:{tmp_path}/a.tar"
    run("skopeo", "--insecure-policy", "copy", f"oci:{layout.path}:foreign", archive)
    both = layout.tag(layout.index(foreign, native))
    store(name := layout.push(f"{registry}/{unique}:1"), both)
    before = project.create(image=name, install=False)

    assert pull_image(project, None, name) == both
    assert [each.read("/which") for each in (before, project.create(image=name))] == [
        "foreign",
        unique,
    ]

    store(name := f"{registry}/{unique}:dev")
    for edition in ("first", "second"):
        local_docker.run("import", f"--change=ENV EDITION={edition}", busybox_tar, name)
        if edition == "first":
            pull_image(project, None, name)
        assert project.create(image=name).run("echo $EDITION").stdout == f"{edition}\n"


@pytest.mark.slow
@pytest.mark.root
def test_podman_holds_and_builds_images_too(
    repo, project, registry, busybox_tar, monkeypatch, unique
):
    repo.write("Dockerfile", f"FROM {(name := f'{registry}/{unique}:dev')}\nENV BUILT=yes\n")
    with servers.podman() as podman:
        monkeypatch.setenv("PATH", podman.variables["PATH"])
        podman.run("import", "--change=ENV HELD=yes", busybox_tar, name)

        assert project.create(image=name).run("echo $HELD").stdout == "yes\n"
        assert project.create(image="dockerfile:Dockerfile").run("echo $BUILT").stdout == "yes\n"


def test_a_devcontainers_dockerfile_is_built_once_trusted(
    repo, cli, project, local_docker, busybox_tar
):
    recipe = "FROM scratch AS base\nADD root.tar /\nARG WORD\nRUN echo $WORD >/word\nFROM scratch\n"
    build = {"dockerfile": "Dockerfile", "context": "..", "target": "base", "args": {"WORD": "a&b"}}
    repo.write(".devcontainer/devcontainer.json", json.dumps({"build": build}))
    repo.write(".devcontainer/Dockerfile", recipe)
    (repo.path / "root.tar").write_bytes(busybox_tar.read_bytes())
    with pytest.raises(Untrusted, match="builds"):
        project.create()
    cli("trust", "--yes")

    assert project.create().read("/word") == "a&b\n"

    repo.write(".devcontainer/Dockerfile", recipe.replace("RUN echo", "RUN exit 3; echo"))
    with pytest.raises(Untrusted):
        project.create()
    cli("trust", "--yes")
    with pytest.raises(SetupFailed, match="exit 3"):
        project.create()


SHARED_BUILD = """
services:
  a:
    build:
      args: [WORD=built, API_TOKEN]
      dockerfile_inline: |
        FROM scratch
        ADD root.tar /
        ARG WORD
        ARG API_TOKEN
        RUN echo $$API_TOKEN; echo $$WORD $${#API_TOKEN} >/word
        CMD ["httpd", "-f"]
    image: shared
    ports: [80]
  b: {image: shared, ports: [80]}
"""


def test_an_inline_dockerfile_is_built_once_for_two_services(
    repo, local_docker, busybox_tar, monkeypatch
):
    monkeypatch.setenv("API_TOKEN", token := "k3y8Hd93kdLs82jdQ")
    said = []
    repo.write("root.tar", busybox_tar.read_bytes())
    repo.write("compose.yaml", SHARED_BUILD)
    repo.configure('compose = "compose.yaml"')

    with hutch.open(repo.path, progress=said.append) as project:
        pages = project.create().run("wget -qO- a/word b/word").stdout

    assert pages == f"built {len(token)}\n" * 2
    assert "***" in "".join(said) and token not in "".join(said)
    assert sum(line.startswith("Building") for line in said) == 1


def test_without_a_builder_the_error_says_so(repo, project):
    repo.write("Dockerfile", "FROM scratch\n")

    with pytest.raises(Unavailable, match="needs Docker or Podman"):
        project.create(image="dockerfile:Dockerfile")


@pytest.fixture
def worked(repo, project, busybox_tar, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    repo.write(".env", "PASSWORD=included-from-the-checkout")
    config = Config(
        image=f"rootfs:{busybox_tar}",
        env={"PATH": "$PATH:/extra"},
        secrets={"TOKEN": Secret(source="env://TOKEN")},
        files=Files(include=(".env",)),
    )
    env = project.create(config=config)
    env.run(
        "echo built >/srv; echo $TOKEN >/root/saved; echo $TOKEN >old; touch /$TOKEN; rm /bin/vi"
    )
    env.run("rm old; echo edited >README.md")
    return env


def test_docker_runs_a_checkpoint_which_holds_no_secret(cli, worked, docker, tmp_path):
    done = cli("checkpoint", worked.id, file := tmp_path / "work.tar")

    assert done.stdout == f"docker-archive:{file}\n"
    assert "Left out /root/saved" in done.stderr
    assert SECRET not in done.stderr
    with tarfile.open(file) as archive:
        contents = b"".join(archive.extractfile(each).read() for each in archive if each.isreg())
    assert b"edited" in contents
    assert SECRET.encode() not in contents
    assert b"included-from-the-checkout" not in contents
    docker.run("load", "--input", file)
    script = "cat README.md /srv; echo ${PATH##*:}; test ! -L /bin/vi"
    ran = docker.run("run", "--rm", "--network=none", f"hutch/{worked.id}", "sh", "-c", script)
    assert ran.split() == ["edited", "built", "/extra"]


def test_secrets_stay_out_after_the_worker_forgot_them(own_home, cli, worked, project, tmp_path):
    cli("worker", "stop")

    again = project.create(image=worked.checkpoint(f"oci:{tmp_path}/out"))

    assert again.run("cat /srv; ls /root").stdout == "built\n"


def test_a_checkpoint_in_a_registry_is_an_image_again(worked, project, registry, unique):
    reference = worked.checkpoint(f"{registry}/{unique}:1")

    again = project.create(image=reference)

    assert reference == f"{registry}/{unique}@{again.inspect().image}"
    assert again.read("/srv") == "built\n"


def test_an_agents_checkpoint_obeys_the_rules(project, registry, tmp_path, unique):
    (tmp_path / "root.tar").write_bytes(layer(entry(unique)))

    def agent(*allow):
        config = Config(image=f"rootfs:{tmp_path}/root.tar", network=Network(allow=allow))
        return project.create(config=config).acting_as(Caller("agent"))

    bounded = agent()
    for path in (f"{tmp_path}/a.tar", f"oci:{tmp_path}/a", f"docker-archive:{tmp_path}/a"):
        with pytest.raises(Refused, match="a path on the user's machine"):
            bounded.checkpoint(path)
    with pytest.raises(Refused, match="the network rules refuse"):
        bounded.checkpoint(f"{registry}/{unique}")
    assert "@sha256:" in agent(registry).checkpoint(f"{registry}/{unique}")


@pytest.mark.slow
def test_what_cannot_be_a_checkpoint_is_named(env, tmp_path):
    with pytest.raises(Refused, match="host image"):
        env.checkpoint(f"{tmp_path}/a.tar")
    with pytest.raises(InvalidInput, match="cannot be written to"):
        env.checkpoint(f"rootfs:{tmp_path}/a")
    assert not (tmp_path / "a.tar").exists()
