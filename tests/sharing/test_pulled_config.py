"""A pulled config and its records are someone else's, and get no more than a config file would."""

import pytest

from hutch.client.config.validation import check_pulled
from hutch.core.config import Config, Limits, Mount, Network, Service
from hutch.errors import Damaged, NotFound
from hutch.sdk.project import context_of
from hutch.sdk.records import awaiting_trust
from hutch.util.user_dirs import config_folder


@pytest.mark.parametrize(
    "config",
    [
        Config(limits=Limits(memory=-1)),
        Config(services={"../up": Service(image="host")}),
        Config(workdir="/src/../etc"),
        Config(caches=("/../../up",)),
        Config(mounts=(Mount(source="/data", to="/proc"),)),
        Config(env={"A=B": ""}),
    ],
)
def test_a_pulled_config_obeys_the_rules_of_a_file(config):
    with pytest.raises(Damaged, match="the pulled config"):
        check_pulled(config)


def test_trusting_a_pull_does_not_write_to_a_mount_again(project, remote, tmp_path):
    (data := tmp_path / "data").mkdir()
    env = project.create(config=Config(mounts=(Mount(source=str(data), to="/d", writable=True),)))
    env.run("echo first >> /d/log")
    env.push()
    copy = project.pull(env.id, name="copy")
    awaiting_trust(project)[0].trust()
    copy.run("echo second >> /d/log")
    assert (data / "log").read_text() == "first\nsecond\n"


def test_a_pull_stays_within_the_bounds_of_the_users_own_config(
    project, remote, tmp_path, monkeypatch
):
    env = project.create(config=Config(network=Network(mode="allow", allow=("a.test",))))
    env.allow("b.test", "c.test")
    env.set_budget(steps=900, tokens=5)
    env.push()
    odd = project.create(config=Config(caches=("/cache/../other",)))
    odd.push()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    config_folder().mkdir(parents=True)
    own = '[network]\nallow = ["a.test", "b.test"]\n[budget]\nsteps = 100'
    (config_folder() / "config.toml").write_text(own)

    copy = project.pull(env.id, name="copy")
    awaiting_trust(project)[0].trust()
    config = copy.inspect().config
    assert config.network.allow == ("a.test", "b.test")
    assert (config.budget.steps, config.budget.tokens) == (100, 5)

    asked = []
    env.replay(confirm=lambda question: asked.append(question) or True)
    assert "c.test" in asked[0] and "900" in asked[1]

    project.pull(odd.id, name="odd")
    with pytest.raises(Damaged, match="in the path"):
        awaiting_trust(project)[0].trust()


def test_a_pulled_record_reaches_no_stored_image_by_its_id(project, remote, busybox_tar, registry):
    private = project.create(image=f"rootfs:{busybox_tar}").inspect().image
    base = context_of(project).repository.base()
    for name in ("rootfs:public.tar", f"{registry}/public@{private}", private):
        env = project.create(config=Config(image=name), base=base, image_id=private)
        env.push()
        assert env.replay().first_difference is None

        project.pull(env.id, name="copy")
        with pytest.raises(NotFound, match=r"public|only by its id"):
            awaiting_trust(project)[0].trust()
