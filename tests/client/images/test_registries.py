import base64
import json
import os
from functools import partial
from types import SimpleNamespace

import pytest

import hutch
from hutch.client.images import connect_filter
from hutch.client.images.registries import current_digest
from hutch.client.images.resolve import provide_image
from hutch.client.images.skopeo import skopeo_for
from hutch.core.config import Config, Network
from hutch.core.image_names import parse_image
from hutch.core.records import Caller
from hutch.errors import Damaged, NotFound, Refused, Unavailable
from hutch.sdk.project import context_of
from hutch.util.user_dirs import config_folder
from tests.support import servers
from tests.support.oci_layouts import entry, layer
from tests.support.registries import LOGIN, basic_registry, front, token_registry
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


def mark(text):
    return layer(entry("mark", text.encode()))


def blobs(asked):
    return {path.rpartition("/")[2] for path in asked if "/blobs/" in path}


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_the_right_platform_is_pulled_and_the_index_is_pinned(
    repo, registry, layout, busybox, unique, compression
):
    foreign = layout.image(mark("foreign"), architecture="s390x")
    native = layout.image(busybox, mark(unique), compression=compression, Env=["A=1"])
    pinned = layout.tag(layout.index(foreign, native))
    name, told = layout.push(f"{registry}/{unique}:1"), []

    with hutch.open(repo.path, progress=told.append) as project:
        env = project.create(image=name)

        assert env.run("cat /mark; echo $A").stdout == f"{unique}1\n"
        assert env.inspect().image == pinned
        assert next(env.steps()).details["image"] == pinned
    assert f"Pulling {name}" in told


def test_dockers_own_format_is_pulled(project, registry, layout, busybox, unique):
    layout.tag(layout.image(busybox, mark(unique), Env=["A=1"]))

    env = project.create(image=layout.push(f"{registry}/{unique}", "--format=v2s2"))

    assert env.run("cat /mark; echo $A").stdout == f"{unique}1\n"


def test_a_held_image_needs_no_network_until_it_is_pulled_again(
    cli, project, registry, layout, unique
):
    old = layout.tag(layout.image(shared := mark(unique)), "old")
    new = layout.tag(layout.image(shared, mark(f"{unique} 2")), "new")
    layout.push(f"{registry}/{unique}", tag="old")
    with front(registry) as (address, asked):
        name = f"{address}/{unique}"
        provide_image(context_of(project), "local", name)
        layout.push(f"{registry}/{unique}", tag="new")
        asked.clear()

        assert provide_image(context_of(project), "local", name) == old
        assert provide_image(context_of(project), "local", f"{name}:latest@{old}") == old
        assert asked == []
        assert cli("image", "pull", name).stdout == f"{new}\n"
        assert provide_image(context_of(project), "local", name) == new
    assert [each["digest"] in blobs(asked) for each in layout.layers] == [False, True]


def test_a_recorded_id_is_pulled_even_though_the_tag_has_moved(project, registry, layout, unique):
    recorded, _ = [layout.tag(layout.image(mark(unique + tag)), tag) for tag in ("old", "new")]
    name = layout.push(f"{registry}/{unique}", tag="old")
    layout.push(name, tag="new")

    assert provide_image(context_of(project), "local", name, pinned=recorded) == recorded


def test_a_damaged_layer_is_refused_and_the_next_pull_resumes(project, registry, layout, unique):
    pinned = layout.tag(layout.image(mark(unique), mark(f"{unique} 2")))
    layout.push(f"{registry}/{unique}")
    first, second = (each["digest"] for each in layout.layers)
    spoiled = {second}

    def spoil(path, answer):
        status, headers, body = answer
        return status, headers, body[:-1] + b"?" if blobs([path]) & spoiled else body

    with front(registry, spoil) as (address, asked):
        with pytest.raises(Damaged, match="sent damaged data"):
            provide_image(context_of(project), "local", f"{address}/{unique}")
        spoiled.clear()
        asked.clear()

        assert provide_image(context_of(project), "local", f"{address}/{unique}") == pinned
    assert {first, second} & blobs(asked) == {second}
    assert not [path for path in (project.home / "transfers").iterdir() if path.is_dir()]


def test_each_failure_says_which_it_was(project, registry, layout, unique):
    layout.tag(layout.index(layout.image(mark(unique), architecture="s390x")))

    with pytest.raises(NotFound, match="only for linux/s390x"):
        project.create(image=layout.push(f"{registry}/{unique}"))
    with pytest.raises(NotFound, match="has no such image"):
        project.create(image=f"{registry}/denied:timeout")
    with pytest.raises(Unavailable, match="cannot be reached"):
        project.create(image=f"127.0.0.1:{free_port()}/{unique}")


@pytest.mark.parametrize("start", [basic_registry, token_registry])
def test_the_users_docker_logins_are_used(project, layout, tmp_path, monkeypatch, unique, start):
    helper = tmp_path / "docker-credential-test"
    answer = json.dumps(dict(zip(("Username", "Secret"), LOGIN.split(":"), strict=True)))
    helper.write_text(f"#!/bin/sh\ncat >/dev/null; echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    pinned = layout.tag(layout.image(mark(unique)))

    with start(tmp_path) as address:
        name = layout.push(f"{address}/{unique}", f"--dest-creds={LOGIN}")

        def pull(**settings):
            (tmp_path / "docker/config.json").write_text(json.dumps(settings))
            return provide_image(context_of(project), "local", name, latest=True)

        def inline(login):
            return {address: {"auth": base64.b64encode(login.encode()).decode()}}

        with pytest.raises(Refused, match=r"login[\s\S]*docker login"):
            pull()
        with pytest.raises(Refused, match=r"login[\s\S]*docker login"):
            pull(auths=inline("test:wrong"))
        assert pull(auths=inline(LOGIN)) == pinned
        assert pull(credHelpers={address: "test"}) == pinned
        assert pull(auths={address: {}}, credsStore="test") == pinned


def test_an_agents_image_obeys_the_network_rules(project, registry, layout, busybox, unique):
    layout.tag(layout.image(busybox, mark(unique)))
    layout.push(f"{registry}/{unique}")

    def agent(**rules):
        return project.create(config=Config(network=Network(**rules))).acting_as(Caller("agent"))

    with front(registry) as (address, asked):
        name = f"{address}/{unique}"
        for rules in ({}, {"mode": "off"}, {"allow": (address,), "deny": (address,)}):
            with pytest.raises(Refused, match="the network rules refuse"):
                agent(**rules).configure(image=name)
        assert asked == []

        (allowed := agent(mode="allow", allow=(address,))).configure(image=name)
        assert allowed.read("/mark") == unique


def test_an_agent_has_the_users_login_only_for_listed_names(project, tmp_path, busybox):
    (tmp_path / "root.tar").write_bytes(busybox)
    with basic_registry(tmp_path) as address:
        login = {address: {"auth": base64.b64encode(LOGIN.encode()).decode()}}
        (tmp_path / "docker/config.json").write_text(json.dumps({"auths": login}))
        config = Config(image=f"rootfs:{tmp_path}/root.tar", network=Network(allow=(address,)))
        env = project.create(config=config)
        agent = env.acting_as(Caller("agent"))
        config_folder().mkdir(parents=True, exist_ok=True)
        (config_folder() / "config.toml").write_text(f'checkpoints = ["{address}/app:wip-*"]')

        with pytest.raises(Refused, match=r"has not lent theirs[\s\S]*`checkpoints`"):
            agent.checkpoint(f"{address}/app:release")
        pushed = agent.checkpoint(f"{address}/app:wip-1")
        env.checkpoint(private := f"{address}/private:1")
        with pytest.raises(Refused, match=r"has not lent theirs[\s\S]*`agent_images`"):
            agent.configure(image=private)
        agent.configure(image=pushed)

        (config_folder() / "config.toml").write_text(f'agent_images = ["{address}/private"]')
        agent.configure(image=private)
        assert agent.inspect().config.image == private
        with pytest.raises(Refused, match="has not lent theirs"):
            agent.checkpoint(private)


def test_an_agent_cannot_take_what_the_user_pulled(
    project, repo, tmp_path, layout, busybox, unique
):
    pinned = layout.tag(layout.image(busybox, mark(unique)))
    secret = layout.layers[-1]["digest"]
    withheld = {secret}

    def withhold(path, answer):
        return (404, {}, b"") if blobs([path]) & withheld else answer

    with (
        basic_registry(tmp_path) as private,
        servers.registry() as behind,
        front(behind, withhold) as (public, asked),
    ):
        login = {private: {"auth": base64.b64encode(LOGIN.encode()).decode()}}
        (tmp_path / "docker/config.json").write_text(json.dumps({"auths": login}))
        name = layout.push(f"{private}/{unique}", f"--dest-creds={LOGIN}")
        layout.push(f"{behind}/copy")
        layout.push(f"{behind}/second")
        provide_image(context_of(project), "local", name)
        env = project.create(config=Config(network=Network(allow=(private, public))))
        agent = env.acting_as(Caller("agent"))

        def choose(image):
            return provide_image(context_of(project), "local", image, chosen_in=agent._connection)

        with pytest.raises(Refused, match="has not lent theirs"):
            choose(name)
        # Neither the image's digest nor a manifest that names its layers is enough.
        for other in (f"{public}/none@{pinned}", f"{public}/copy"):
            with pytest.raises(NotFound):
                choose(other)

        withheld.clear()
        assert choose(f"{public}/copy") == pinned
        asked.clear()
        assert choose(f"{public}/copy") == pinned and asked == []
        assert choose(f"{public}/second") == pinned and secret not in blobs(asked)

        repo.configure(f'image = "{name}"')
        assert choose(name) == pinned


def test_a_pull_that_cannot_be_filtered_is_sandboxed_or_refused(
    registry, layout, tmp_path, monkeypatch, unique
):
    def no_filter():
        raise connect_filter.NoFilter("it is too old")

    monkeypatch.setattr(connect_filter, "_check_system", no_filter)
    pinned = layout.tag(layout.image(mark(unique)))
    local = parse_image(layout.push(f"{registry}/{unique}"))
    settings = tmp_path / ".config/containers/registries.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text(
        f'[[registry]]\nprefix = "far.test"\nlocation = "{registry}"\ninsecure = true\n'
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    far = parse_image(f"far.test/{unique}")

    assert current_digest(local) == pinned  # It may refer to loopback anyway.
    with pytest.raises(Refused, match=r"cannot keep a registry from reaching.*too old"):
        current_digest(far)

    monkeypatch.setattr("hutch.client.images.skopeo.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    sandbox = tmp_path / "sandbox-exec"
    sandbox.write_text(f'#!/bin/sh\necho "$2 $3" > {tmp_path}/ran; shift 2; exec "$@"\n')
    sandbox.chmod(0o755)
    assert current_digest(far) == pinned
    assert (tmp_path / "ran").read_text().endswith(f'"localhost:{local.port}")) skopeo\n')

    sandbox.write_text("#!/bin/sh\nexit 71\n")
    assert current_digest(far) == pinned
    with pytest.raises(Refused, match="sandbox-exec"), skopeo_for(local, Network()) as skopeo:
        skopeo.manifest(local)


def test_an_ordinary_user_pulls_and_pushes(ordinary_user, registry, layout, busybox, unique):
    layout.tag(layout.image(busybox, layer(entry("own", uid=999, gid=999, mode=0o600))))
    cli = partial(ordinary_user.cli, cwd=ordinary_user.repo(unique).path)

    first = cli("create", "--image", layout.push(f"{registry}/{unique}")).stdout.strip()
    pushed = cli("checkpoint", first, f"{registry}/{unique}:2").stdout.strip()
    second = cli("create", "--image", pushed).stdout.strip()

    assert cli("exec", second, "-c", "stat -c %u:%a /own").stdout == "999:600\n"


def test_init_and_pin_write_the_digest(cli, repo, registry, layout, unique):
    pins = [layout.tag(layout.image(mark(unique + tag)), tag) for tag in ("old", "new")]
    name = layout.push(f"{registry}/{unique}:1", tag="old")

    cli("init", "--image", name)
    assert f'image = "{name}@{pins[0]}"' in repo.read(".hutch/config.toml")

    layout.push(name, tag="new")
    cli("image", "pin")
    assert f'image = "{name}@{pins[1]}"' in repo.read(".hutch/config.toml")

    services = f'services.db.image = "{name}"\nservices.file.image = "rootfs:a.tar"\n'
    repo.configure(services)
    assert cli("image", "pin").stdout == f"{name}@{pins[1]}\n"
    assert services.replace(name, f"{name}@{pins[1]}") in repo.read(".hutch/config.toml")
