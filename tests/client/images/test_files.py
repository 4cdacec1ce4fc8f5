import gzip
import json
import os
import shutil

import pytest

from hutch.client.images.resolve import provide_image
from hutch.core.records import Caller
from hutch.errors import Damaged, InvalidInput, NotFound, Refused
from hutch.sdk.project import context_of
from tests.support.cache import run
from tests.support.oci_layouts import digest, entry, folder, layer


def test_a_root_file_system_is_pinned_by_its_digest(project, busybox, tmp_path):
    (file := tmp_path / "root fs.tar.gz").write_bytes(gzip.compress(busybox, 1))

    env = project.create(image=f"rootfs:{file}")

    assert env.run("readlink /bin/ls").stdout == "busybox\n"
    assert env.inspect().image == digest(file.read_bytes())


def test_a_changed_file_is_read_again_and_the_old_image_can_still_be_had(project, tmp_path, unique):
    (file := tmp_path / "root.tar").write_bytes(layer(entry("a", unique.encode())))
    old = provide_image(context_of(project), "local", f"rootfs:{file}")
    file.write_bytes(layer(entry("b", unique.encode())))

    assert provide_image(context_of(project), "local", f"rootfs:{file}") == digest(
        file.read_bytes()
    )
    assert provide_image(context_of(project), "local", f"rootfs:{file}", pinned=old) == old
    with pytest.raises(NotFound, match="the recorded"):
        provide_image(context_of(project), "local", f"rootfs:{file}", pinned=digest(b"gone"))


def test_an_images_layers_variables_user_and_entrypoint_are_honoured(project, layout, busybox):
    top = layer(entry("bin/.wh.vi"), folder("srv", uid=65534, gid=65534))
    settings = {"Env": ["COLOUR=green"], "User": "nobody", "Entrypoint": ["echo", "entered"]}
    pinned = layout.tag(layout.image(busybox, top, layer(), top, compression="zstd", **settings))

    env = project.create(image=f"oci:{layout.path}")

    assert (
        env.run("echo $COLOUR $USER; test ! -L /bin/vi && touch /srv/a").stdout == "green nobody\n"
    )
    assert env.run("ls /srv; ls /bin/vi").stdout == "a\n"
    assert env.run(["here"], use_entrypoint=True).stdout == "entered here\n"
    assert env.inspect().image == pinned


def test_one_of_several_images_is_chosen_by_its_tag(project, layout):
    tagged = {tag: layout.tag(layout.image(layer(entry(tag))), tag) for tag in ("one", "two")}

    assert provide_image(context_of(project), "local", f"oci:{layout.path}:two") == tagged["two"]
    with pytest.raises(InvalidInput, match="several images: one, two"):
        provide_image(context_of(project), "local", f"oci:{layout.path}")
    with pytest.raises(NotFound, match="no image three"):
        provide_image(context_of(project), "local", f"oci:{layout.path}:three")


@pytest.mark.slow
@pytest.mark.parametrize("compressed", [False, True])
def test_a_docker_archive_is_read(project, repo, layout, busybox, unique, compressed):
    layout.tag(layout.image(busybox, layer(entry("mark", unique.encode())), Env=["A=1"]))
    file = repo.path / "saved.tar"
    run("skopeo", "copy", f"oci:{layout.path}", f"docker-archive:{file}:app:1")
    if compressed:
        file.write_bytes(gzip.compress(file.read_bytes(), 1))

    env = project.create(image="docker-archive:saved.tar:app:1")

    assert env.run("cat /mark; echo $A").stdout == f"{unique}1\n"


def test_bad_files_are_named(project, layout, busybox_tar, tmp_path, unique):
    layout.tag(layout.image(layer(entry(unique))))
    blob = layout.path / "blobs" / layout.layers[0]["digest"].replace(":", "/")
    blob.write_bytes(gzip.compress(layer(entry("swapped"))))
    (tmp_path / "text").write_text("hello")

    for name, error, message in [
        ("rootfs:missing.tar", NotFound, r"there is no file .*missing\.tar"),
        (f"rootfs:{tmp_path}/text", Damaged, "not a sound tar archive"),
        (f"docker-archive:{tmp_path}/text", Damaged, "not a whole tar archive"),
        (f"docker-archive:{busybox_tar}", Damaged, "is named rootfs:FILE"),
        (f"oci:{tmp_path}", Damaged, "no OCI layout"),
        (f"oci:{layout.path}", Damaged, "its digest is"),
        ("Not An Image", InvalidInput, "cannot name an image"),
    ]:
        with pytest.raises(error, match=message):
            project.create(image=name)
    assert project.list() == []


@pytest.mark.parametrize("kind", ["rootfs", "oci", "docker-archive", "dockerfile"])
def test_an_agent_cannot_name_a_path(env, busybox_tar, kind):
    agent = env.acting_as(Caller("agent"))

    with pytest.raises(Refused, match="a path on the user's machine"):
        agent.configure(image=f"{kind}:{busybox_tar}")
    with pytest.raises(Refused, match="a path on the user's machine"):
        agent.add_service("db", f"{kind}:{busybox_tar}")


def test_an_agent_cannot_move_to_the_host_image_of_a_project_that_has_another(
    repo, project, busybox_tar
):
    repo.configure(f'image = "rootfs:{busybox_tar}"')

    with pytest.raises(Refused, match="shows the user's machine"):
        project.create().acting_as(Caller("agent")).configure(image="host")


def test_changing_only_the_image_keeps_the_variables(env, busybox_tar):
    env.configure(env={"BOTH": "a && b"})

    env.configure(image=f"rootfs:{busybox_tar}")

    assert env.run('echo "$BOTH"; readlink /bin/ls').stdout == "a && b\nbusybox\n"


def test_images_are_listed_and_removed_unless_in_use(cli, project, layout, busybox, unique):
    id = layout.tag(layout.image(busybox, layer(entry(unique))))
    env = project.create(image=(name := f"oci:{layout.path}"))
    shutil.rmtree(layout.path)

    (listed,) = [each for each in cli("image", "list", "--json").json() if each["id"] == id]
    assert listed["names"] == [name]
    assert f"used by {env.id}" in cli("image", "remove", name, check=False).stderr
    relative = f"oci:{os.path.relpath(layout.path, project.root)}"
    assert f"used by {env.id}" in cli("image", "remove", relative, check=False).stderr

    env.delete()
    assert cli("image", "remove", id[7:19]).stdout == f"{id}\n"
    assert name not in cli("image", "list").stdout


def test_an_ordinary_user_installs_a_debian_package(ordinary_user, debian_tar):
    repo = ordinary_user.repo("packages")
    id = ordinary_user.cli(
        "create", "--image", f"rootfs:{debian_tar}", cwd=repo.path
    ).stdout.strip()
    script = "apt-get update -qq && apt-get install -qqy hello >/dev/null && hello"

    assert ordinary_user.cli("exec", id, "-c", script, cwd=repo.path).stdout == "Hello, world!\n"


def test_a_pull_fills_in_what_an_earlier_release_did_not_keep(own_home, repo, layout, busybox):
    settings = {"ExposedPorts": {"7000/tcp": {}}, "Healthcheck": {"Test": ["CMD", "true"]}}
    layout.tag(layout.image(busybox, **settings))
    repo.configure(f'[services.db]\nimage = "oci:{layout.path}"')
    repo.cli("image", "pull")
    (file,) = own_home.rglob("images/sha256-*.json")
    whole = json.loads(file.read_text())
    assert (whole["ports"], whole["healthcheck"]) == ([7000], ["true"])

    added = ("ports", "healthcheck", "devcontainer")
    file.write_text(json.dumps({key: it for key, it in whole.items() if key not in added}))
    repo.cli("image", "pull")
    assert json.loads(file.read_text()) == whole
